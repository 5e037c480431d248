"""Database-side augmentation, followed by alpha-weighted query expansion.

Each embedding becomes the sum of itself and its nearest gallery embeddings, weighted by a power of their cosines.
No other query takes part.
"""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array
from core.parallel import limit_blas_threads, map_in_threads, split_range
from core.postprocess.camera_centering import normalize_rows
from core.postprocess.settings import NeighborExpansionSettings

_SCORES_PER_BLOCK = 1 << 22


@dataclass(frozen=True, eq=False)
class NeighborExpansion:
    """gallery: the augmented, L2-normalized gallery. is_valid: False for junk, which is no image's neighbor."""

    gallery: Array
    is_valid: Array
    settings: NeighborExpansionSettings

    @classmethod
    def fit(cls, features: Array, is_valid: Array, settings: NeighborExpansionSettings) -> NeighborExpansion:
        gallery = normalize_rows(features)
        points = gallery[is_valid]
        gallery[is_valid] = _sum_neighbors(points, points, settings.gallery_k, settings.alpha)
        return cls(normalize_rows(gallery, out=gallery), is_valid, settings)

    def transform_queries(self, features: Array) -> Array:
        points = normalize_rows(features)
        points += _sum_neighbors(points, self.gallery[self.is_valid], self.settings.query_k, self.settings.alpha)
        return normalize_rows(points, out=points)


def _sum_neighbors(points: Array, candidates: Array, neighbor_count: int, alpha: float) -> Array:
    """Return the weighted sum of each point's nearest `candidates`. A neighbor with a cosine up to 0 has no weight."""
    sums, k = np.zeros_like(points), min(neighbor_count, len(candidates))

    def fill_rows(rows: slice) -> None:
        cosines = points[rows] @ candidates.T
        nearest = np.argpartition(cosines, -k, axis=1)[:, -k:]
        cosines = np.take_along_axis(cosines, nearest, axis=1)
        weights = np.where(cosines > 0, np.abs(cosines) ** alpha, 0)
        for column in range(k):
            sums[rows] += weights[:, column, None] * candidates[nearest[:, column]]

    if k:
        with limit_blas_threads():
            map_in_threads(fill_rows, split_range(len(points), max(1, _SCORES_PER_BLOCK // len(candidates))))
    return sums
