"""Spatial priors for a standing person: a fixed foreground mask, and soft column weights."""

from functools import lru_cache

import numpy as np

from core.arrays import Array

# The silhouette's half-width as a fraction of the image width, at these fractions of the image height.
_HEIGHTS = (0.07, 0.16, 0.22, 0.45, 0.60, 0.85, 0.90)
_HALF_WIDTHS = (0.0, 0.14, 0.33, 0.32, 0.25, 0.15, 0.0)


@lru_cache(maxsize=16)
def get_silhouette_mask(height: int, width: int) -> Array:
    """Return a (height, width) bool foreground mask. The array is cached: do not modify it."""
    half_width = np.interp((np.arange(height) + 0.5) / height, _HEIGHTS, _HALF_WIDTHS)
    center_distance = np.abs((np.arange(width) + 0.5) / width - 0.5)
    return center_distance < half_width[:, None]


def compute_center_weights(count: int, sigma: float) -> Array:
    """Return (count,) float32 Gaussian column weights. `sigma` is a fraction of the image width."""
    return np.exp(-0.5 * (((np.arange(count) + 0.5) / count - 0.5) / sigma) ** 2).astype(np.float32)
