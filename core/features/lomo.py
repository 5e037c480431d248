"""Local Maximal Occurrence (LOMO) features: Liao, Hu, Zhu and Li, CVPR 2015."""

import cv2
import numpy as np

from core.arrays import Array
from core.features.color import apply_retinex, convert_to_hsv
from core.kernel_cache import compile_kernel

_SILTP_CODE_COUNT = 81
_SILTP_TOLERANCE = 0.3
_SILTP_RADII = (3, 5)
_COLOR_BINS = 8
_SCALE_COUNT = 3
_CELL_SIZE = 5  # a window is 2 x 2 cells, with a stride of one cell
_LOG_COUNT = np.log1p(np.arange(4 * _CELL_SIZE * _CELL_SIZE + 1, dtype=np.float32))


def extract_lomo(image: Array) -> Array:
    """Return the float32 descriptor of a uint8 BGR `image` of at least 40 x 40 (26,960 values at 128 x 48).

    It concatenates three L2-normalized blocks: joint HSV, SILTP at radius 3, and SILTP at radius 5.
    """
    bins = [np.minimum(np.floor(convert_to_hsv(apply_retinex(image)) * _COLOR_BINS), _COLOR_BINS - 1)]
    grays = [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).astype(np.float32)]
    for _ in range(_SCALE_COUNT - 1):
        bins.append(np.floor(_downsample_by_two(bins[-1])))
        grays.append(_downsample_by_two(grays[-1]))
    colors = [(b[..., 2] * _COLOR_BINS + b[..., 1]) * _COLOR_BINS + b[..., 0] for b in bins]
    blocks = [_compute_block([codes.astype(np.int16) for codes in colors], _COLOR_BINS**3)]
    for radius in _SILTP_RADII:
        blocks.append(_compute_block([compute_siltp(gray, radius) for gray in grays], _SILTP_CODE_COUNT))
    return np.concatenate(blocks)


@compile_kernel()
def compute_siltp(gray: Array, radius: int) -> Array:
    """Return the scale-invariant local ternary patterns of a (height, width) float32 image, as int16 codes 0..80.

    The neighbors right, above, left and below give one base-3 digit each: 1 if darker than the center
    by over 30%, 2 if brighter by over 30%. Borders are replicated.
    """
    height, width = gray.shape
    codes = np.empty((height, width), np.int16)
    for y in range(height):
        above, below = max(y - radius, 0), min(y + radius, height - 1)
        for x in range(width):
            left, right = max(x - radius, 0), min(x + radius, width - 1)
            low, high = (1 - _SILTP_TOLERANCE) * gray[y, x], (1 + _SILTP_TOLERANCE) * gray[y, x]
            code = 0
            for neighbor in (gray[below, x], gray[y, left], gray[above, x], gray[y, right]):
                code = 3 * code + (neighbor < low) + 2 * (neighbor > high)
            codes[y, x] = code
    return codes


@compile_kernel()
def compute_maximal_occurrence(codes: Array, code_count: int) -> Array:
    """Return (window rows, code_count) uint8: each code's maximum count over a row of 10 x 10 windows at stride 5."""
    rows, columns = codes.shape[0] // _CELL_SIZE, codes.shape[1] // _CELL_SIZE
    cells = np.zeros((rows, columns, code_count), np.uint8)
    for y in range(rows * _CELL_SIZE):
        for x in range(columns * _CELL_SIZE):
            cells[y // _CELL_SIZE, x // _CELL_SIZE, codes[y, x]] += 1
    max_counts = np.zeros((rows - 1, code_count), np.uint8)
    for row in range(rows - 1):
        upper, lower = cells[row], cells[row + 1]
        for left in range(columns - 1):
            for code in range(code_count):
                count = upper[left, code] + upper[left + 1, code] + lower[left, code] + lower[left + 1, code]
                max_counts[row, code] = max(max_counts[row, code], np.uint8(count))
    return max_counts


def _downsample_by_two(values: Array) -> Array:
    height, width = values.shape[0] // 2, values.shape[1] // 2
    return cv2.resize(values[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)


def _compute_block(codes_by_scale: list[Array], code_count: int) -> Array:
    counts = np.concatenate([compute_maximal_occurrence(codes, code_count) for codes in codes_by_scale])
    values = _LOG_COUNT.take(counts.ravel())
    return values / np.sqrt(np.square(values).sum())
