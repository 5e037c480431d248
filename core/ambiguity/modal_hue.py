"""The published descriptor: each stripe's most frequent hue."""

from functools import lru_cache

import cv2
import numpy as np

from core.ambiguity.stripes import get_stripe_bounds
from core.arrays import Array
from core.kernel_cache import compile_kernel

_TIE_BREAKERS = np.arange(256, dtype=np.uint32)[::-1].copy()


def compute_modal_hues(images: Array) -> Array:
    """(images, SLOT_COUNT, 1) uint8 hues of (images, height, width, 3) BGR. The smallest hue wins a tie."""
    hsv = cv2.cvtColor(images.reshape(-1, *images.shape[2:]), cv2.COLOR_BGR2HSV_FULL).reshape(images.shape)
    return _find_stacked_modes(hsv, *_get_stripe_edges(images.shape[1]))


@lru_cache(maxsize=1024)
def _get_stripe_edges(height: int) -> tuple[Array, Array]:
    """The distinct stripe boundaries, and each stripe's start and stop index into them."""
    return np.unique(get_stripe_bounds(height), return_inverse=True)


@compile_kernel()
def _find_stacked_modes(hsv: Array, edges: Array, edge_indices: Array) -> Array:
    modes = np.empty((len(hsv), edge_indices.shape[1], 1), np.uint8)
    for index in range(len(hsv)):
        _find_modes(hsv[index], edges, edge_indices, modes[index])
    return modes


@compile_kernel()
def _find_modes(hsv: Array, edges: Array, edge_indices: Array, modes: Array) -> None:
    cumulative, channels = np.zeros((len(edges), 256), np.uint32), hsv.reshape(-1)
    counts = np.zeros((2, 256), np.uint32)  # adjacent pixels often share a hue, and would wait for one counter
    for edge in range(1, len(edges)):
        for pixel in range(edges[edge - 1] * hsv.shape[1], edges[edge] * hsv.shape[1]):
            counts[pixel & 1, channels[np.uint64(3 * pixel)]] += 256
        for hue in range(256):
            cumulative[edge, hue] = counts[0, hue] + counts[1, hue]
    for slot in range(len(modes)):
        top, bottom = np.uint64(edge_indices[0, slot]), np.uint64(edge_indices[1, slot])
        best = np.uint32(0)
        for hue in range(256):  # count and hue are packed in one integer, so one vectorized maximum finds both
            best = max(best, np.uint32(cumulative[bottom, hue] - cumulative[top, hue] + _TIE_BREAKERS[hue]))
        modes[slot, 0] = 255 - best % 256
