"""Dense ColorSIFT (Zhao, Ouyang and Wang, 2013): color histograms and SIFT of 10x10 patches."""

import cv2
import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel
from core.simd import SIMD_WIDTH, compute_sqrt, load_vector, select_greater, store_vector, sum_vector

_PATCH_SIZE = 10
COLOR_LENGTH = 288
DESCRIPTOR_LENGTH = 672

_SCALES = (0.5, 0.75, 1.0)
_BINS = SIMD_WIDTH
_CLIP_THRESHOLD = 0.2
_CELL_OFFSETS = np.array([-4, -1, 1, 3])
_TRIANGLE = np.array([0.2, 0.6, 1, 0.6, 0.2], np.float32)
_GAUSSIAN = cv2.getGaussianKernel(5, 1, cv2.CV_32F).ravel()
_DERIVATIVE = np.arange(-2, 3, dtype=np.float32) * _GAUSSIAN
_ANGLES = np.arange(8) * np.pi / 4
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)


def compute_patch_centers(length: int, step: int) -> Array:
    """Return evenly spaced centers, about `step` apart, of patches that fit in `length` pixels."""
    if length < _PATCH_SIZE:
        return np.array([length // 2])
    count = (length - _PATCH_SIZE) // step + 1
    return _PATCH_SIZE // 2 - 1 + np.ceil(np.linspace(0, length - _PATCH_SIZE, count).round(9)).astype(np.int64)


def extract_color_sift(image: Array, rows: Array, columns: Array, rooted: bool = False) -> Array:
    """Return (rows, columns, 672) float32 descriptors of a uint8 BGR `image` at a grid of patch centers.

    Nine 32-bin histograms (3 scales x 3 opponent channels) are followed by 128 SIFT values per Lab channel. Each of
    the twelve blocks is L2-normalized; `rooted` then takes square roots. The paper's equalization of V is left to
    the caller. For the histograms, a patch that crosses the border is shifted inside.
    """
    rows, columns = np.asarray(rows, np.int64), np.asarray(columns, np.int64)
    features = np.empty((len(rows), len(columns), DESCRIPTOR_LENGTH), np.float32)
    colors = image.astype(np.float32)
    for scale_index, scale in enumerate(_SCALES):
        bins = _bin_opponent_colors(_downscale_image(colors, scale))
        size = round(_PATCH_SIZE * scale)
        tops = _compute_patch_starts(rows, scale, bins.shape[0])
        lefts = _compute_patch_starts(columns, scale, bins.shape[1])
        _fill_histograms(bins, tops, lefts, size, scale_index * 3 * _BINS, rooted, features)

    lab = cv2.cvtColor(colors / 255, cv2.COLOR_BGR2Lab)
    cell_rows = np.clip(rows[:, None] + _CELL_OFFSETS, 0, image.shape[0] - 1)
    cell_columns = np.clip(columns[:, None] + _CELL_OFFSETS, 0, image.shape[1] - 1)
    dx, dy = _apply_filter(lab, _DERIVATIVE, _GAUSSIAN), _apply_filter(lab, _GAUSSIAN, _DERIVATIVE)
    energies = _compute_orientation_energies(dx.ravel(), dy.ravel(), _DIRECTIONS)
    smoothed = _apply_filter(energies.reshape(*image.shape[:2], 24), _TRIANGLE, _TRIANGLE)
    _fill_sift(smoothed, cell_rows, cell_columns, rooted, features)
    return features


def _downscale_image(colors: Array, scale: float) -> Array:
    if scale == 1:
        return colors
    height, width = (max(1, round(length * scale)) for length in colors.shape[:2])
    blurred = cv2.GaussianBlur(colors, (0, 0), 0.6 / scale, borderType=cv2.BORDER_REPLICATE)
    return cv2.resize(blurred, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def _compute_patch_starts(centers: Array, scale: float, length: int) -> Array:
    """Return the first pixel of each patch in an image downscaled to `length`."""
    starts = ((centers - (_PATCH_SIZE // 2 - 1)) * scale).astype(np.int64)
    return np.maximum(0, np.minimum(starts, length - round(_PATCH_SIZE * scale)))


def _apply_filter(maps: Array, kernel_x: Array, kernel_y: Array) -> Array:
    return cv2.sepFilter2D(maps, -1, kernel_x, kernel_y, borderType=cv2.BORDER_REPLICATE)


@compile_kernel()
def _bin_opponent_colors(colors: Array) -> Array:
    """Return (height, width, 3) uint8 bin indices. Channel c uses the indices from c * _BINS."""
    bins = np.empty(colors.shape, np.uint8)
    # Grays fall exactly on a bin edge; epsilon stops the blur's rounding errors from splitting them.
    epsilon = 1e-3
    for y in range(colors.shape[0]):
        for x in range(colors.shape[1]):
            blue, green, red = colors[y, x, 0], colors[y, x, 1], colors[y, x, 2]
            red_green = (red - green + 255 + epsilon) * (_BINS / 510)
            yellow_blue = (red + green - 2 * blue + 510 + epsilon) * (_BINS / 1020)
            intensity = (red + green + blue) * (_BINS / 765 / 3**0.5)
            bins[y, x, 0] = min(int(red_green), _BINS - 1)
            bins[y, x, 1] = min(int(yellow_blue), _BINS - 1) + _BINS
            bins[y, x, 2] = int(intensity) + 2 * _BINS
    return bins


@compile_kernel(fastmath=True, error_model="numpy")
def _fill_histograms(bins: Array, tops: Array, lefts: Array, size: int, start: int, rooted: bool, out: Array) -> None:
    height, width = bins.shape[:2]
    # Counts within the current band of rows: per column, and as a prefix sum over columns.
    column_counts = np.zeros((width, 3 * _BINS), np.float32)
    prefix_counts = np.zeros((width + 1, 3 * _BINS), np.float32)
    for row in range(len(tops)):
        column_counts.fill(0)
        for y in range(tops[row], min(tops[row] + size, height)):
            for x in range(width):
                for channel in range(3):
                    column_counts[x, bins[y, x, channel]] += 1
        for offset in range(0, column_counts.size, _BINS):
            counts = load_vector(prefix_counts, offset) + load_vector(column_counts, offset)
            store_vector(prefix_counts, offset + 3 * _BINS, counts)
        for column in range(len(lefts)):
            left, right = lefts[column], min(lefts[column] + size, width)
            for channel_start in range(0, 3 * _BINS, _BINS):
                counts = load_vector(prefix_counts, right * 3 * _BINS + channel_start)
                counts -= load_vector(prefix_counts, left * 3 * _BINS + channel_start)
                limit = np.float32(_CLIP_THRESHOLD) * np.sqrt(sum_vector(counts * counts))
                counts = select_greater(counts, limit, limit, counts)
                counts *= np.float32(1) / np.sqrt(sum_vector(counts * counts))
                out_index = (row * len(lefts) + column) * DESCRIPTOR_LENGTH + start + channel_start
                store_vector(out, out_index, compute_sqrt(counts) if rooted else counts)


@compile_kernel(fastmath=True, error_model="numpy")
def _compute_orientation_energies(dx: Array, dy: Array, directions: Array) -> Array:
    """Return (gradients, 8) energies: magnitude * max(0, cosine to each direction) ** 9."""
    energies = np.empty((len(dx), 8), np.float32)
    for i in range(len(dx)):
        magnitude = np.sqrt(dx[i] * dx[i] + dy[i] * dy[i])
        inverse = np.float32(1) / (magnitude + np.float32(1e-12))
        for k in range(8):
            cosine = (dx[i] * directions[0, k] + dy[i] * directions[1, k]) * inverse
            # Powers of tiny cosines would be subnormal numbers, which are slow.
            cosine = cosine if cosine > np.float32(0.01) else np.float32(0)
            cubed = cosine * cosine * cosine
            energies[i, k] = magnitude * cubed * cubed * cubed
    return energies


@compile_kernel(fastmath=True, error_model="numpy")
def _fill_sift(energies: Array, cell_rows: Array, cell_columns: Array, rooted: bool, out: Array) -> None:
    # A strip is one row of a patch's cells: 4 cells x 8 directions.
    strips = np.empty((len(energies), 3, SIMD_WIDTH), np.float32)
    squared_norms = np.empty((len(energies), 3), np.float32)
    for column in range(len(cell_columns)):
        for y in range(len(energies)):
            for cell in range(4):
                x = np.uint64(cell_columns[column, cell])
                for channel in range(3):
                    for k in range(8):
                        strips[y, channel, 8 * cell + k] = energies[y, x, 8 * channel + k] + np.float32(1e-6)
        for y in range(len(energies)):
            for channel in range(3):
                strip = load_vector(strips, (3 * y + channel) * SIMD_WIDTH)
                squared_norms[y, channel] = sum_vector(strip * strip)
                if rooted:
                    store_vector(strips, (3 * y + channel) * SIMD_WIDTH, compute_sqrt(strip))
        for row in range(len(cell_rows)):
            for channel in range(3):
                squared_norm = np.float32(0)
                for cell in range(4):
                    squared_norm += squared_norms[cell_rows[row, cell], channel]
                scale = np.float32(1) / np.sqrt(np.sqrt(squared_norm) if rooted else squared_norm)
                start = (row * len(cell_columns) + column) * DESCRIPTOR_LENGTH + COLOR_LENGTH + 128 * channel
                for cell in range(4):
                    strip = load_vector(strips, (3 * cell_rows[row, cell] + channel) * SIMD_WIDTH) * scale
                    store_vector(out, start + cell * SIMD_WIDTH, strip)
