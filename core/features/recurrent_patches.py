"""SDALF's recurrent highly structured patches (RHSP): textures that repeat on the torso."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from core.arrays import Array
from core.features.histograms import compute_histograms

PATTERN_COUNT = 59
SAMPLE_COUNT = 30
_PATCH_SIZE = (12, 10)
_MIN_ENTROPY = 13  # bits, summed over the three channels
_BANDWIDTHS = np.array([25, 10] + [45] * PATTERN_COUNT)  # row, column, then each pattern's count
_SAMPLE_QUANTILES = np.random.default_rng(0).random(SAMPLE_COUNT)  # fixed, so that features are deterministic
_NEIGHBOR_OFFSETS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))

# A uniform pattern has at most two bit transitions. Each has its own index; all other codes share the last.
_IS_UNIFORM = np.array([(code ^ (code >> 1 | (code & 1) << 7)).bit_count() <= 2 for code in range(256)])
_PATTERN_BY_CODE = np.where(_IS_UNIFORM, np.cumsum(_IS_UNIFORM) - 1, PATTERN_COUNT - 1)


def extract_recurrent_patches(image: Array, weights: Array) -> Array:
    """Return (patches, 59) L1-normalized histograms of local binary patterns, one per recurring texture.

    `image` is uint8 BGR. `weights` is the (height, width) sampling density of patch centers.
    """
    cumulative = np.cumsum(weights, dtype=np.float64)
    samples = np.searchsorted(cumulative, _SAMPLE_QUANTILES * cumulative[-1])
    centers = np.column_stack(np.divmod(samples, image.shape[1]))
    corners = np.clip(centers - np.array(_PATCH_SIZE) // 2, 0, np.subtract(weights.shape, _PATCH_SIZE))
    corners = corners[_compute_entropies(_crop_patches(image, corners)).sum(axis=1) > _MIN_ENTROPY]
    if len(corners) < 2:
        return np.empty((0, PATTERN_COUNT))
    patterns = compute_local_binary_patterns(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
    counts = compute_histograms(_crop_patches(patterns, corners), PATTERN_COUNT)
    representatives = counts[_find_cluster_centers(np.hstack([corners, counts]) / _BANDWIDTHS)]
    return representatives / np.prod(_PATCH_SIZE)


def compute_local_binary_patterns(gray: Array) -> Array:
    """Return (height, width) uniform 8-neighbor pattern indices in 0..58. Borders are replicated."""
    padded = cv2.copyMakeBorder(gray, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    codes = np.zeros_like(gray)
    for bit, (y, x) in enumerate(_NEIGHBOR_OFFSETS):
        codes |= (padded[y : y + gray.shape[0], x : x + gray.shape[1]] >= gray).view(np.uint8) << bit
    return _PATTERN_BY_CODE.take(codes)


def _crop_patches(values: Array, corners: Array) -> Array:
    """Return an array of shape (patches, [channels,] pixels)."""
    patches = sliding_window_view(values, _PATCH_SIZE, axis=(0, 1))[corners[:, 0], corners[:, 1]]
    return patches.reshape(*patches.shape[:-2], -1)


def _compute_entropies(patches: Array) -> Array:
    probabilities = np.arange(patches.shape[-1] + 1) / patches.shape[-1]
    bits = -probabilities * np.log2(np.maximum(probabilities, 1e-9))
    return bits.take(compute_histograms(patches, 256)).sum(axis=-1)


def _find_cluster_centers(points: Array) -> list[int]:
    """Run mean shift with a flat kernel of radius 1; return the most central point of each cluster of size >= 2."""
    modes = points
    for _ in range(20):
        in_window = _compute_squared_distances(modes, points) <= 1
        modes, previous_modes = np.einsum("ij,jk->ik", in_window / in_window.sum(axis=1, keepdims=True), points), modes
        if np.array_equal(modes, previous_modes):
            break
    clusters = np.argmax(_compute_squared_distances(modes, modes) < 0.25, axis=1)
    mode_distances = np.square(points - modes[clusters]).sum(axis=1)
    recurring = np.flatnonzero(np.bincount(clusters) >= 2)
    return [int(np.argmin(np.where(clusters == cluster, mode_distances, np.inf))) for cluster in recurring]


def _compute_squared_distances(first: Array, second: Array) -> Array:
    offsets = first[:, None] - second
    return np.einsum("ijk,ijk->ij", offsets, offsets)
