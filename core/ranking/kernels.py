"""Numba kernels that rank rows of scores without sorting them.

Within a row, higher is better, ties keep column order, and -inf marks an excluded column.
Inner loops run over entire slices from index 0, which allows vectorization.
"""

from typing import Any, NamedTuple

import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel
from core.ranking.results import DEFAULT_MASK_THRESHOLD, NON_MATED_TOP_K

_STRIDE = 256
_CHUNK_SIZE = 64
_TILE_SIZE = 4096
_GOLDEN_RATIO = 1.618033988749895  # the fractional parts of its multiples are evenly distributed

_MIN_MASK_MAGNITUDE = 99.0
_MASK_RATIO = 10.0
_MASK_TOLERANCE = 0.05  # an additive mask inherits the variation of the scores


class MatchFilter(NamedTuple):
    """The columns with each query's identity: query q has the slots offsets[q]:offsets[q + 1]."""

    offsets: Array
    columns: Array
    is_excluded: Array
    junk_columns: Array  # excluded for every query
    camera_columns: Array  # excluded by camera: for query q, camera_columns[camera_spans[q, 0] : camera_spans[q, 1]]
    camera_spans: Array


class ColumnGroups(NamedTuple):
    """Identity i has columns[offsets[i] : offsets[i + 1]], ascending. Unsigned, to avoid Numba's wraparound check."""

    identities: Array  # (columns,)
    offsets: Array
    columns: Array


class RowResults(NamedTuple):
    top_columns: Array  # (queries, TOP_K), filled with -1
    top_scores: Array  # (queries, TOP_K)
    moments: Array  # (queries, 4): mean and standard deviation, with the true matches and without
    slot_ranks: Array  # (slots,), filled with 0, which excluded slots keep
    slot_scores: Array  # (slots,)
    mask_thresholds: Array  # (queries,)
    extra_columns: Array  # (queries, TOP_K + NON_MATED_TOP_K), filled with -1; empty if all identities have one column
    extra_scores: Array
    pair_counts: Array  # (queries,) the number of non-mated columns
    pair_sample: Array  # (queries, any), filled with -inf: every `stride`-th non-mated score beyond the top k
    stride: int


class BestQueries(NamedTuple):
    """Each column's two best queries so far, as (2, columns) arrays filled with -1 and -inf."""

    queries: Array
    scores: Array


@compile_kernel()
def _load_row(source: Array, limits: Array, query: int, match_filter: MatchFilter, row: Array) -> bool:
    """Fill `row` with the query's signed, filtered scores. Returns False if any is NaN."""
    sign, max_finite = limits[0], limits[1]
    has_nan = False
    for column in range(len(row)):
        value = sign * source[column]
        has_nan |= value != value
        value = value if value < max_finite else max_finite
        row[column] = value if value > -max_finite else -max_finite  # -inf is reserved for excluded columns
    for column in match_filter.junk_columns:
        row[column] = -np.inf
    spans = match_filter.camera_spans
    for column in match_filter.camera_columns[spans[query, 0] : spans[query, 1]]:
        row[column] = -np.inf
    for slot in range(match_filter.offsets[query], match_filter.offsets[query + 1]):
        if match_filter.is_excluded[slot]:
            row[match_filter.columns[slot]] = -np.inf
    return not has_nan


@compile_kernel()
def _count_above(values: Array, threshold: float) -> int:
    count = np.int32(0)
    for index in range(len(values)):
        count = np.int32(count + (values[index] > threshold))
    return int(count)


@compile_kernel()
def _count_at_least(values: Array, threshold: float) -> int:
    count = np.int32(0)
    for index in range(len(values)):
        count = np.int32(count + (values[index] >= threshold))
    return int(count)


@compile_kernel()
def _find_top_k_bound(row: Array, top_k: int, maxima: Array) -> float:
    """A tight lower bound on the k-th best score, from the maxima of interleaved subsequences of `row`."""
    maxima[:] = -np.inf
    for start in range(0, len(row), _STRIDE):
        chunk = row[start : start + _STRIDE]
        for index in range(len(chunk)):
            maxima[index] = chunk[index] if chunk[index] > maxima[index] else maxima[index]
    low, high = -np.inf, np.inf
    for value in maxima:
        if low < value < high:
            if _count_at_least(maxima, value) >= top_k:
                low = value
            else:
                high = value
    return low


@compile_kernel()
def _select_candidates(row: Array, top_k: int, maxima: Array, buffer: Array) -> Array:
    """The non-excluded columns at or above the top-k bound, ascending. `buffer` needs len(row) + 1 elements."""
    threshold = row.dtype.type(max(_find_top_k_bound(row, top_k, maxima), np.finfo(row.dtype).min))
    count = np.uint64(0)
    for start in range(0, len(row), _CHUNK_SIZE):
        chunk = row[start : start + _CHUNK_SIZE]
        if _count_at_least(chunk, threshold):
            for index in range(len(chunk)):
                buffer[count] = start + index
                count += np.uint64(chunk[index] >= threshold)
    return buffer[:count]


@compile_kernel()
def _insert_sorted(row: Array, candidates: Array, columns: Array, scores: Array, size: int) -> int:
    """Insert `candidates` into a bounded sorted list that has `size` entries, and return its new size."""
    one, capacity = np.uint64(1), np.uint64(len(columns))
    for column in candidates:
        score, position = row[column], np.uint64(size)
        if position == capacity:
            position -= one
            if score < scores[position] or (score == scores[position] and column > columns[position]):
                continue
        while position and scores[position - one] <= score:
            if scores[position - one] == score and columns[position - one] < column:
                break
            scores[position], columns[position] = scores[position - one], columns[position - one]
            position -= one
        scores[position], columns[position] = score, column
        size = min(size + 1, len(columns))
    return size


@compile_kernel()
def _rank_matches(row: Array, top_columns: Array, columns: Array, is_excluded: Array, ranks: Array) -> None:
    """A match's rank is its position in the top k, or else one plus the number of columns that precede it."""
    pending = np.empty(len(columns), np.int64)
    count = 0
    for slot in range(len(columns)):
        if is_excluded[slot]:
            continue
        ranks[slot] = 1
        for position in range(len(top_columns)):
            if top_columns[position] == columns[slot]:
                ranks[slot] += position
                break
        else:
            pending[count] = slot
            count += 1
    for start in range(0, len(row), _TILE_SIZE):  # a tile stays in the L1 cache for all matches
        tile = row[start : start + _TILE_SIZE]
        for slot in pending[:count]:
            score, split = row[columns[slot]], max(columns[slot] - start, 0)
            ranks[slot] += _count_at_least(tile[:split], score) + _count_above(tile[split:], score)


@compile_kernel()
def _find_mask_threshold(row: Array, top_score: float) -> float:
    """The score at or below which a pair is masked.

    A finite mask is a tight cluster of lowest scores, with a large magnitude, absolutely and relative to the rest.
    """
    threshold = row.dtype.type(DEFAULT_MASK_THRESHOLD)
    mask_bound = row.dtype.type(-max(_MIN_MASK_MAGNITUDE, _MASK_RATIO * abs(top_score)))
    unmasked_count, normal_count = _count_above(row, threshold), _count_above(row, mask_bound)
    while unmasked_count > normal_count:
        lowest = mask_bound
        for value in row:
            lowest = value if threshold < value < lowest else lowest
        cluster_edge = row.dtype.type(lowest * (1 - _MASK_TOLERANCE))
        above_count = _count_above(row, cluster_edge)
        small_count = _count_at_least(row, row.dtype.type(lowest / _MASK_RATIO))
        if above_count > small_count:
            break
        threshold, unmasked_count = cluster_edge, above_count
    return threshold


@compile_kernel(fastmath={"reassoc", "nsz"})
def _sum_powers(row: Array, origin: float, threshold: float, max_finite: float) -> tuple[float, float, float]:
    """The count, sum and sum of squares of the finite scores above `threshold`, shifted by `origin` for precision."""
    count = total = squares = 0.0
    for column in range(len(row)):
        is_valid = (row[column] > threshold) & (row[column] < max_finite)
        offset = row[column] - origin if is_valid else 0.0
        count += 1.0 if is_valid else 0.0
        total += offset
        squares += offset * offset
    return count, total, squares


@compile_kernel()
def _compute_moments(origin: float, count: float, total: float, squares: float) -> tuple[float, float]:
    mean = total / max(count, 1.0)
    return origin + mean, np.sqrt(max(squares / max(count, 1.0) - mean * mean, 0.0))


@compile_kernel()
def _write_moments(
    non_mated: Array, mated: Array, top_scores: Array, threshold: float, max_finite: float, out: Array
) -> None:
    """Write the mean and standard deviation to `out`, first with the `mated` scores and then without them."""
    middle = len(top_scores) // 2
    while middle and top_scores[middle] <= threshold:
        middle //= 2
    origin = top_scores[middle] if len(top_scores) and threshold < top_scores[middle] < max_finite else 0.0
    count, total, squares = _sum_powers(non_mated, origin, threshold, max_finite)
    mated_count, mated_total, mated_squares = _sum_powers(mated, origin, threshold, max_finite)
    out[0], out[1] = _compute_moments(origin, count + mated_count, total + mated_total, squares + mated_squares)
    out[2], out[3] = _compute_moments(origin, count, total, squares)


@compile_kernel()
def _compute_identity_maxima(row: Array, identities: Array, best: Array) -> None:
    best[:] = -np.inf
    segment_size = np.uint64(len(row) // 8)
    for index in range(segment_size):  # interleaved, since adjacent columns share an identity (a data dependency)
        for segment in range(8):
            position = index + np.uint64(segment) * segment_size
            identity, value = identities[position], row[position]
            best[identity] = value if value > best[identity] else best[identity]
    for column in range(8 * (len(row) // 8), len(row)):
        best[identities[column]] = max(best[identities[column]], row[column])


@compile_kernel()
def _find_extra_identities(
    row: Array, top: Array, groups: ColumnGroups, best: Array, maxima: Array, buffer: Array
) -> tuple:
    """The best columns of candidate identities absent from `top`, and how many are needed for len(top) identities."""
    _compute_identity_maxima(row, groups.identities, best)
    missing_count = len(top)
    for column in top:
        missing_count -= best[groups.identities[column]] > -np.inf
        best[groups.identities[column]] = -np.inf
    candidates = _select_candidates(best, missing_count, maxima, buffer) if missing_count else buffer[:0]
    for position, identity in enumerate(candidates):
        slot = groups.offsets[identity]
        while row[groups.columns[slot]] != best[identity]:
            slot += np.uint64(1)
        candidates[position] = groups.columns[slot]
    return candidates, missing_count


@compile_kernel()
def _add_best_columns(
    row: Array, count: int, maxima: Array, buffer: Array, columns: Array, scores: Array, size: int
) -> None:
    """Merge the row's best `count` columns into a sorted list that has `size` entries, skipping duplicates."""
    best, best_scores = np.empty(count, np.int32), np.empty(count)
    new_count = 0
    zero: Any = np.int64(0)
    for column in best[: _insert_sorted(row, _select_candidates(row, count, maxima, buffer), best, best_scores, zero)]:
        best[new_count] = column
        new_count += 1
        for existing_column in columns[:size]:
            new_count -= existing_column == column
    _insert_sorted(row, best[:new_count], columns, scores, size)


@compile_kernel()
def _update_best_queries(row: Array, query: int, best: BestQueries) -> None:
    queries, scores = best
    for start in range(0, len(row), _CHUNK_SIZE):
        chunk, runner_up = row[start : start + _CHUNK_SIZE], scores[1, start : start + _CHUNK_SIZE]
        update_count = np.int32(0)
        for index in range(len(chunk)):
            update_count = np.int32(update_count + (chunk[index] > runner_up[index]))
        if update_count == 0:
            continue
        for index in range(len(chunk)):
            if chunk[index] > runner_up[index]:
                column = start + index
                rank = 0 if chunk[index] > scores[0, column] else 1
                scores[1, column], queries[1, column] = scores[0, column], queries[0, column]
                scores[rank, column], queries[rank, column] = chunk[index], query


@compile_kernel()
def rank_rows(
    block: Array,
    limits: Array,
    first_query: int,
    match_filter: MatchFilter,
    groups: ColumnGroups,
    results: RowResults,
    best: BestQueries,
) -> int:
    """Rank a (rows, columns) block into `results` and `best`. Returns the first query with a NaN, or -1.

    limits: the sign that makes higher better and the largest finite number, in the block's dtype.
    """
    row, maxima = np.empty(block.shape[1], block.dtype), np.empty(_STRIDE, block.dtype)
    identity_maxima, buffer = np.empty(len(groups.offsets) - 1, block.dtype), np.empty(len(row) + 1, np.int32)
    zero: Any = np.int64(0)  # a literal would compile `_insert_sorted` a second time
    for index in range(len(block)):
        query = first_query + index
        if not _load_row(block[index], limits, query, match_filter, row):
            return query
        top, top_scores = results.top_columns[query], results.top_scores[query]
        size = _insert_sorted(row, _select_candidates(row, len(top), maxima, buffer), top, top_scores, zero)
        start, stop = match_filter.offsets[query], match_filter.offsets[query + 1]
        mated_columns, mated_scores = match_filter.columns[start:stop], results.slot_scores[start:stop]
        is_excluded = match_filter.is_excluded[start:stop]
        _rank_matches(row, top[:size], mated_columns, is_excluded, results.slot_ranks[start:stop])
        _update_best_queries(row, query, best)
        threshold = results.mask_thresholds[query] = _find_mask_threshold(row, top_scores[0] if size else 0.0)
        extra_columns, extra_scores = results.extra_columns[query], results.extra_scores[query]
        needs_extra = len(extra_columns) > 0 and size == len(top)
        extra_size = zero
        if needs_extra:
            candidates, count = _find_extra_identities(row, top, groups, identity_maxima, maxima, buffer)
            extra_size = _insert_sorted(row, candidates, extra_columns[:count], extra_scores[:count], zero)

        # From here on, the row is that of a non-mated probe: its true matches are removed.
        for slot in range(len(mated_columns)):
            mated_scores[slot], row[mated_columns[slot]] = row[mated_columns[slot]], -np.inf
        _write_moments(row, mated_scores, top_scores[:size], threshold, limits[1], results.moments[query])
        results.pair_counts[query] = _count_at_least(row, -limits[1])
        missing_count: Any = np.int64(NON_MATED_TOP_K)
        for column in top[:size]:
            missing_count -= row[column] > -np.inf
            row[column] = -np.inf
        phase = int(query * _GOLDEN_RATIO % 1 * results.stride)
        for position in range((len(row) - phase - 1) // results.stride + 1):
            results.pair_sample[query, position] = row[phase + position * results.stride]
        if needs_extra and missing_count > 0:
            _add_best_columns(row, missing_count, maxima, buffer, extra_columns, extra_scores, extra_size)
    return -1


@compile_kernel()
def pool_rows(
    block: Array, limits: Array, first_query: int, match_filter: MatchFilter, identities: Array, identity_count: int
) -> tuple[Array, Array]:
    """Each identity's mean score and best column, both (rows, identity_count), over the non-excluded columns.

    identities: (columns,) the identity of each column. A row that contains NaN yields NaN.
    """
    means = np.zeros((len(block), identity_count))
    best_columns = np.full((len(block), identity_count), -1, np.int32)
    row, counts = np.empty(block.shape[1], block.dtype), np.empty(identity_count)
    for index in range(len(block)):
        if not _load_row(block[index], limits, first_query + index, match_filter, row):
            means[index] = np.nan
        counts[:] = 0
        for column in range(len(row)):
            identity = identities[column]
            if row[column] > -np.inf:
                means[index, identity] += row[column]
                counts[identity] += 1
                if counts[identity] == 1 or row[column] > row[best_columns[index, identity]]:
                    best_columns[index, identity] = column
        for identity in range(identity_count):
            means[index, identity] /= max(counts[identity], 1.0)
    return means, best_columns


@compile_kernel()
def rank_identities(
    block: Array, limits: Array, first_query: int, match_filter: MatchFilter, groups: ColumnGroups
) -> Array:
    """(rows,) the number of distinct identities up to and including the first true match, or 0 without one."""
    ranks, row = np.zeros(len(block), np.int32), np.empty(block.shape[1], block.dtype)
    for index in range(len(block)):
        query = first_query + index
        _load_row(block[index], limits, query, match_filter, row)
        best_match = -1
        for column in match_filter.columns[match_filter.offsets[query] : match_filter.offsets[query + 1]]:
            if row[column] > (row[best_match] if best_match >= 0 else -np.inf):
                best_match = column
        if best_match >= 0:
            is_seen = np.zeros(len(groups.offsets) - 1, np.bool_)
            for column in range(len(row)):
                if row[column] > row[best_match] or (row[column] == row[best_match] and column <= best_match):
                    is_seen[groups.identities[column]] = True
            ranks[index] = is_seen.sum()
    return ranks
