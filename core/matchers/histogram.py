"""The striped color histogram matcher: a fast baseline that needs no training."""

from typing import Any

import cv2
import numpy as np
from pydantic import Field

from core.arrays import Array
from core.datasets.images import Images
from core.matchers.base import Cost, Matcher, Settings, Workload
from core.matchers.stores import FeatureStore
from core.ranking.scores import FeatureScores

_IMAGE_SIZE = (128, 48)
_BINS = [8, 4, 4]
_MAX_CACHED_IMAGES = 30_000  # beyond this, the cache's copies would dominate the peak memory


class HistogramSettings(Settings):
    stripes: int = Field(6, ge=1, le=32, description="horizontal stripes, each with its own histogram")


class Histogram(Matcher):
    """The score is the mean Bhattacharyya coefficient of the stripes' joint HSV histograms."""

    declared_name = "histogram"
    version = 1
    settings_type = HistogramSettings
    has_features = True

    def __init__(self, images: Images, settings: HistogramSettings) -> None:
        super().__init__(images, settings)
        self._features = FeatureStore(images, self._extract_histograms, _IMAGE_SIZE)

    def cost(self, workload: Workload) -> Cost:
        dimensions = self.settings.stripes * int(np.prod(_BINS))
        pair_count = workload.trials * workload.queries * workload.gallery
        seconds = 2e-4 * workload.images + 1.2e-11 * pair_count * dimensions
        return Cost(seconds, bytes=8.0 * dimensions * workload.images)

    def score(self, queries: Array, gallery: Array) -> FeatureScores:
        return FeatureScores(self._get_features(queries), self._get_features(gallery), "dot")

    def list_embedded_images(self, metadata: dict[str, Any]) -> Array:
        return np.arange(len(self.images) if len(self.images) <= _MAX_CACHED_IMAGES else 0)

    def get_embeddings(self, images: Array, metadata: dict[str, Any]) -> Array:
        return self._get_features(images)

    def _get_features(self, indices: Array) -> Array:
        if len(indices) > _MAX_CACHED_IMAGES:
            return self.images.describe(self._extract_histograms, indices, _IMAGE_SIZE)
        return self._features[indices]

    def _extract_histograms(self, image: Array) -> Array:
        stripes = np.array_split(cv2.cvtColor(image, cv2.COLOR_BGR2HSV_FULL), self.settings.stripes)
        counts = np.stack([cv2.calcHist([s], [0, 1, 2], None, _BINS, [0, 256] * 3).ravel() for s in stripes])
        return np.sqrt(counts / (counts.sum(axis=1, keepdims=True) * len(stripes))).ravel()
