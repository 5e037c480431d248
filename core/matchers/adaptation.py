"""Supervised metric learning on a network's features.

Per-camera mean subtraction is followed by within-class whitening, whose ridge is selected by cross-validation.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Array
from core.matchers.base import Training
from core.matchers.validation import compute_log_ranks, make_folds
from core.postprocess.camera_centering import compute_camera_means, normalize_rows, subtract_camera_means
from core.postprocess.whitening import Whitening

_RIDGES = (4.0, 16.0, 1.0, 64.0, 0.25)  # relative to the mean variance; the first is the default if there are no folds


@dataclass(frozen=True, eq=False)
class Adaptation:
    means: dict[int, Array]
    whitening: Whitening
    ridge: float = _RIDGES[0]

    def transform(self, features: Array, cameras: Array) -> Array:
        """Return L2-normalized features."""
        centered = subtract_camera_means(features, cameras, self.means)
        return normalize_rows(self.whitening.transform(centered, self.ridge))


def fit_adaptation(features: Array, training: Training) -> Adaptation:
    """Fit to `features`, which is (training images, dimensions) float32."""
    training = replace(training, images=np.arange(len(features)))
    losses = np.zeros(len(_RIDGES))
    for fold_training, pairs in make_folds(training):
        adaptation = _fit_whitening(features[fold_training.images], fold_training)
        for index, ridge in enumerate(_RIDGES):
            candidate = replace(adaptation, ridge=ridge)
            embeddings = [candidate.transform(features[indices], training.cameras[indices]) for indices in pairs.T]
            losses[index] += compute_log_ranks(*embeddings).sum()
    return replace(_fit_whitening(features, training), ridge=_RIDGES[losses.argmin()])


def _fit_whitening(features: Array, training: Training) -> Adaptation:
    means = compute_camera_means(features, training.cameras)
    deviations = subtract_camera_means(features, training.cameras, means)
    for person_code in np.unique(training.people):
        mask = training.people == person_code
        deviations[mask] -= deviations[mask].mean(axis=0)
    return Adaptation(means, Whitening.fit(deviations))
