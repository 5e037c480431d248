"""Dense patch descriptors, and nearest-neighbor matching of patches within the same row of two images.

Descriptors are quantized to uint8, which makes dot products exact and the cache several times smaller.
"""

import numpy as np

from core.arrays import Array
from core.features.color import equalize_value
from core.features.color_sift import DESCRIPTOR_LENGTH, compute_patch_centers, extract_color_sift
from core.features.silhouette import get_silhouette_mask
from core.kernel_cache import compile_kernel

IMAGE_SIZE = (128, 48)
ROW_CENTERS, COLUMN_CENTERS = (compute_patch_centers(length, step=4) for length in IMAGE_SIZE)
ROW_COUNT, COLUMN_COUNT = len(ROW_CENTERS), len(COLUMN_CENTERS)
BYTE_SCALE = 255

PATCHES_DTYPE = np.dtype(
    [
        ("values", np.uint8, (ROW_COUNT, COLUMN_COUNT, DESCRIPTOR_LENGTH)),
        ("squared_norms", np.int32, (ROW_COUNT, COLUMN_COUNT)),
    ]
)

# A match is one uint16: 12 high bits of squared distance (at most about 24), and 4 low bits of column.
COLUMN_BITS = 4
COLUMN_MASK = 2**COLUMN_BITS - 1
_DROPPED_BITS = 9
SQUARED_DISTANCES = np.arange(2**12, dtype=np.float32) * np.float32(2**_DROPPED_BITS / BYTE_SCALE**2)
"""A match's squared distance is `SQUARED_DISTANCES[match >> COLUMN_BITS]`."""


def extract_patches(image: Array) -> Array:
    """Return the PATCHES_DTYPE record of a uint8 BGR `image` of IMAGE_SIZE."""
    equalized = equalize_value(image, get_silhouette_mask(*IMAGE_SIZE))
    values = np.rint(extract_color_sift(equalized, ROW_CENTERS, COLUMN_CENTERS) * BYTE_SCALE)
    record = np.zeros((), PATCHES_DTYPE)
    record["values"], record["squared_norms"] = values, np.einsum("rcv,rcv->rc", values, values)
    return record


@compile_kernel()
def match_patches(firsts: Array, seconds: Array, pairs: Array, out: Array) -> None:
    """Fill `out` (pairs, patches) with each first-image patch's nearest match in the second image."""
    products = np.empty((COLUMN_COUNT, COLUMN_COUNT), np.int32)
    for i in range(len(pairs)):
        first, second = firsts[pairs[i, 0]], seconds[pairs[i, 1]]
        for row in range(ROW_COUNT):
            _fill_products(first.values[row], second.values[row], products)
            for a in range(COLUMN_COUNT):
                min_key = 2**62
                for b in range(COLUMN_COUNT):
                    squared = first.squared_norms[row, a] + second.squared_norms[row, b] - 2 * products[a, b]
                    min_key = min(min_key, squared << COLUMN_BITS | b)
                distance = min_key >> (COLUMN_BITS + _DROPPED_BITS)
                out[i, row * COLUMN_COUNT + a] = distance << COLUMN_BITS | min_key & COLUMN_MASK


@compile_kernel()
def _fill_products(first: Array, second: Array, products: Array) -> None:
    """Compute all dot products of two rows' patches, in 2 x 5 register blocks that reuse each loaded value.

    Sums are cast to int32 at each step, which lets the compiler use 16-bit multiply-add instructions.
    """
    for a in range(0, COLUMN_COUNT, 2):
        for b in range(0, COLUMN_COUNT, 5):
            s0 = s1 = s2 = s3 = s4 = t0 = t1 = t2 = t3 = t4 = np.int32(0)
            for k in range(DESCRIPTOR_LENGTH):
                s, t = np.int32(first[a, k]), np.int32(first[a + 1, k])
                s0, t0 = np.int32(s0 + s * second[b, k]), np.int32(t0 + t * second[b, k])
                s1, t1 = np.int32(s1 + s * second[b + 1, k]), np.int32(t1 + t * second[b + 1, k])
                s2, t2 = np.int32(s2 + s * second[b + 2, k]), np.int32(t2 + t * second[b + 2, k])
                s3, t3 = np.int32(s3 + s * second[b + 3, k]), np.int32(t3 + t * second[b + 3, k])
                s4, t4 = np.int32(s4 + s * second[b + 4, k]), np.int32(t4 + t * second[b + 4, k])
            for k, (upper, lower) in enumerate(((s0, t0), (s1, t1), (s2, t2), (s3, t3), (s4, t4))):
                products[a, b + k], products[a + 1, b + k] = upper, lower
