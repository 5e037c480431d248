"""The USL matcher. It uses training images as references, and no identity labels."""

from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from core.arrays import Array
from core.datasets.images import Images
from core.features.silhouette import get_silhouette_mask
from core.kernel_cache import compile_kernel
from core.matchers.base import Cost, Matcher, Settings, Training, Workload
from core.matchers.sdalf import Sdalf, SdalfSettings
from core.matchers.stores import TILE_SIZE, FeatureStore, PairStore, estimate_pair_count, score_in_tiles
from core.matchers.usl import patches as grid
from core.matchers.usl.patches import COLUMN_BITS, COLUMN_COUNT, COLUMN_MASK, IMAGE_SIZE, ROW_COUNT
from core.matchers.usl.salience import compute_knn_salience, compute_svm_salience
from core.parallel import split_range
from core.ranking.scores import MatrixScores

_MAX_REFERENCES = 100
_SDALF_WEIGHTS = (0.6, 0.4, 1.0, 0.0)  # histogram, region row, region color, texture
_DILATION_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11))
_DILATED_MASK = cv2.dilate(get_silhouette_mask(*IMAGE_SIZE).view(np.uint8), _DILATION_KERNEL)
FOREGROUND_MASK = _DILATED_MASK[np.ix_(grid.ROW_CENTERS, grid.COLUMN_CENTERS)].ravel()


class UslSettings(Settings):
    salience: Literal["knn", "svm"] = Field("svm", description="a one-class SVM, or nearest neighbors")
    variant: Literal["esdc", "sdc"] = Field("esdc", description="with SDALF's distances added, or without")
    sigma: float = Field(2.8, ge=0.5, le=100, description="the bandwidth of the patch similarity")


class Usl(Matcher):
    """The score is the sum, over the query's foreground patches, of match similarity times both patches' salience."""

    declared_name = "usl"
    version = 1
    settings_type = UslSettings

    def __init__(self, images: Images, settings: UslSettings) -> None:
        super().__init__(images, settings)
        self._patches = FeatureStore(images, grid.extract_patches, IMAGE_SIZE)
        self._matches = PairStore(self._patches, grid.match_patches, len(images), ROW_COUNT * COLUMN_COUNT, np.uint16)
        self._sdalf = Sdalf(images, SdalfSettings())
        self._similarity = np.exp(-2 * grid.SQUARED_DISTANCES / np.float32(settings.sigma**2))
        # One priority order for all trials, so that they share most references and their cached matches.
        self._reference_priority = np.random.default_rng(0).permutation(len(images))

    def cost(self, workload: Workload) -> Cost:
        test_count = workload.queries + workload.gallery
        reference_pairs = _MAX_REFERENCES * min(workload.trials * test_count, 2 * workload.images)
        pair_count = estimate_pair_count(workload) + reference_pairs
        svm_count = workload.trials * test_count * ROW_COUNT * COLUMN_COUNT if self.settings.salience == "svm" else 0
        sdalf_cost = self._sdalf.cost(workload)
        seconds = sdalf_cost.seconds + 1e-3 * workload.images + 2e-5 * pair_count + 2e-5 * svm_count
        patch_bytes = min(grid.PATCHES_DTYPE.itemsize * workload.images, 5e8)
        return Cost(seconds, sdalf_cost.bytes + 2e8 + patch_bytes + min(600 * pair_count, 4e8))

    def fit(self, training: Training) -> None:
        self._training_images = training.images

    def score(self, queries: Array, gallery: Array) -> MatrixScores:
        candidates = self._training_images if len(self._training_images) else gallery
        query_salience = self.compute_salience(queries, candidates)
        gallery_salience = self.compute_salience(gallery, candidates)
        low, span = gallery_salience.min(), np.ptp(gallery_salience)
        if span > 0:
            query_salience = np.maximum(query_salience - low, 0) / span
            gallery_salience = (gallery_salience - low) / span
        else:  # constant salience: weight all patches equally
            query_salience, gallery_salience = np.ones_like(query_salience), np.ones_like(gallery_salience)
        query_salience *= FOREGROUND_MASK

        def compute_distances(rows: slice) -> Array:
            total = np.zeros((rows.stop - rows.start, len(gallery)), np.float32)
            for columns in split_range(len(gallery), TILE_SIZE):
                matches = self._matches.get_values(queries[rows], gallery[columns])
                saliences = query_salience[rows], gallery_salience[columns]
                total[:, columns] -= _sum_matches(matches, self._similarity, *saliences)
            if self.settings.variant == "esdc":
                total += self._sdalf.compute_weighted_sum(queries[rows], gallery, _SDALF_WEIGHTS)
            return total

        return score_in_tiles(compute_distances, queries, gallery)

    def compute_salience(self, indices: Array, candidates: Array) -> Array:
        """Return (images, patches) salience against up to _MAX_REFERENCES `candidates`, cross-camera if possible."""
        cameras = self.images.camera_codes
        candidates = candidates[np.argsort(self._reference_priority[candidates])]
        salience = np.empty((len(indices), ROW_COUNT * COLUMN_COUNT), np.float32)
        for camera in np.unique(cameras[indices]):
            cross_camera = candidates[cameras[candidates] != camera]
            references = (cross_camera if len(cross_camera) else candidates)[:_MAX_REFERENCES]
            positions = np.flatnonzero(cameras[indices] == camera)
            for batch in split_range(len(positions), 2 * TILE_SIZE):
                matches = self._matches.get_values(indices[positions[batch]], references)
                if self.settings.salience == "knn":
                    salience[positions[batch]] = compute_knn_salience(matches)
                else:
                    salience[positions[batch]] = compute_svm_salience(matches, self._patches[references])
        return salience


@compile_kernel()
def _sum_matches(matches: Array, similarity: Array, query_salience: Array, gallery_salience: Array) -> Array:
    """Return (queries, gallery) salience-weighted sums over the (queries, gallery, patches) `matches`."""
    sums = np.empty(matches.shape[:2], np.float32)
    for query in range(len(query_salience)):
        for candidate in range(len(gallery_salience)):
            total = np.float32(0)
            for start in range(0, ROW_COUNT * COLUMN_COUNT, COLUMN_COUNT):
                for patch in range(start, start + COLUMN_COUNT):
                    match = matches[query, candidate, patch]
                    weight = query_salience[query, patch] * gallery_salience[candidate, start + (match & COLUMN_MASK)]
                    total += weight * similarity[match >> COLUMN_BITS]
            sums[query, candidate] = total
    return sums
