"""LOMO features under a metric learned by XQDA."""

import numpy as np
from pydantic import Field

from core.arrays import Array
from core.datasets.images import Images
from core.features.lomo import extract_lomo
from core.matchers.base import Cost, Matcher, Settings, Training, Workload
from core.matchers.cross_view import check_trainable
from core.matchers.stores import FeatureStore
from core.matchers.xqda import MAX_BASIS, fit_xqda
from core.parallel import split_range
from core.ranking.scores import FeatureScores

_IMAGE_SIZE = (128, 48)
_FEATURE_LENGTH = 26_960
_BATCH_SIZE = 1024


class LomoXqdaSettings(Settings):
    ridge: float = Field(1e-3, ge=1e-6, le=10, description="added to the intra-personal variances")
    max_train: int = Field(13_000, ge=100, description="maximum training images (108 kB each), sampled by identity")


class LomoXqda(Matcher):
    """The score is the negated XQDA distance."""

    declared_name = "lomo-xqda"
    version = 1
    settings_type = LomoXqdaSettings
    has_features = True

    def __init__(self, images: Images, settings: LomoXqdaSettings) -> None:
        super().__init__(images, settings)
        self._features = FeatureStore(images, extract_lomo, _IMAGE_SIZE)

    def cost(self, workload: Workload) -> Cost:
        train = min(workload.train, self.settings.max_train)
        basis = min(train, MAX_BASIS)
        test_count = workload.queries + workload.gallery
        operations = _FEATURE_LENGTH * basis * (2 * train + test_count) + 60 * basis**3
        extractions = workload.images if workload.images < 4600 else workload.trials * (train + test_count)
        feature_bytes = 4.0 * _FEATURE_LENGTH * (min(workload.images, 4600) + train + basis + _BATCH_SIZE)
        return Cost(
            seconds=1 + 7e-4 * extractions + workload.trials * operations / 1.5e11,
            bytes=2e8 + feature_bytes + 24.0 * train * basis + 4.0 * test_count * basis,
        )

    def check(self, training: Training) -> None:
        check_trainable(training.people)

    def fit(self, training: Training) -> None:
        used = _subsample_by_identity(training, self.settings.max_train)
        features = np.empty((len(used), _FEATURE_LENGTH), np.float32)
        for batch in split_range(len(used), _BATCH_SIZE):
            features[batch] = self._features[training.images[used[batch]]]
        self._projection = fit_xqda(features, training.people[used], training.cameras[used], self.settings.ridge)

    def score(self, queries: Array, gallery: Array) -> FeatureScores:
        return FeatureScores(self._project_images(queries), self._project_images(gallery), "euclidean")

    def _project_images(self, indices: Array) -> Array:
        batches = split_range(len(indices), _BATCH_SIZE)
        return np.concatenate([self._features[indices[batch]] @ self._projection for batch in batches])


def _subsample_by_identity(training: Training, limit: int) -> Array:
    """Return at most `limit` positions in `training`: identities in random order, each with at most `limit // 2`."""
    if len(training.images) <= limit:
        return np.arange(len(training.images))
    rng = np.random.default_rng(training.seed)
    person_codes = rng.permutation(np.unique(training.people))
    positions = [rng.permutation(np.flatnonzero(training.people == code))[: limit // 2] for code in person_codes]
    return np.sort(np.concatenate(positions)[:limit])
