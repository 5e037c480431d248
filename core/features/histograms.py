"""Histogram counting and distance."""

import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel


def compute_histograms(codes: Array, code_count: int) -> Array:
    """Return (..., code_count) counts of `codes` along the last axis."""
    starts = np.arange(codes[..., 0].size).reshape(*codes.shape[:-1], 1) * code_count
    counts = np.bincount((starts + codes).ravel(), minlength=starts.size * code_count)
    return counts.reshape(*codes.shape[:-1], code_count)


@compile_kernel(fastmath=True)
def compute_bhattacharyya(first_roots: Array, second_roots: Array) -> float:
    """Return sqrt(1 - Σ sqrt(pq)) in 0..1, given the float32 square roots of two L1-normalized histograms."""
    squared_distance = np.float32(0)
    for k in range(len(first_roots)):
        squared_distance += (first_roots[k] - second_roots[k]) * (first_roots[k] - second_roots[k])
    return np.sqrt(squared_distance / 2)
