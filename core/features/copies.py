"""Detection of exact duplicates and near-duplicates (resized, brightened or re-encoded images)."""

import zlib

import cv2
import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel

MIN_CORRELATION = 0.98
"""The minimum signature correlation of two near-duplicates."""

_THUMBNAIL_SIZE = (32, 16)
_ROWS, _COLUMNS = np.indices(_THUMBNAIL_SIZE)
_FREQUENCY = np.hypot(_ROWS / 2, _COLUMNS).ravel()
_FREQUENCY_ORDER = np.argsort(_FREQUENCY, kind="stable")
_LUMA_INDICES, _CHROMA_INDICES = _FREQUENCY_ORDER[1:97], _FREQUENCY_ORDER[:16]
_DCT_Y, _DCT_X = (cv2.dct(np.eye(length, dtype=np.float32), flags=cv2.DCT_ROWS).T for length in _THUMBNAIL_SIZE)
_HASH_TABLE_COUNT, _HASH_BITS, _MAX_NEIGHBORS = 24, 18, 64


def compute_checksum(image: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(image).data)


def compute_signatures(images: Array) -> Array:
    """Return (images, 128) float32 L2-normalized low-frequency DCT coefficients; a blank image gives zeros.

    `images` is (images, height, width, 3) BGR, with a height that is a multiple of the thumbnail's. Luma coefficients
    are weighted by frequency, because the lowest ones are similar for all pedestrians.
    """
    height, width = _THUMBNAIL_SIZE
    thumbnails = cv2.resize(np.concatenate(images), (width, height * len(images)), interpolation=cv2.INTER_AREA)
    planes = cv2.cvtColor(thumbnails, cv2.COLOR_BGR2YCrCb).reshape(-1, height, width, 3).transpose(3, 0, 1, 2)
    luma, *chromas = (_DCT_Y @ (planes.astype(np.float32, order="C") - 128) @ _DCT_X.T).reshape(3, len(images), -1)
    coefficients = luma[:, _LUMA_INDICES] * _FREQUENCY[_LUMA_INDICES]
    values = np.hstack([coefficients, *(chroma[:, _CHROMA_INDICES] for chroma in chromas)], dtype=np.float32)
    is_blank = np.abs(coefficients).max(axis=1, keepdims=True) <= 1
    return values / np.where(is_blank, np.float32(np.inf), np.linalg.norm(values, axis=1, keepdims=True))


def find_duplicates(signatures: Array, checksums: Array) -> Array:
    """Return (images, 2) int32: the first index in each image's group of near-duplicates, and of exact duplicates.

    Random-hyperplane LSH selects the pairs to compare, so the time is about linear in the image count. A pair at
    exactly MIN_CORRELATION is missed with probability about 1/6,000.
    """
    keys = checksums.astype(np.int64) << 32 | signatures[:, 0].view(np.uint32)
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    exact = first_indices[inverse].astype(np.int32)
    near = exact.copy()
    distinct = first_indices[np.count_nonzero(signatures, axis=1)[first_indices] > 0]
    candidates, rng = signatures[distinct], np.random.default_rng(0)
    for _ in range(_HASH_TABLE_COUNT):
        planes = rng.standard_normal((signatures.shape[1], _HASH_BITS), np.float32)
        buckets = (candidates @ planes > 0) @ (1 << np.arange(_HASH_BITS))
        order = np.argsort(buckets)
        _merge_duplicates(signatures, distinct[order], buckets[order], near)
    while (near != near[near]).any():
        near = near[near]
    return np.column_stack([near, exact])


@compile_kernel(fastmath=True)
def _merge_duplicates(signatures: Array, images: Array, buckets: Array, parents: Array) -> None:
    """Union-find over `images` sorted by bucket. Each root in `parents` is the lowest index of its group."""
    for position in range(len(images)):
        for neighbor in range(position + 1, min(position + 1 + _MAX_NEIGHBORS, len(images))):
            if buckets[neighbor] != buckets[position]:
                break
            first, second = images[position], images[neighbor]
            correlation = np.float32(0)
            for index in range(signatures.shape[1]):
                correlation += signatures[first, index] * signatures[second, index]
            if correlation >= MIN_CORRELATION:
                while parents[first] != first:
                    first = parents[first]
                while parents[second] != second:
                    second = parents[second]
                parents[max(first, second)] = min(first, second)
