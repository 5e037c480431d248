"""Cross-domain similarity local scaling (CSLS): Conneau and co-authors, 2018.

score(q, g) = cos(q, g) - r(q) / 2 - r(g) / 2, where r is the mean cosine to the k nearest neighbors. The paper takes
them from the opposite set and doubles the score. Here they come from a fixed cohort of training images, so a score
depends on no other query or gallery image, and is the dot product of [q, -r(q) / 2, 1] and [g, 1, -r(g) / 2].
"""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.errors import Option, UserError
from core.parallel import limit_blas_threads, map_in_threads, split_range
from core.postprocess.camera_centering import normalize_rows
from core.postprocess.settings import NORMALIZE_SCORES

_MIN_COHORT_SIZE = 10
_BLOCK_ROWS = 512


def select_cohort(dataset: Dataset, trial: Trial, max_size: int) -> Array:
    """Return evenly spaced training images. Junk, test identities and copies of test images are excluded."""
    test_images, codes = np.concatenate([trial.queries, trial.gallery]), dataset.person_codes
    is_eligible = (codes >= 0) & ~np.isin(codes, codes[test_images])
    is_eligible &= ~np.isin(dataset.duplicate_codes, dataset.duplicate_codes[test_images])
    images = np.sort(trial.train[is_eligible[trial.train]])
    if len(images) < _MIN_COHORT_SIZE:
        raise UserError(
            t"{Option(NORMALIZE_SCORES)} requires at least {_MIN_COHORT_SIZE} training images of identities outside "
            t"the gallery, but trial {trial.number} of {dataset.name} has {len(images)}.",
            "Add training identities. An imported file must also contain their features.",
            t"Alternatively, omit {Option(NORMALIZE_SCORES)}.",
        )
    return images[np.linspace(0, len(images) - 1, min(max_size, len(images))).round().astype(int)]


@dataclass(frozen=True, eq=False)
class ScoreNormalization:
    """cohort: (images, dimensions), L2-normalized. The transforms append two dimensions."""

    cohort: Array
    neighbor_count: int

    @classmethod
    def fit(cls, cohort_features: Array, neighbor_count: int) -> ScoreNormalization:
        return cls(normalize_rows(cohort_features), min(neighbor_count, len(cohort_features)))

    def transform_queries(self, features: Array) -> Array:
        points, offsets = self._compute_offsets(features)
        return np.column_stack([points, offsets, np.ones_like(offsets)])

    def transform_gallery(self, features: Array) -> Array:
        points, offsets = self._compute_offsets(features)
        return np.column_stack([points, np.ones_like(offsets), offsets])

    def _compute_offsets(self, features: Array) -> tuple[Array, Array]:
        """Return the L2-normalized features, and -r / 2 for each."""
        points, k = normalize_rows(features), self.neighbor_count

        def average_nearest(rows: slice) -> Array:
            return np.partition(points[rows] @ self.cohort.T, -k, axis=1)[:, -k:].mean(axis=1)

        with limit_blas_threads():
            return points, np.concatenate(map_in_threads(average_nearest, split_range(len(points), _BLOCK_ROWS))) / -2
