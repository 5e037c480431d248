"""The matcher interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from core.arrays import Array
from core.datasets.images import Images
from core.fingerprint import hash_object, is_built_in
from core.ranking.scores import Scores


class Settings(BaseModel):
    """A matcher's parameters. Each field, with its bounds and description, is a key for `--set`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, eq=False)
class Training:
    """The training set of one trial. The arrays have one entry per training image and may be empty.

    images: dataset indices. people, cameras: integer codes. trial: the trial number.
    query_camera: the camera of all queries if they share one that the gallery lacks, otherwise None.
    """

    images: Array
    people: Array
    cameras: Array
    query_camera: int | None
    seed: int
    trial: int = 1


@dataclass(frozen=True)
class Workload:
    """Image counts of the largest trial; `images` counts the images used by any trial."""

    trials: int
    images: int
    train: int
    queries: int
    gallery: int
    image_size: tuple[int, int]


@dataclass(frozen=True)
class Cost:
    """Estimated time for all trials on two cores, and peak memory."""

    seconds: float
    bytes: float


class Matcher(ABC):
    """One algorithm on one dataset. `fit` and then `score` are called for each trial.

    One instance serves all trials, so it can cache split-independent data. A trial's scores must not depend on
    which trials ran before it.
    """

    declared_name: ClassVar[str] = ""
    """Identifies a built-in class in run keys. It never changes, even if the class is renamed."""

    version: ClassVar[int] = 1
    """Increment it when a built-in matcher's scores change, or when a library or data file changes a user's scores."""

    ranks_only = False
    """Whether the scores are only ordinal."""

    has_features: ClassVar[bool] = False
    """Whether `score` returns `FeatureScores` in one shared embedding space, as post-processing requires."""

    settings_type: ClassVar[type[Settings]] = Settings

    def __init__(self, images: Images, settings: Any) -> None:
        self.images = images
        self.settings = settings

    def compute_fingerprint(self) -> str:
        """Return a key for everything that determines the scores, except the settings and the trial."""
        if is_built_in(type(self)):
            return f"{self.declared_name}:{self.version}"
        return hash_object(type(self), user_package=self.__module__.partition(".")[0])

    def check(self, training: Training) -> None:  # noqa: B027
        """Raise UserError if `fit` cannot learn from `training`. All trials are checked before any is run."""

    def get_metadata(self) -> dict[str, Any]:
        """Return JSON-serializable values to store with the run, such as a network's size. Called after `score`."""
        return {}

    def cost(self, workload: Workload) -> Cost:
        """Estimate the cost before any trial runs."""
        return Cost(seconds=1e-3 * workload.images, bytes=4.0 * workload.queries * workload.gallery)

    def fit(self, training: Training) -> None:  # noqa: B027
        """Fit to one trial's training set, discarding the previous trial's model."""

    @abstractmethod
    def score(self, queries: Array, gallery: Array) -> Scores:
        """Score every pair of the given image indices."""

    def list_embedded_images(self, metadata: dict[str, Any]) -> Array:
        """Return the images whose `get_embeddings` needs no costly computation. `metadata` is from `get_metadata`."""
        return np.arange(0)

    def get_embeddings(self, images: Array, metadata: dict[str, Any]) -> Array:
        """Return (images, dimensions) features that depend on no trial's labels, for the audit. Needs no `fit`."""
        raise NotImplementedError

    def get_model_arrays(self, queries: Array, gallery: Array) -> dict[str, Array]:
        """Return numeric arrays to store for the Model page. Called after `score`, unless post-processing follows."""
        return {}
