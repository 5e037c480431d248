"""The published ambiguity rate: a query is ambiguous if its candidates' stripe descriptors have a small range."""

import numpy as np

from core.arrays import Array


def compute_spread_ambiguity(descriptors: Array, candidates: Array, scales: tuple[float, ...] = (1.0,)) -> Array:
    """(queries,) 1 - the mean over stripes of range / 256.

    descriptors: (images, stripes, channels) uint8. candidates: (queries, M), padded with -1.
    With several channels, a stripe's range is the norm of the channel ranges times `scales`, capped at 256.
    """
    descriptors = np.ascontiguousarray(descriptors)
    candidates_by_rank = np.ascontiguousarray(_fill_padding(candidates).T)
    minima = descriptors.take(candidates_by_rank[0], axis=0)
    maxima, current = minima.copy(), minima.copy()
    for images in candidates_by_rank[1:]:
        descriptors.take(images, axis=0, out=current, mode="wrap")  # "wrap" avoids a temporary buffer
        np.minimum(minima, current, out=minima)
        np.maximum(maxima, current, out=maxima)
    squares = np.square(maxima - minima, dtype=np.float32).reshape(-1, len(scales))
    ranges = np.sqrt(np.einsum("ij,j->i", squares, np.square(scales, dtype=np.float32)))
    return _convert_to_ambiguity(np.minimum(ranges, 256).reshape(minima.shape[:2]))


def compute_circular_ambiguity(hues: Array, candidates: Array) -> Array:
    """Like `compute_spread_ambiguity`, with the shortest covering arc of the hue circle as the range."""
    from core.ambiguity.hue_arcs import compute_shortest_arcs  # Numba is slow to import

    return _convert_to_ambiguity(compute_shortest_arcs(np.ascontiguousarray(hues[..., 0]), _fill_padding(candidates)))


def _fill_padding(candidates: Array) -> Array:
    """Replace padding with the top-1 candidate, which changes no range."""
    return np.where(candidates >= 0, candidates, candidates[:, :1])


def _convert_to_ambiguity(ranges: Array) -> Array:
    """Uses a single division, so that a value exactly on a threshold compares equal to it."""
    max_total = 256 * ranges.shape[1]
    return (max_total - ranges.sum(axis=1, dtype=np.float64)) / max_total
