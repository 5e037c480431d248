"""The interfaces of a user's model, whether an ONNX file or a Python callable."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from core.arrays import Array
from core.datasets.images import Images
from core.errors import UserError
from core.networks.preprocessing import Interpolation

DEFAULT_SIZE = (256, 128)
MAX_DIMENSIONS = 32_768


@dataclass(frozen=True)
class InferenceOptions:
    """`size` is (height, width). None selects the model's default."""

    size: tuple[int, int] | None = None
    output: str | None = None
    provider: str = "cpu"
    interpolation: Interpolation = "bilinear"


class Network(ABC):
    """A loaded model."""

    size: tuple[int, int]  # (height, width) of its input
    batch_size: int  # the maximum number of images per call
    preprocessing_names: tuple[str, ...]  # the candidates for automatic selection, starting with the default
    is_multithreaded: bool  # whether several threads should call it concurrently
    graph_preprocessing: str | None = None  # implied by a normalization inside the model
    output_cache_key: tuple[str, ...] = ()  # identifies the selected output and its pooling, if there was a choice

    @abstractmethod
    def extract_features(self, images: Array, preprocessing: str) -> Array:
        """Map (images, height, width, 3) uint8 RGB to (images, dimensions) float32."""

    def get_metadata(self) -> dict[str, Any]:
        return {"input_size": "{}x{}".format(*self.size)}


class Model(ABC):
    label: str  # used in run names
    display_name: str  # used in messages
    content_id: str  # defines equality

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.content_id == other.content_id

    def __hash__(self) -> int:
        return hash(self.content_id)

    @abstractmethod
    def compute_fingerprint(self, images: Images, options: InferenceOptions) -> str:
        """A hash that changes when the features would."""

    @abstractmethod
    def load_network(self, options: InferenceOptions) -> Network: ...

    def get_metadata(self) -> dict[str, Any]:
        return {}


def validate_features(output: Any, image_count: int, model_name: str) -> Array:
    """Check a model's output and convert it to (image_count, dimensions) float32."""
    rows = np.asarray(output)
    if image_count == 1 and rows.ndim == 1:
        rows = rows[None]
    if rows.dtype.kind not in "fiub" or rows.ndim < 2 or len(rows) != image_count:
        actual = f"{rows.dtype} values of shape {rows.shape} for {image_count} images"
    elif not 2 <= rows[0].size <= MAX_DIMENSIONS:
        actual = f"{rows[0].size:,} values per image"
    else:
        return rows.reshape(image_count, -1).astype(np.float32)
    raise UserError(
        f"{model_name} returned {actual}, but one row of 2 to {MAX_DIMENSIONS:,} numbers per image is required.",
        "Use the model up to its feature layer.",
    )
