"""Identity-independent image quality metrics."""

from collections.abc import Sequence

import cv2
import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel

QUALITY_METRICS = ("sharpness", "brightness", "size", "shape")
IMAGE_SIZE = (128, 64)
"""Sharpness is measured at one input size, as in a model, so an upscaled small image counts as blurry."""


def compute_quality_metrics(original_sizes: Sequence[tuple[int, ...]], resized: Array) -> Array:
    """Return (images, QUALITY_METRICS) from each (height, width) and the (images, *IMAGE_SIZE, 3) BGR `resized`.

    Sharpness is the Laplacian's variance divided by the gray variance, which makes it contrast-invariant. Brightness
    is the mean gray level in 0..255, size is the height in pixels, and shape is height / width.
    """
    gray = cv2.cvtColor(resized.reshape(-1, IMAGE_SIZE[1], 3), cv2.COLOR_BGR2GRAY).reshape(-1, *IMAGE_SIZE)
    means = _sum_powers(gray) / gray[0].size
    variance, laplacian_variance = means[1::2] - means[::2] ** 2
    height, width = np.transpose(original_sizes)
    return np.column_stack([laplacian_variance / np.maximum(variance, 1e-6), means[0], height, height / width])


@compile_kernel()
def _sum_powers(images: Array) -> Array:
    """(4, images) sums of the values, their squares, the Laplacian with reflected borders, and its squares."""
    image_count, height, width = images.shape
    sums, padded = np.zeros((4, image_count), np.int64), np.empty(width + 2, np.uint8)
    for index in range(image_count):
        for row in range(height):
            above, below = images[index, abs(row - 1)], images[index, row + 1 if row + 1 < height else row - 1]
            center = images[index, row]
            for column in range(width):
                padded[column + 1] = center[column]
            padded[0], padded[width + 1] = center[1], center[width - 2]
            total = square_total = laplacian_total = laplacian_square_total = np.int32(0)
            for column in range(width):
                value = np.int32(center[column])
                laplacian = np.int32(padded[column] + padded[column + 2] + above[column] + below[column])
                laplacian = np.int32(laplacian - 4 * value)
                total, square_total = np.int32(total + value), np.int32(square_total + value * value)
                laplacian_total = np.int32(laplacian_total + laplacian)
                laplacian_square_total = np.int32(laplacian_square_total + laplacian * laplacian)
            for position, row_total in enumerate((total, square_total, laplacian_total, laplacian_square_total)):
                sums[position, index] += row_total
    return sums
