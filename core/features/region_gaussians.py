"""Second-order statistics, after the Gaussian of Gaussians of Matsukawa, Okabe, Suzuki and Sato, 2016.

A patch is a Gaussian of its pixels' features, and a horizontal region is a Gaussian of its patches.
A Gaussian becomes a vector through the logarithm of the second moments of (features, 1).
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from core.arrays import Array
from core.features.edges import compute_oriented_edges
from core.features.matrix_log import compute_traceless_logs, fit_log_terms
from core.features.silhouette import compute_center_weights
from core.kernel_cache import compile_kernel
from core.simd import SIMD_WIDTH, broadcast_scalar, load_vector, store_vector

_REGION_COUNT = 7
_PATCH_SIZE = 5
_STRIDE = 2
_PIXEL_RIDGE = 2e-4
_REGION_RIDGE = 1e-3
_CENTER_SIGMA = 0.25

# The channels of a pixel are its y coordinate, four edge directions, three colors, and a constant 1.
_CHANNELS = 9
_FLIP_ORDER = np.array([0, 3, 2, 1, 4, 5, 6, 7, 8])
_PATCH_DIM = _CHANNELS * (_CHANNELS + 1) // 2
# An off-diagonal entry occurs twice in the matrix, so these scales preserve Frobenius distances.
_ENTRY_SCALES = np.where(np.equal(*np.tril_indices(_CHANNELS)), 1, np.sqrt(2))

_PATCH_TERMS = fit_log_terms(4e-5, 6, 5)[..., None].repeat(SIMD_WIDTH, axis=2)
# Seven regions would leave most SIMD lanes idle, so each region's terms are split over four lanes.
_LANE_GROUPS = np.arange(SIMD_WIDTH) // 4
_SCATTER_MATRIX = np.equal.outer(np.arange(_REGION_COUNT), _LANE_GROUPS % _REGION_COUNT).astype(np.float32)
_REGION_TERMS = np.tile(fit_log_terms(2e-4, 200, 8).reshape(2, 4, 2).transpose(0, 2, 1), SIMD_WIDTH // 4).copy()
_GATHER_MATRIX = np.equal.outer(np.arange(_REGION_COUNT), _LANE_GROUPS).astype(np.float32)


def extract_region_gaussians(image: Array, color_spaces: Sequence[Array]) -> Array:
    """Return the concatenated flip-averaged float32 descriptors of a uint8 BGR `image`, one per uint8 color space.

    The height must be a multiple of 16, and the pixel count a multiple of 1,024. Two entries that a flip exchanges are
    equal, and are stored once with a scale that preserves dot products.
    """
    height, width = image.shape[:2]
    assert height % 16 == 0 and height * width % (32 * SIMD_WIDTH) == 0, "the kernels do no bounds checking"
    row_count = (height + _PATCH_SIZE - 1) // _STRIDE
    shifted = np.empty((_CHANNELS, _STRIDE, _PATCH_SIZE, row_count, width // _STRIDE), np.float32)
    y_coordinates, patch_scales, source_rows, source_columns = _get_patch_layout(height, width)
    shifted[0], shifted[-1] = y_coordinates, 1
    _gather_patch_pixels(compute_oriented_edges(image, signed=True), source_rows, source_columns, shifted[1:5])
    patches = np.empty((_REGION_COUNT + 1, _PATCH_DIM + 1, len(patch_scales)), np.float32)
    entries, unique, flipped, scales = _get_triangle_layout()
    descriptors = []
    for colors in color_spaces:
        _gather_patch_pixels(colors * np.float32(1 / 255), source_rows, source_columns, shifted[5:8])
        _embed_patches(shifted, patch_scales, _PATCH_TERMS, patches)
        band_moments = patches @ patches.transpose(0, 2, 1)
        moments = band_moments[:-1] + band_moments[1:]  # each region overlaps half of the next
        variances = np.einsum("rii->ri", moments)[:, :-1]
        variances += _REGION_RIDGE * ((variances - moments[:, -1, :-1] ** 2).sum(axis=1, keepdims=True) + 1e-3)
        packed = moments.reshape(_REGION_COUNT, -1).take(entries, axis=1).T @ _SCATTER_MATRIX
        logs = _GATHER_MATRIX @ compute_traceless_logs(packed, _PATCH_DIM + 1, _REGION_TERMS).T
        descriptors.append((logs.take(unique, axis=1) + logs.take(flipped, axis=1)) * scales)
    return np.concatenate(descriptors, axis=None)


@cache
def _get_patch_layout(height: int, width: int) -> tuple[Array, Array, Array, Array]:
    """Return the patch pixels' y coordinates, one band's patch scales, and the pixels' rows and columns.

    The rows are (dy < _STRIDE, patch rows), and the columns (dx < _PATCH_SIZE, patch columns), reflected at borders.
    """
    rows = np.arange(1, height + _PATCH_SIZE - 1, _STRIDE) + np.arange(_STRIDE)[:, None]
    columns = np.arange(0, width - 1, _STRIDE) + np.arange(_PATCH_SIZE)[:, None]
    rows, columns = (
        np.pad(np.arange(length, dtype=np.uint32), (_PATCH_SIZE // 2, _PATCH_SIZE), "reflect")[padded_indices]
        for length, padded_indices in ((height, rows), (width, columns))
    )
    weights = np.tile(compute_center_weights(width // _STRIDE, _CENTER_SIGMA), height // _STRIDE // (_REGION_COUNT + 1))
    y_coordinates = np.linspace(0, 1, height, dtype=np.float32)[rows][:, None, :, None].repeat(width // _STRIDE, axis=3)
    return y_coordinates, np.sqrt(weights / weights.sum() / 2), rows, columns


@cache
def _get_triangle_layout() -> tuple[Array, Array, Array, Array]:
    """Return a region matrix's lower triangle as flat indices, its entries up to a flip, their flips, and scales."""

    def permute_triangle(order: Array) -> Array:
        rows, columns = np.tril_indices(len(order))
        indices = np.zeros((len(order),) * 2, np.intp)
        indices[rows, columns] = indices[columns, rows] = np.arange(len(rows))
        return indices[order[rows], order[columns]]

    rows, columns = np.tril_indices(_PATCH_DIM + 1)
    flipped = permute_triangle(np.append(permute_triangle(_FLIP_ORDER), _PATCH_DIM))
    unique = np.flatnonzero(flipped >= np.arange(len(flipped)))
    scales = np.where(rows == columns, 0.5, 0.5**0.5)[unique] * np.where(flipped[unique] == unique, 1, 2**0.5)
    return rows * (_PATCH_DIM + 1) + columns, unique, flipped[unique], scales.astype(np.float32)


@compile_kernel()
def _embed_patches(shifted: Array, scales: Array, terms: Array, out: Array) -> None:
    """Fill `out`, (bands, _PATCH_DIM + 1, patches per band), with each patch's Gaussian and a 1, times `scales`."""
    count, columns = len(scales), shifted.shape[4]
    moments = np.empty((_PATCH_DIM, SIMD_WIDTH), np.float32)
    area = shifted.shape[3] * columns
    channel_size = _STRIDE * _PATCH_SIZE * area
    for first in range(0, len(out) * count, SIMD_WIDTH):
        entry = 0
        for i in range(_CHANNELS):
            for j in range(i + 1):
                moment = broadcast_scalar(0.0)
                for dy in range(_PATCH_SIZE):
                    start = dy % _STRIDE * _PATCH_SIZE * area + dy // _STRIDE * columns + first
                    row_sum = broadcast_scalar(0.0)
                    for dx in range(_PATCH_SIZE):
                        left = load_vector(shifted, start + dx * area + i * channel_size)
                        row_sum += left * load_vector(shifted, start + dx * area + j * channel_size)
                    moment += row_sum
                ridge = _PIXEL_RIDGE if i == j < _CHANNELS - 1 else 0.0
                store_vector(moments, entry * SIMD_WIDTH, moment * (1 / _PATCH_SIZE**2) + ridge)
                entry += 1
        logs = compute_traceless_logs(moments, _CHANNELS, terms)
        offset, scale = first // count * _PATCH_DIM * count + first, load_vector(scales, first % count)
        for entry in range(_PATCH_DIM):
            scaled = load_vector(logs, entry * SIMD_WIDTH) * scale * _ENTRY_SCALES[entry]
            store_vector(out, offset + entry * count, scaled)
        store_vector(out, offset + _PATCH_DIM * count, scale)


@compile_kernel()
def _gather_patch_pixels(pixels: Array, rows: Array, columns: Array, out: Array) -> None:
    """Copy (height, width, channels) `pixels` to `out`, which is (channels, dy, dx, patch rows, patch columns)."""
    for channel in range(len(out)):
        for dy in range(_STRIDE):
            for dx in range(_PATCH_SIZE):
                for row in range(rows.shape[1]):
                    y = rows[dy, row]
                    for column in range(columns.shape[1]):
                        out[channel, dy, dx, row, column] = pixels[y, columns[dx, column], channel]
