"""Caches of per-image features and of per-pair values, shared by all trials."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from core.arrays import Array
from core.datasets.images import Images
from core.matchers.base import Workload
from core.parallel import map_in_threads, split_range
from core.ranking.scores import MatrixScores

TILE_SIZE = 256
"""The number of rows and of columns in a tile of pairs."""

_MAX_IMAGES = 5000  # above this, the (images, images) slot table would be too large
_MAX_CACHE_BYTES = 4e8

PairKernel = Callable[[Array, Array, Array, Array], None]
"""`compare(firsts, seconds, pairs, out)` fills `out[i]` from the features indexed by `pairs[i]`, deterministically."""


class FeatureStore:
    """`store[indices]` returns the stacked features of those images, and caches up to `max_bytes` of them."""

    def __init__(
        self, images: Images, extract: Callable[[Array], Array], size: tuple[int, int], max_bytes: float = 5e8
    ) -> None:
        self._extract_batch = lambda indices: images.describe(extract, indices, size)
        self._cache: dict[int, Array] = {}
        self._free_bytes = max_bytes

    def __getitem__(self, indices: Array) -> Array:
        requested = indices.tolist()
        missing = [index for index in requested if index not in self._cache]
        if not missing:
            return np.stack([self._cache[index] for index in requested])
        computed = self._extract_batch(np.array(missing))
        uncached = dict(zip(missing, computed, strict=True))
        for index in missing[: int(self._free_bytes // computed[0].nbytes)]:
            self._cache[index] = uncached[index].copy()
            self._free_bytes -= computed[0].nbytes
        if len(missing) == len(requested):
            return computed
        return np.stack([uncached[index] if index in uncached else self._cache[index] for index in requested])


class PairStore:
    """Compares the features of image pairs on all cores, and caches up to `max_bytes` of the results."""

    def __init__(
        self,
        features: FeatureStore,
        compare: PairKernel,
        image_count: int,
        value_count: int,
        dtype: DTypeLike = np.float32,
        max_bytes: float = _MAX_CACHE_BYTES,
    ) -> None:
        self._features = features
        self._compare = compare
        capacity = int(min(max_bytes // (value_count * np.dtype(dtype).itemsize), image_count**2))
        # Untouched pages of these two arrays use no memory. Slot 0 marks an uncached pair.
        self._slots = np.zeros((image_count,) * 2, np.int32) if image_count <= _MAX_IMAGES else None
        self._cache = np.zeros((1 + (0 if self._slots is None else capacity), value_count), dtype)
        self._slot_count = 1

    def get_values(self, firsts: Array, seconds: Array) -> Array:
        """Return (firsts, seconds, value_count) for image indices. `firsts` should have about TILE_SIZE entries."""
        tiles = [self._get_tile(firsts, seconds[chunk]) for chunk in split_range(len(seconds), TILE_SIZE)]
        return tiles[0] if len(tiles) == 1 else np.concatenate(tiles, axis=1)

    def _get_tile(self, firsts: Array, seconds: Array) -> Array:
        shape = len(firsts), len(seconds)
        # A replay's substitute images have indices beyond the dataset's, and are not cached.
        table = self._slots if self._slots is not None and max(firsts.max(), seconds.max()) < len(self._slots) else None
        slots = np.zeros(shape, np.int32) if table is None else table[np.ix_(firsts, seconds)]
        values = self._cache[slots]
        pairs = np.argwhere(slots == 0)
        if not len(pairs):
            return values
        # Compare each second image with four first images in turn, so that all five stay in the CPU cache.
        pairs = pairs[np.lexsort((pairs[:, 1], pairs[:, 0] // 4))]
        features = self._features[firsts], self._features[seconds]
        out = np.empty((len(pairs), self._cache.shape[1]), self._cache.dtype)
        map_in_threads(lambda chunk: self._compare(*features, pairs[chunk], out[chunk]), split_range(len(out), 512))
        values[pairs[:, 0], pairs[:, 1]] = out
        if table is not None:
            rows, columns = pairs[: len(self._cache) - self._slot_count].T
            new_slots = self._slot_count + np.arange(len(rows))
            self._cache[new_slots] = out[: len(rows)]
            table[firsts[rows], seconds[columns]] = new_slots
            self._slot_count += len(rows)
        return values


def score_in_tiles(compute_distances: Callable[[slice], Array], queries: Array, gallery: Array) -> MatrixScores:
    """Return the negated (queries, gallery) distances, computed for TILE_SIZE queries at a time."""
    matrix = np.empty((len(queries), len(gallery)), np.float32)
    for chunk in split_range(len(queries), TILE_SIZE):
        matrix[chunk] = -compute_distances(chunk)
    return MatrixScores(matrix)


def estimate_pair_count(workload: Workload) -> float:
    """Estimate the number of query-gallery comparisons over all trials, counting a cached pair once."""
    per_trial = workload.queries * workload.gallery
    if workload.images > _MAX_IMAGES:
        return workload.trials * per_trial
    return per_trial * min(workload.trials, (workload.images / (workload.queries + workload.gallery)) ** 2)


def estimate_scoring_bytes(workload: Workload, value_count: int) -> float:
    """Estimate the memory of the score matrix, the active tiles and the cache, at `value_count` float32 per pair."""
    cached_pairs = 0 if workload.images > _MAX_IMAGES else estimate_pair_count(workload)
    cache_bytes = min(4.0 * value_count * cached_pairs, _MAX_CACHE_BYTES)
    return 4.0 * workload.gallery * (workload.queries + 3 * value_count * TILE_SIZE) + cache_bytes
