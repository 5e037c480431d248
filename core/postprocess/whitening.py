"""Regularized PCA whitening, which shrinks the directions of highest variance."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array

_MAX_AXES = 4096


@dataclass(frozen=True, eq=False)
class Whitening:
    """axes: (dimensions, components), orthonormal. variances: (components,), relative to the mean per dimension."""

    axes: Array
    variances: Array

    @classmethod
    def fit(cls, deviations: Array) -> Whitening:
        """Fit to (images, dimensions) deviations from a mean."""
        from sklearn.decomposition import PCA

        sample_count, dimensions = deviations.shape
        if dimensions > _MAX_AXES:
            deviations = deviations[:: -(-sample_count // _MAX_AXES)]
        # PCA subtracts the mean. This extra row cancels that exactly, so the moments stay about the origin.
        deviations = np.vstack([deviations, deviations.sum(axis=0) / ((len(deviations) + 1) ** 0.5 - 1)])
        with np.errstate(invalid="ignore"):  # constant features have a total variance of 0
            pca = PCA(svd_solver="covariance_eigh" if len(deviations) >= dimensions else "full").fit(deviations)
        variances = pca.singular_values_**2
        retained = variances > max(1e-5 * variances[0], 1e-10)  # the rest is rounding error
        variances, axes = variances[retained], pca.components_[retained].T
        return cls(axes, variances * (dimensions / max(variances.sum(), 1e-10)))

    def transform(self, points: Array, ridge: float) -> Array:
        return points - (points @ self.axes * self.compute_shrinkage(ridge)) @ self.axes.T

    def compute_shrinkage(self, ridge: float) -> Array:
        """The fraction removed along each axis. `ridge` is added to the variances, so a larger value shrinks less."""
        return 1 - np.sqrt(ridge / (self.variances + ridge))
