"""Converts the `model` argument to `Model` objects: ONNX files, and callables from RGB images to features."""

import hashlib
import os
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from core.arrays import Array
from core.datasets.images import Images
from core.errors import UserError
from core.fingerprint import hash_object
from core.networks.base import DEFAULT_SIZE, InferenceOptions, Model, Network, validate_features
from core.networks.onnx_model import OnnxModel

ModelSource = str | os.PathLike[str] | Callable[[Array], Any]
ModelSources = ModelSource | Sequence[ModelSource] | Mapping[str, ModelSource] | None

_FINGERPRINT_IMAGE_COUNT = 16


def load_models(sources: ModelSources) -> list[Model]:
    """Deduplicate models by content and give them unique labels. A mapping's keys are the labels."""
    if isinstance(sources, Mapping):
        models = [_load_model(source, label) for label, source in sources.items()]
    else:
        source_list = sources if isinstance(sources, list | tuple) else [sources]
        models = [_load_model(source) for source in source_list if source is not None]
    models = list(dict.fromkeys(models))
    label_counts, occurrences = Counter(model.label for model in models), Counter[str]()
    for model in models:  # runs with equal names would replace each other
        if label_counts[model.label] > 1 and isinstance(model, OnnxModel):  # such as each checkpoint's model.onnx
            model.label = f"{model.path.absolute().parent.name} {model.label}"
        occurrences[model.label] += 1
        if occurrences[model.label] > 1:
            model.label += f"-{occurrences[model.label]}"
    return models


def _load_model(source: Any, label: str | None = None) -> Model:
    if isinstance(source, str | os.PathLike):
        return OnnxModel(Path(source).expanduser(), label)
    if callable(source):
        package = str(source.__module__).partition(".")[0] if isinstance(source, FunctionType) else ""
        return CallableModel(source, hash_object(source, package), label)
    raise UserError(f"A model must be the path of an .onnx file or a function, not {type(source).__name__}.")


class CallableModel(Model):
    """Equal only to itself, and to its pickled copies on a cluster."""

    def __init__(self, function: Callable[[Array], Any], code_hash: str, label: str | None = None) -> None:
        self.function, self.code_hash = function, code_hash
        self.label = label or getattr(function, "__name__", type(function).__name__).replace("<lambda>", "function")
        self.display_name = f"The model function '{self.label}'"
        self.content_id = uuid.uuid4().hex

    def compute_fingerprint(self, images: Images, options: InferenceOptions) -> str:
        """Includes the features of a few images, which detects changed weights in a library or on a server."""
        network = self.load_network(options)
        indices = np.unique(np.linspace(0, len(images) - 1, _FINGERPRINT_IMAGE_COUNT).astype(int))
        batch = np.stack([images.read_image(index, network.size)[..., ::-1] for index in indices])
        features = network.extract_features(batch, network.preprocessing_names[0])
        return hashlib.sha256(self.code_hash.encode() + features.tobytes()).hexdigest()[:20]

    def load_network(self, options: InferenceOptions) -> Network:
        return _CallableNetwork(self, options.size or DEFAULT_SIZE)


class _CallableNetwork(Network):
    """The callable need not be thread-safe, and does its own preprocessing."""

    batch_size, preprocessing_names, is_multithreaded = 32, ("0-255",), False

    def __init__(self, model: CallableModel, size: tuple[int, int]) -> None:
        self._model, self.size = model, size

    def extract_features(self, images: Array, preprocessing: str) -> Array:
        name = self._model.display_name
        if preprocessing not in self.preprocessing_names:
            raise UserError(f"{name} receives uint8 RGB and preprocesses it itself.", "Omit the convention setting.")
        try:
            output = self._model.function(np.ascontiguousarray(images))
            if hasattr(output, "detach"):  # a PyTorch tensor, possibly on a GPU
                output = output.detach().float().cpu()
            return validate_features(output, len(images), name)
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"{name} failed ({type(error).__name__}: {error}). It receives a uint8 NumPy array of RGB images, "
                f"here of shape {images.shape}, and must return one row of features per image."
            ) from error
