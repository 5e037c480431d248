"""Color normalization, which reduces illumination differences between cameras."""

import cv2
import numpy as np

from core.arrays import Array
from core.features.silhouette import get_silhouette_mask

_VALUE_LEVELS = 64
_NEAR_SIGMA, _FAR_SIGMA = 5, 20
_SURROUND_WEIGHT = 0.5


def convert_to_hsv(image: Array) -> Array:
    """Convert uint8 BGR to float32 HSV with each channel in 0..1."""
    hsv: Array = cv2.cvtColor(image * np.float32(1 / 255), cv2.COLOR_BGR2HSV)
    hsv[..., 0] /= 360
    return hsv


def compute_equalized_hsv(image: Array, mask: Array | None = None) -> Array:
    """Convert to HSV in 0..1 and equalize V to 64 levels, by the histogram of the pixels in `mask` (default: all)."""
    hsv = convert_to_hsv(image)
    value = np.maximum(np.maximum(image[..., 0], image[..., 1]), image[..., 2])
    counts = np.bincount(value.ravel() if mask is None else value[mask], minlength=256)
    mid_rank = (np.cumsum(counts) - counts / 2) / counts.sum()
    levels = np.minimum(np.floor(mid_rank * _VALUE_LEVELS) / (_VALUE_LEVELS - 1), 1)
    hsv[..., 2] = levels[value]
    return hsv


def equalize_value(image: Array, mask: Array | None = None) -> Array:
    """Equalize V as `compute_equalized_hsv` does, and return uint8 BGR."""
    hsv = compute_equalized_hsv(image, mask)
    hsv[..., 0] *= 360
    return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR), alpha=255)


def apply_gray_world(image: Array) -> Array:
    """Convert uint8 BGR to float32 with each channel scaled to a mean of 1."""
    intensity = image + np.float32(1)
    return intensity / np.array(cv2.mean(intensity)[:3], np.float32)


def apply_retinex(image: Array) -> Array:
    """Apply two-scale Retinex to a uint8 BGR `image`, and return uint8 BGR.

    Only half of the surround is subtracted, because all of it would turn large uniform garments gray. The foreground
    mean ± 2 standard deviations maps to 0..255; a constant image becomes mid-gray.
    """
    intensity = image + np.float32(1)
    near_surround = cv2.GaussianBlur(intensity, (0, 0), _NEAR_SIGMA)
    # The wide blur is far cheaper on a downscaled copy, and loses no detail there.
    height, width = image.shape[:2]
    downscaled = cv2.resize(intensity, (-(-width // 4), -(-height // 4)), interpolation=cv2.INTER_AREA)
    far_surround = cv2.resize(cv2.GaussianBlur(downscaled, (0, 0), _FAR_SIGMA / 4), (width, height))
    reflectance = np.log(intensity) - np.log(near_surround * far_surround) * np.float32(_SURROUND_WEIGHT / 2)
    foreground = reflectance[get_silhouette_mask(height, width)]
    z_scores = (reflectance - foreground.mean()) / np.maximum(foreground.std(), 1e-2)
    return np.clip(128.5 + 64 * z_scores, 0, 255).astype(np.uint8)
