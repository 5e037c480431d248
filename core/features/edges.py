"""Per-pixel edge and texture features."""

import cv2
import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel

_CONTRAST_RADIUS = 3
_CONTRAST_SCALE = 0.3


def compute_oriented_edges(image: Array, signed: bool) -> Array:
    """Return (height, width, 4) float32: the gradient magnitude, interpolated between the two nearest directions.

    The directions are right, down, left and up if `signed`, and otherwise 0, 45, 90 and 135 degrees.
    """
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) * np.float32(1 / 255)
    dx, dy = cv2.Sobel(gray, -1, 1, 0, ksize=1), cv2.Sobel(gray, -1, 0, 1, ksize=1)
    magnitudes, angles = cv2.cartToPolar(dx, dy)
    return _interpolate_bins(magnitudes, angles * np.float32((2 if signed else 4) / np.pi))


@compile_kernel()
def _interpolate_bins(magnitudes: Array, bin_positions: Array) -> Array:
    bins = np.zeros((*magnitudes.shape, 4), np.float32)
    for row in range(magnitudes.shape[0]):
        for column in range(magnitudes.shape[1]):
            lower_bin = int(bin_positions[row, column])
            fraction = bin_positions[row, column] - lower_bin
            bins[row, column, lower_bin & 3] = magnitudes[row, column] * (1 - fraction)
            bins[row, column, (lower_bin + 1) & 3] = magnitudes[row, column] * fraction
    return bins


def compute_local_contrast(image: Array) -> Array:
    """Return (height, width, 4) float32 in -1..1: illumination-invariant log ratios to four neighboring pixels."""
    radius = _CONTRAST_RADIUS
    log_intensity = np.log(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) + np.float32(4)) / np.float32(_CONTRAST_SCALE)
    padded = cv2.copyMakeBorder(log_intensity, radius, radius, radius, radius, cv2.BORDER_REPLICATE)
    inner, before, after = slice(radius, -radius), slice(-2 * radius), slice(2 * radius, None)
    neighbors = padded[before, inner], padded[after, inner], padded[inner, before], padded[inner, after]
    return np.tanh(cv2.merge([neighbor - log_intensity for neighbor in neighbors]))
