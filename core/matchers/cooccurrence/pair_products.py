"""Products with the co-occurrence matrices of all image pairs, which are never materialized.

With sparse (positions, words) maps A and B, a pair's matrix is A.T @ B, and its score under weights W is
sum((A @ W) * B).
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from core.arrays import Array
from core.kernel_cache import compile_kernel
from core.matchers.cooccurrence.spatial_kernels import KernelSupport
from core.parallel import map_in_threads, split_range
from core.simd import SIMD_WIDTH, allocate_aligned, broadcast_scalar, load_vector, store_vector, transpose_tile

_MAX_CELLS_PER_BATCH = 30_000_000
_MATRICES_PER_BLOCK = 4
_CANDIDATE_COLUMN_COUNT = 1024
_TRANSPOSE_WEIGHT = 0.45
_DIAGONAL_GAIN = 6

_MAX_CACHE_BYTES = 2e8


@dataclass(frozen=True, eq=False)
class PairMatrices:
    """query_words, gallery_words: (images, cells) int16 flattened word images.

    is_tied: both subsets use one codebook, so entry (i, j) also contributes to (j, i), and each diagonal
    entry contributes to the whole diagonal.
    """

    query_words: Array
    gallery_words: Array
    query_support: KernelSupport
    gallery_support: KernelSupport
    codebook_size: int
    is_tied: bool = False

    def tie_weights(self, weights: Array) -> Array:
        """Return the weights that score untied matrices as `weights` scores the tied ones."""
        if not self.is_tied:
            return weights
        tied = weights + np.float32(_TRANSPOSE_WEIGHT) * weights.T
        tied[np.diag_indices_from(tied)] += _DIAGONAL_GAIN * weights.diagonal().mean()
        return tied

    def select_pairs(self, rows: Array | list, columns: Array | list) -> PairMatrices:
        return replace(self, query_words=self.query_words[rows], gallery_words=self.gallery_words[columns])

    def compute_scores(self, weights: Array) -> Array:
        """Return (queries, gallery) float32 dot products of each matrix with float32 (words, words) `weights`."""
        queries, gallery = self._maps
        return sum_products(queries.iter_stacks(), self.tie_weights(weights), gallery.iter_stacks())

    def compute_weighted_sum(self, pair_weights: Array) -> Array:
        """Return the (words, words) float32 sum of all matrices, weighted by (queries, gallery) `pair_weights`."""
        queries, gallery = self._maps
        total = sum_products(queries.iter_stacks(transposed=True), pair_weights, gallery.iter_stacks(transposed=True))
        return self.tie_weights(total)

    def estimate_max_entry(self) -> float:
        """Estimate the maximum entry of any untied matrix from each subset's largest-norm map columns."""
        queries, gallery = map_in_threads(lambda maps: maps.select_largest_columns(_CANDIDATE_COLUMN_COUNT), self._maps)
        return float((queries @ gallery.T).max())

    def estimate_squared_norm(self) -> float:
        """Return the median squared Frobenius norm of 15 evenly spaced matrices."""
        subsets = self.query_words, self.gallery_words
        rows, columns = (np.linspace(0, len(words) - 1, 15, dtype=int) for words in subsets)
        squared_norms = []
        for query, candidate in zip(self.query_words[rows], self.gallery_words[columns[::-1]], strict=True):
            query_map = self.query_support.compute_word_map(query, self.codebook_size)
            gallery_map = self.gallery_support.compute_word_map(candidate, self.codebook_size)
            squared_norms.append(np.square(self.tie_weights(query_map.T @ gallery_map)).sum())
        return float(np.median(squared_norms))

    @cached_property
    def _maps(self) -> tuple[SparseMaps, SparseMaps]:
        image_count = max(len(self.query_words), len(self.gallery_words))
        cell_count = image_count * max(support.cells.shape[1] for support in (self.query_support, self.gallery_support))
        batch_size = max(1, _MAX_CELLS_PER_BATCH // cell_count)
        queries = SparseMaps(self.query_words, self.query_support, self.codebook_size, batch_size)
        return queries, SparseMaps(self.gallery_words, self.gallery_support, self.codebook_size, batch_size)


class CsrStack(NamedTuple):
    """CSR matrices of one shape. Row r of matrix m has the entries from starts[m, r] to starts[m, r + 1]."""

    starts: Array
    columns: Array
    values: Array


class SparseMaps:
    """The maps of (images, cells) word images, in stacks of `batch_size` positions, cached up to _MAX_CACHE_BYTES."""

    def __init__(self, words: Array, support: KernelSupport, size: int, batch_size: int) -> None:
        self._words, self._support, self._size = words, support, size
        self._batches = split_range(len(support.cells), batch_size)
        self._cache: dict[tuple[int, bool], CsrStack] = {}

    def iter_stacks(self, transposed: bool = False) -> Iterator[CsrStack]:
        """Yield stacks of (images, words) matrices, or of (words, images) matrices if `transposed`."""
        return (self._get_stack(batch, transposed) for batch in self._batches)

    def select_largest_columns(self, count: int) -> Array:
        """Return (count, positions): the largest-norm columns of all the images' (positions, words) maps."""
        squared_norms = np.zeros(len(self._words) * self._size)
        for stack in self.iter_stacks():
            squared_norms += np.bincount(self._get_entry_indices(stack)[1], np.square(stack.values), len(squared_norms))
        largest = np.argsort(squared_norms)[-count:]
        output_rows = np.full(len(squared_norms), -1)
        output_rows[largest] = np.arange(len(largest))
        columns = np.zeros((len(largest), len(self._support.cells)), np.float32)
        for batch, stack in zip(self._batches, self.iter_stacks(), strict=True):
            positions, column_ids = self._get_entry_indices(stack)
            mask = (output_rows[column_ids] >= 0) & (stack.values != 0)
            columns[output_rows[column_ids[mask]], batch.start + positions[mask]] = stack.values[mask]
        return columns

    def _get_entry_indices(self, stack: CsrStack) -> tuple[Array, Array]:
        """Return each entry's position in `stack`, and its column ID: image * codebook size + word."""
        counts = np.diff(stack.starts)
        positions, images = (np.repeat(axis, counts.ravel()) for axis in np.indices(counts.shape, np.int32))
        return positions, images * self._size + stack.columns

    def _get_stack(self, batch: slice, transposed: bool) -> CsrStack:
        if (stack := self._cache.get((batch.start, transposed))) is not None:
            return stack
        if transposed:
            stack = CsrStack(*_transpose_stack(self._get_stack(batch, transposed=False), self._size))
        else:
            cells, weights, norms = (values[batch] for values in self._support)
            stack = CsrStack(*_build_stack(self._words, cells, weights, norms, self._size))
        if sum(values.nbytes for cached in (stack, *self._cache.values()) for values in cached) <= _MAX_CACHE_BYTES:
            self._cache[batch.start, transposed] = stack
        return stack


def sum_products(lefts: Iterable[CsrStack], middle: Array, rights: Iterable[CsrStack]) -> Array:
    """Return the float32 sum of left @ middle @ right.T over all matrix pairs, independent of the thread count."""
    tiles = allocate_aligned(-(-middle.shape[1] // SIMD_WIDTH), len(middle), SIMD_WIDTH)
    for tile, batch in zip(tiles, split_range(middle.shape[1], SIMD_WIDTH), strict=True):
        tile[:, : batch.stop - batch.start] = middle[:, batch]
    sums = None
    for left, right in zip(lefts, rights, strict=True):
        rows, columns = left.starts.shape[1] - 1, right.starts.shape[1] - 1
        sums = np.zeros((rows, columns), np.float32) if sums is None else sums
        map_in_threads(partial(_add_rows, left, tiles, right, sums), split_range(rows, SIMD_WIDTH))
    assert sums is not None
    return sums


def _add_rows(left: CsrStack, tiles: Array, right: CsrStack, sums: Array, rows: slice) -> None:
    transposed = allocate_aligned(sums.shape[1], SIMD_WIDTH)
    buffer = allocate_aligned(SIMD_WIDTH, SIMD_WIDTH)
    products = allocate_aligned(_MATRICES_PER_BLOCK, len(tiles) * SIMD_WIDTH, SIMD_WIDTH)
    _accumulate_products(left, rows.start, rows.stop, tiles, right, buffer, products, transposed)
    sums[rows] += transposed.T[: rows.stop - rows.start]


@compile_kernel()
def _accumulate_products(
    left: CsrStack, first: int, last: int, tiles: Array, right: CsrStack, buffer: Array, products: Array, out: Array
) -> None:
    """Add right @ (left[first:last] @ middle).T to `out` for each matrix pair. `tiles` holds the columns of middle.

    Each tile serves a block of len(products) matrices while it is in the CPU cache.
    """
    for block_start in range(0, len(left.starts), len(products)):
        block_size = min(len(products), len(left.starts) - block_start)
        for tile_index in range(len(tiles)):
            tile = tiles[tile_index]
            for index in range(block_size):
                for row in range(first, last):
                    store_vector(
                        buffer, (row - first) * SIMD_WIDTH, _multiply_row(left, block_start + index, row, tile)
                    )
                transpose_tile(buffer, products, (index * len(tiles) + tile_index) * SIMD_WIDTH * SIMD_WIDTH)
        for index in range(block_size):
            dense = products[index]
            for row in range(len(out)):
                product = _multiply_row(right, block_start + index, row, dense)
                store_vector(out, row * SIMD_WIDTH, load_vector(out, row * SIMD_WIDTH) + product)


@njit(inline="always")
def _multiply_row(sparse: CsrStack, matrix: int, row: int, dense: Array) -> Any:
    """Multiply one sparse row by (rows, SIMD_WIDTH) `dense`. Two accumulators hide the latency of the additions."""
    even_sum = odd_sum = broadcast_scalar(0.0)
    entry, stop = np.uint64(sparse.starts[matrix, row]), np.uint64(sparse.starts[matrix, row + 1])
    while entry < stop:
        next_entry = entry + np.uint64(1)
        even_sum += sparse.values[entry] * load_vector(dense, sparse.columns[entry] * SIMD_WIDTH)
        odd_sum += sparse.values[next_entry] * load_vector(dense, sparse.columns[next_entry] * SIMD_WIDTH)
        entry += np.uint64(2)
    return even_sum + odd_sum


@compile_kernel()
def _build_stack(words: Array, cells: Array, weights: Array, norms: Array, size: int) -> tuple[Array, Array, Array]:
    """Build a stack of (images, words) matrices. Each row is zero-padded to an even entry count."""
    starts = np.empty((len(cells), len(words) + 1), np.int64)
    capacity = len(cells) * len(words) * (min(cells.shape[1], size) + 1) + 1
    columns, values = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    entry_count = np.uint64(0)
    for position in range(len(cells)):
        neighbor_count = 0
        for weight in weights[position]:  # np.count_nonzero takes much longer to compile
            neighbor_count += weight != 0
        last_image = np.zeros(size, np.int64)
        for image in range(len(words)):
            starts[position, image] = first = entry_count
            for neighbor in range(neighbor_count):
                word = np.uint16(words[image, np.uint32(cells[position, neighbor])])
                # Branchless: always write, but advance only at a word's first cell, which has its largest weight.
                columns[entry_count], values[entry_count] = word, weights[position, neighbor]
                entry_count += np.uint64(last_image[word] <= image)
                last_image[word] = image + 1
            if len(norms):
                squared_norm = 1e-12
                for entry in range(first, entry_count):
                    squared_norm += values[entry] * values[entry]
                scale = np.float32(norms[position] / np.sqrt(squared_norm))
                for entry in range(first, entry_count):
                    values[entry] *= scale
            columns[entry_count], values[entry_count] = 0, 0
            entry_count += entry_count & np.uint64(1)
        starts[position, -1] = entry_count
    return starts, columns[:entry_count].copy(), values[:entry_count].copy()


@compile_kernel()
def _transpose_stack(stack: CsrStack, width: int) -> tuple[Array, Array, Array]:
    """Transpose each matrix, again padding each row to an even entry count."""
    matrix_count, height = len(stack.starts), stack.starts.shape[1] - 1
    starts = np.zeros((matrix_count, width + 1), np.int64)
    capacity = len(stack.values) + matrix_count * width
    rows, values = np.zeros(capacity, np.uint32), np.zeros(capacity, np.float32)
    for matrix in range(matrix_count):
        next_slot = np.zeros(width, np.int64)
        for entry in range(stack.starts[matrix, 0], stack.starts[matrix, -1]):
            next_slot[stack.columns[entry]] += stack.values[entry] != 0
        starts[matrix, 0] = starts[matrix - 1, -1]
        for column in range(width):
            starts[matrix, column + 1] = starts[matrix, column] + next_slot[column] + next_slot[column] % 2
            next_slot[column] = starts[matrix, column]
        for row in range(height):
            for entry in range(stack.starts[matrix, row], stack.starts[matrix, row + 1]):
                if stack.values[entry] != 0:
                    slot = next_slot[stack.columns[entry]]
                    rows[slot], values[slot] = row, stack.values[entry]
                    next_slot[stack.columns[entry]] = slot + 1
    return starts, rows, values
