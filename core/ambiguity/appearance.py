"""Stripe color and texture descriptors and a global appearance embedding, from (images, 128, 48, 3) uint8 Lab."""

from functools import cache

import numpy as np

from core.ambiguity.stripes import get_stripe_bounds
from core.arrays import Array
from core.features.silhouette import compute_center_weights, get_silhouette_mask
from core.kernel_cache import compile_kernel

SIZE = (128, 48)

# The center columns are always foreground, so that no stripe is empty.
FOREGROUND = get_silhouette_mask(*SIZE) | (np.abs(np.arange(SIZE[1]) + 0.5 - SIZE[1] / 2) < 4)
_STRIPE_BOUNDS = get_stripe_bounds(SIZE[0])
_STRIPE_AREAS = np.diff(np.append(0, FOREGROUND.sum(axis=1).cumsum())[_STRIPE_BOUNDS], axis=0)[0]
_TEXTURE_GAIN = 40

_BIN_COUNTS = 9, 5, 5
_ZONE_COUNT = 3
_CENTER_SIGMA = 0.3


def compute_color_and_texture(lab: Array) -> tuple[Array, Array]:
    """(images, SLOT_COUNT, 3) mean Lab, and (images, SLOT_COUNT, 2) vertical and horizontal edge strength."""
    means = _compute_stripe_means(lab, FOREGROUND, _STRIPE_BOUNDS, _STRIPE_AREAS)
    texture = np.minimum(_TEXTURE_GAIN * np.sqrt(means[..., 3:]), 255)
    return np.rint(means[..., :3]).astype(np.uint8), np.rint(texture).astype(np.uint8)


@compile_kernel()
def _compute_stripe_means(lab: Array, foreground: Array, bounds: Array, areas: Array) -> Array:
    """Foreground means of L, a, b and of the absolute horizontal and vertical gradients of L."""
    means = np.empty((len(lab), len(areas), 5), np.float32)
    cumulative = np.zeros((lab.shape[1] + 1, 5), np.int64)
    for index in range(len(lab)):
        image = lab[index]
        for row in range(lab.shape[1]):
            sums = cumulative[row + 1]
            for channel in range(5):
                sums[channel] = cumulative[row, channel]
            for column in range(1, lab.shape[2]):
                if foreground[row, column]:
                    for channel in range(3):
                        sums[channel] += image[row, column, channel]
                    lightness = np.int64(image[row, column, 0])
                    sums[3] += abs(lightness - image[row, column - 1, 0])
                    sums[4] += abs(lightness - image[max(row - 1, 0), column, 0])
        for slot in range(len(areas)):
            for channel in range(5):
                total = cumulative[bounds[1, slot], channel] - cumulative[bounds[0, slot], channel]
                means[index, slot, channel] = total / areas[slot]
    return means


def compute_appearance_embeddings(lab: Array) -> Array:
    """Unit-norm float32 vectors: the square roots of the color histograms of three overlapping body zones."""
    positions = np.interp((np.arange(SIZE[0] // 8) + 0.5) * 8 / SIZE[0], [0.1, 0.9], [0, _ZONE_COUNT - 1], -1, -1)
    zone_weights = np.maximum(1 - np.abs(positions - np.arange(_ZONE_COUNT)[:, None]), 0).astype(np.float32)
    bands = _compute_band_histograms(lab, compute_center_weights(SIZE[1], _CENTER_SIGMA), _get_bin_tables())
    counts = zone_weights @ bands
    return np.sqrt(counts / counts.sum(axis=2, keepdims=True) / _ZONE_COUNT).reshape(len(lab), -1)


@cache
def _get_bin_tables() -> tuple[Array, Array, Array, Array]:
    """Return the first flat bin and two weights of each L, and the first bin and four weights of each (a, b)."""

    def interpolate_bins(positions: Array, bin_count: int) -> tuple[Array, Array]:
        fractions, bins = np.modf(positions.clip(0, bin_count - 1.0001))
        return bins.astype(np.uint8), np.stack([1 - fractions, fractions], axis=-1).astype(np.float32)

    l_count, a_count, b_count = _BIN_COUNTS
    chroma = np.indices((256, 256)) - 128
    chroma = 2 + chroma / (3 * np.sqrt(np.hypot(*chroma) + 1e-3))  # expands low chroma
    l_bins, l_weights = interpolate_bins(np.linspace(0, l_count - 1, 256), l_count)
    (a_bins, a_weights), (b_bins, b_weights) = map(interpolate_bins, chroma, (a_count, b_count), strict=True)
    chroma_weights = (a_weights[..., None] * b_weights[..., None, :]).reshape(-1, 4)
    return l_bins * a_count * b_count, l_weights, (a_bins * b_count + b_bins).ravel(), chroma_weights


@compile_kernel(fastmath=True)
def _compute_band_histograms(lab: Array, weights: Array, tables: tuple[Array, Array, Array, Array]) -> Array:
    """One flat histogram per band of eight rows, from every second pixel, with trilinear interpolation between bins."""
    l_bins, l_weights, chroma_bins, chroma_weights = tables
    l_count, a_count, b_count = _BIN_COUNTS
    counts = np.zeros((len(lab), lab.shape[1] // 8, l_count * a_count * b_count), np.float32)
    for index in range(len(lab)):
        for row in range(lab.shape[1]):
            band, pixels = counts[index, row // 8], lab[index, row]
            for half in range(lab.shape[2] // 2):
                column = np.uint32(2 * half + row % 2)
                lightness, chroma = pixels[column, 0], np.uint16(256 * pixels[column, 1] + pixels[column, 2])
                first_bin = l_bins[lightness] + chroma_bins[chroma]
                for l_step in range(2):
                    weight = weights[column] * l_weights[lightness, l_step]
                    for corner in range(4):
                        offset = (l_step * a_count + corner // 2) * b_count + corner % 2
                        band[np.uint32(first_bin + offset)] += weight * chroma_weights[chroma, corner]
    return counts
