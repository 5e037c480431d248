"""The matcher for a user-supplied neural network."""

import copy
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from core.arrays import Array
from core.datasets.images import Images
from core.errors import UserError
from core.matchers.adaptation import Adaptation, fit_adaptation
from core.matchers.base import Cost, Matcher, Settings, Training, Workload
from core.matchers.cross_view import is_trainable
from core.matchers.preprocessing_selection import PreprocessingSelection, find_better_alternative, select_preprocessing
from core.networks.base import InferenceOptions, Model
from core.networks.extraction import FeatureExtractor, View
from core.networks.preprocessing import PREPROCESSING_NAMES, Interpolation
from core.ranking.scores import FeatureScores


class NetworkSettings(Settings):
    metric: Literal["cosine", "euclidean"] = Field("cosine", description="the distance between features")
    convention: str = Field("auto", description="input preprocessing: pixel scaling and channel order")
    size: str | None = Field(None, description="the input HEIGHTxWIDTH, for a model with dynamic dimensions")
    interpolation: Interpolation = Field("bilinear", description="the filter that resizes images to the input size")
    output: str | None = Field(None, description="the name of the output that holds the features")
    mirror: bool | None = Field(None, description="average with a horizontal flip; by default only with adapt")
    adapt: bool | None = Field(None, description="learn a metric; by default, a fusion cross-validates this")
    provider: str = Field("cpu", description="ONNX Runtime's execution provider, such as cuda")

    @field_validator("metric", "convention", "interpolation", "provider", mode="before")
    @classmethod
    def _normalize_case(cls, value: Any) -> Any:
        return value.lower().removesuffix("executionprovider") if isinstance(value, str) else value

    @field_validator("convention")
    @classmethod
    def _check_preprocessing(cls, value: str) -> str:
        if value not in ("auto", *PREPROCESSING_NAMES):
            raise ValueError(f"choose from auto, {', '.join(PREPROCESSING_NAMES)}")
        return value

    @field_validator("size", mode="before")
    @classmethod
    def _parse_size(cls, value: Any) -> str | None:
        text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value).lower()
        match = re.fullmatch(r"[(\[]?([1-9]\d*) ?[x×,] ?([1-9]\d*)[)\]]?", text)
        if value is not None and (not match or max(map(int, match.groups())) > 2048):
            raise ValueError("expected HEIGHTxWIDTH, such as 256x128, with each dimension at most 2048")
        return "x".join(match.groups()) if match else None


class NetworkMatcher(Matcher):
    declared_name = "network"
    version = 2
    settings_type = NetworkSettings
    has_features = True

    def __init__(self, images: Images, settings: NetworkSettings, model: Model) -> None:
        super().__init__(images, settings)
        height, _, width = (settings.size or "").partition("x")
        size = (int(height), int(width)) if height else None
        options = InferenceOptions(size, settings.output, settings.provider, settings.interpolation)
        self._model, self.extractor = model, FeatureExtractor(model, options, images)

    def list_variants(self) -> list[Matcher]:
        """Return this matcher and, if `adapt` is unset, a copy with `adapt=True` that shares its feature cache."""
        adapted = copy.copy(self)
        adapted.settings = self.settings.model_copy(update={"adapt": True})
        return [self, adapted] if self.settings.adapt is None else [self]

    def compute_fingerprint(self) -> str:
        return f"{super().compute_fingerprint()} {self.extractor.fingerprint}"

    def check(self, training: Training) -> None:
        self.extractor.optional_cache_key  # noqa: B018  # loads the network, which validates the model
        if self.settings.adapt and not is_trainable(training.people):
            raise UserError(
                "adapt=true needs at least two training identities, and two images of one of them, "
                f"but this split has {len(training.people)} training images.",
                "Add training identities, or remove the adapt setting.",
            )

    def cost(self, workload: Workload) -> Cost:
        """The time depends on the model and the feature cache, so only the progress bar estimates it."""
        return Cost(seconds=0, bytes=3e8 + 1e4 * (workload.queries + workload.gallery))

    def fit(self, training: Training) -> None:
        self._selection = PreprocessingSelection(self.settings.convention, "as set")
        if self.settings.convention == "auto":
            self._selection = select_preprocessing(self.extractor, training)
        self._preprocessing, self._training = self._selection.name, training
        self.adaptation: Adaptation | None = None
        if self.settings.adapt:
            self.adaptation = fit_adaptation(self._extract_features(training.images), training)

    def score(self, queries: Array, gallery: Array) -> FeatureScores:
        images = np.concatenate([queries, gallery])
        features = self._extract_features(images)
        if len(gallery) > 1 and (features[-1] == features[0]).all() and (features == features[0]).all():
            raise UserError(
                f"{self._model.display_name} returns identical features for every image.",
                "Check its weights, and that the output is its feature layer.",
            )
        if self.adaptation:
            features = self.adaptation.transform(features, self.images.camera_codes[images])
        return FeatureScores(features[: len(queries)], features[len(queries) :], self.settings.metric)

    def get_metadata(self) -> dict[str, Any]:
        """The search for a better preprocessing only informs the user, so a fusion or a replay does not run it."""
        feature_count, milliseconds = self.extractor.get_statistics(self._preprocessing)
        is_selected = self.settings.convention == "auto"
        alternative = is_selected and find_better_alternative(self.extractor, self._preprocessing, self._training)
        return (
            self._model.get_metadata()
            | self.extractor.network.get_metadata()
            | {"convention": self._preprocessing, "convention_basis": self._selection.reason, "values": feature_count}
            | ({"convention_alternative": alternative} if alternative else {})
            | {"interpolation": self.settings.interpolation, "mirror": self._uses_flip}
            | {"milliseconds_per_image": milliseconds * (1 + self._uses_flip)}
            | ({"ridge": self.adaptation.ridge} if self.adaptation else {})
        )

    def list_embedded_images(self, metadata: dict[str, Any]) -> Array:
        return self.extractor.list_cached_images(metadata["convention"])

    def get_embeddings(self, images: Array, metadata: dict[str, Any]) -> Array:
        return self.extractor.get_features(images, metadata["convention"])

    @property
    def _uses_flip(self) -> bool:
        return bool(self.settings.adapt if self.settings.mirror is None else self.settings.mirror)

    def _extract_features(self, images: Array) -> Array:
        features = self.extractor.get_features(images, self._preprocessing)
        if self._uses_flip:
            features += self.extractor.get_features(images, self._preprocessing, View.FLIPPED)
            features /= 2
        return features


@dataclass(frozen=True)
class NetworkFactory:
    """A substitute for a matcher class. Unlike a `partial`, it compares by value, so cluster workers reuse features."""

    model: Model
    settings_type = NetworkSettings
    has_features = True

    def __call__(self, images: Images, settings: NetworkSettings) -> NetworkMatcher:
        return NetworkMatcher(images, settings, self.model)
