"""Conversion of a result's values to `Scores`, one block of rows at a time."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from core.arrays import Array
from core.errors import Option, UserError
from core.importers.features import scale_to_safe_range
from core.importers.hints import FeatureMetric, ResultKind
from core.importers.lazy_array import release_pages
from core.importers.results import TRANSPOSE_FIX, ImportedResult
from core.importers.subsets import Subset
from core.parallel import map_in_threads, split_range
from core.ranking.scores import FeatureScores, MatrixScores, Scores

_VALUES_PER_BLOCK = 2**22
_KIND_FIX = t"Check {Option('kind')}."


@dataclass(frozen=True, eq=False)
class _MappedScores(MatrixScores):
    """A matrix that may be memory-mapped at an unaligned offset."""

    def compute_block(self, rows: slice) -> Array:
        release_pages(self.matrix)
        return np.require(np.asarray(super().compute_block(rows)), requirements="A")


@dataclass(frozen=True, eq=False)
class TopKScores:
    """Ranks from each query's top k. Unlisted true matches rank last, so that every metric is a lower bound.

    indices: (queries, k) of the result's `gallery_size` columns, padded with -1. columns: those of the trial.
    query_codes, gallery_codes: the person codes of the trial's queries and gallery.
    """

    indices: Array
    gallery_size: int
    columns: Array
    query_codes: Array
    gallery_codes: Array
    higher_is_better = False
    dtype = np.dtype(np.float32)

    def compute_block(self, rows: slice) -> Array:
        indices = self.indices[rows]
        block = np.add(self.query_codes[rows, None] == self.gallery_codes, indices.shape[1] + 1, dtype=self.dtype)
        trial_columns = np.full(self.gallery_size + 1, -1)  # padding selects the last item
        trial_columns[self.columns] = np.arange(len(self.columns))
        block_rows, ranks = np.nonzero((listed := trial_columns[indices]) >= 0)
        block[block_rows, listed[block_rows, ranks]] = ranks + 1
        return block


def hash_arrays(arrays: Sequence[Array]) -> str:
    """Hash the arrays' shapes, dtypes, memory order and values."""
    digest = hashlib.sha256()
    for array in arrays:
        is_column_major = abs(array.strides[0]) < abs(array.strides[-1])
        digest.update(repr((array.shape, array.dtype.str, is_column_major)).encode())
        array = array.T if is_column_major else array
        digest.update(b"".join(map_in_threads(partial(_hash_block, array), _split_rows(len(array), array[0].size))))
    return digest.hexdigest()


def build_scores(result: ImportedResult, layer: int, rows: Array, columns: Array, metric: FeatureMetric) -> Scores:
    """Select `rows` and `columns` of a layer, in that order.

    For features, a row index beyond the queries refers to the gallery, where a training image may be.
    """
    if result.kind is ResultKind.FEATURES:
        in_gallery = rows >= result.queries.size
        queries = _read_features(result.name, result.arrays[0], rows[~in_gallery], result.queries)
        if in_gallery.any():
            gallery_rows = rows[in_gallery] - result.queries.size
            extra = _read_features(result.name, result.arrays[1], gallery_rows, result.gallery)
            queries = np.concatenate([queries, extra])[np.argsort(np.argsort(in_gallery, kind="stable"))]
        gallery = _read_features(result.name, result.arrays[1], columns, result.gallery)
        return FeatureScores(*scale_to_safe_range(queries, gallery, metric), metric.value)
    matrix = result.arrays[layer]
    if result.kind is ResultKind.INDICES:
        matrix = _convert_indices_to_ranks(result.name, matrix)
    elif result.kind is ResultKind.RANKS:
        _check_ranks(result.name, matrix)
    return _MappedScores(
        matrix,
        higher_is_better=result.kind is ResultKind.SIMILARITIES,
        rows=None if _is_full_range(rows, matrix.shape[0]) else rows,
        columns=None if _is_full_range(columns, matrix.shape[1]) else columns,
    )


def _split_rows(row_count: int, width: int) -> list[slice]:
    return split_range(row_count, max(1, _VALUES_PER_BLOCK // width))


def _hash_block(array: Array, rows: slice) -> bytes:
    release_pages(array)
    return hashlib.sha256(np.ascontiguousarray(array[rows]).view(np.uint8).data).digest()


def _is_full_range(indices: Array, count: int) -> bool:
    return np.array_equal(indices, np.arange(count))


def _read_features(name: str, table: Array, rows: Array, subset: Subset) -> Array:
    """Return `rows` as finite, aligned, contiguous floats for BLAS, copying only if necessary."""
    dtype = np.result_type(np.float32, table.dtype) if table.itemsize <= 8 else np.dtype(np.float64)
    is_usable = table.dtype == dtype and table.flags.aligned and table.flags.forc and _is_full_range(rows, len(table))
    features = np.asarray(table) if is_usable else np.empty((len(rows), table.shape[1]), dtype)
    for block in _split_rows(*features.shape):
        if not is_usable:
            features[block] = table[rows[block]]
            release_pages(table)
        if not (is_finite := np.isfinite(features[block]).all(axis=1)).all():
            row = rows[block][is_finite.argmin()]
            image = subset.names[row] if subset.names else f"row {row + 1:,}"
            problem = "NaN" if np.isnan(table[row]).any() else "infinite values"
            raise UserError(f"In {name}, the {subset.role} features of {image} include {problem}.", "Recompute them.")
    return features


def _check_ranks(name: str, matrix: Array) -> None:
    """Check only the first rows, which suffices to detect a wrong kind or a transposed matrix."""
    head = np.asarray(matrix[:16], float)
    if not ((head >= 0) & (2 * head == np.round(2 * head))).all():  # ties may have half-integer ranks
        raise UserError(f"{name} does not contain ranks: it has NaN, fractional or negative values.", _KIND_FIX)
    if len(matrix) > 2 and not _has_permutation_rows(head) and _has_permutation_rows(matrix[:, :16].T):
        raise UserError(f"In {name} the columns are rankings, not the rows.", TRANSPOSE_FIX)


def _has_permutation_rows(matrix: Array) -> bool:
    """Whether all rows are permutations of 0..n-1, or all of 1..n."""
    sorted_rows = np.sort(matrix, axis=1)
    return any((sorted_rows == np.arange(start, start + matrix.shape[1])).all() for start in (0, 1))


def _convert_indices_to_ranks(name: str, indices: Array) -> Array:
    ranks, rank_values = np.empty(indices.shape, np.float32), np.arange(1, indices.shape[1] + 1)
    for rows in _split_rows(*indices.shape):
        if not _has_permutation_rows(block := np.asarray(indices[rows])):
            cause = f"{name} does not contain indices: each row must list every gallery index once, best first."
            raise UserError(cause, "Save complete rows.", _KIND_FIX)
        np.put_along_axis(ranks[rows], (block - block.min()).astype(np.intp), rank_values, axis=1)
        release_pages(indices)
    return ranks
