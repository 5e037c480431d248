"""The circular range of hues, in which reds at 2 and at 254 are close."""

import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel


@compile_kernel()
def compute_shortest_arcs(hues: Array, candidates: Array) -> Array:
    """(queries, stripes) arc lengths, from (images, stripes) uint8 hues and (queries, M) candidates.

    The shortest covering arc starts at one of the hues, and uint8 arithmetic wraps around like the circle.
    """
    top_m = candidates.shape[1]
    arcs = np.empty((len(candidates), hues.shape[1]), np.int64)
    buffer = np.empty((hues.shape[1], 128), np.uint8)
    for query in range(len(candidates)):
        for stripe in range(hues.shape[1]):
            for rank in range(top_m):
                buffer[stripe, rank] = hues[candidates[query, rank], stripe]
        for stripe in range(hues.shape[1]):
            starts = buffer[stripe]
            for rank in range(top_m, 128):  # a fixed length lets the loops below vectorize fully
                starts[rank] = starts[0]
            shortest = np.uint8(255)
            for start in range(top_m):
                longest = np.uint8(0)
                for rank in range(128):
                    longest = max(longest, np.uint8(starts[rank] - starts[start]))
                shortest = min(shortest, longest)
            arcs[query, stripe] = shortest
    return arcs
