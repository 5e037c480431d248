"""Ranks of the true matches only, for `api.evaluate`. Unlike `kernels.rank_rows`, this kernel compiles quickly."""

import numpy as np

from core.arrays import Array
from core.errors import UserError
from core.kernel_cache import compile_kernel
from core.parallel import limit_blas_threads, map_in_threads, split_range
from core.ranking.kernels import MatchFilter
from core.ranking.results import Matches
from core.ranking.scores import Scores

_BLOCK_ROWS = 256


def rank_true_matches(scores: Scores, match_filter: MatchFilter) -> Matches:
    """`scores` must have no junk columns. The result's `images` are column indices. Ties rank in gallery order."""
    offsets, columns = match_filter.offsets, match_filter.columns
    queries, ranks = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), np.empty(len(columns), np.int32)

    def rank_block(rows: slice) -> None:
        block = scores.compute_block(rows).view()
        block.flags.writeable = False  # like a memory map, so that both use one compiled specialization
        if (has_nan := np.isnan(block.max(axis=1))).any():
            raise UserError(
                f"The query at index {rows.start + has_nan.argmax():,} has a NaN distance.",
                "Check the model's output for NaN and infinite values.",
            )
        slots = slice(offsets[rows.start], offsets[rows.stop])
        sign = block.dtype.type(1 if scores.higher_is_better else -1)
        _rank_cells(block, sign, queries[slots] - rows.start, columns[slots], ranks[slots])

    scores.compute_block(slice(0, 0))  # fills the gallery caches before the threads start
    with limit_blas_threads():
        map_in_threads(rank_block, split_range(len(offsets) - 1, _BLOCK_ROWS))
    order = np.argsort(queries << 32 | ranks)
    is_excluded = match_filter.is_excluded[order]
    excluded_before = np.append(0, is_excluded.cumsum())
    ranks = ranks[order] - (excluded_before[:-1] - excluded_before[offsets[queries]])
    return Matches(offsets - excluded_before[offsets], columns[order][~is_excluded], ranks[~is_excluded])


@compile_kernel()
def _rank_cells(block: Array, sign: float, rows: Array, columns: Array, ranks: Array) -> None:
    """Write each cell's rank within its unfiltered row to `ranks`."""
    width = np.uint64(block.shape[1])  # unsigned indices need no wraparound check, so the loops vectorize
    for cell in range(len(rows)):
        row, match_column, rank = rows[cell], np.uint64(columns[cell]), np.int32(1)
        score = sign * block[row, match_column]
        for column in range(match_column):
            rank = np.int32(rank + (sign * block[row, column] >= score))
        for column in range(match_column, width):
            rank = np.int32(rank + (sign * block[row, column] > score))
        ranks[cell] = rank
