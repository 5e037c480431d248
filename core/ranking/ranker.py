"""Reduce scores to a `Ranking` in blocks of rows, so that the full matrix is never in memory."""

import math
import threading

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.errors import Option, UserError
from core.parallel import limit_blas_threads, map_in_threads, split_range
from core.progress import SILENT, Progress
from core.ranking.frame_windows import build_window_filter, find_windows, gather_scores, iter_window_groups
from core.ranking.identities import get_identity_codes, renumber_by_appearance
from core.ranking.kernels import BestQueries, ColumnGroups, RowResults, pool_rows, rank_identities, rank_rows
from core.ranking.match_filter import build_match_filter, pool_match_filter
from core.ranking.pair_thresholds import compute_pair_thresholds, get_sample_stride, mask_true_matches
from core.ranking.results import NON_MATED_TOP_K, TOP_K, Matches, Ranking, Remainder
from core.ranking.scores import Scores

_SCORES_PER_BLOCK = 1 << 25
_METRIC_UNITS = {"cosine": "cosine", "dot": "score", "euclidean": "squared distance"}


def rank_trial(dataset: Dataset, trial: Trial, scores: Scores, progress: Progress = SILENT) -> Ranking:
    """Rank the trial's gallery for each of its queries. Ties rank in gallery order."""
    ranker = (_WindowRanker if trial.rule.frame_gap else _Ranker)(dataset, trial, scores)
    if ranker.match_filter.is_excluded.all():
        outfit = {"other": ", in another outfit", "same": ", in the same outfit", "": ""}[trial.rule.outfit]
        raise UserError(
            f"No query of {dataset.name} (trial {trial.number}) has a true match: a gallery image of the same "
            f"identity from another camera{outfit}, other than a duplicate of the query.",
            "Check the person and camera labels, and the protocol.",
        )
    return ranker.rank_queries(progress)


def rank_unlabeled_trial(dataset: Dataset, trial: Trial, scores: Scores) -> Ranking:
    """Like `rank_trial`, for queries of unknown identity, which have no true match."""
    return _Ranker(dataset, trial, scores).rank_queries(SILENT)


class _Ranker:
    """Owns the output arrays that the threads fill. A column is a gallery image or, when pooling, an identity."""

    def __init__(self, dataset: Dataset, trial: Trial, scores: Scores) -> None:
        self.dataset, self.trial, self.scores = dataset, trial, scores
        self.image_columns = np.arange(len(trial.gallery))
        column_codes = self._define_columns()
        self.column_count, self.groups = len(column_codes), _group_columns(column_codes)
        self.match_positions = self.match_filter.columns.copy()
        self.results = self._allocate_results(np.dtype(float) if trial.rule.pool_identities else scores.dtype)
        self.identity_ranks = np.zeros(len(trial.queries), np.int32) if trial.rule.rank_identities else None
        self.best_by_thread: dict[int, BestQueries] = {}

    def _define_columns(self) -> Array:
        """Set the match filters, and return each column's identity code."""
        dataset, trial = self.dataset, self.trial
        self.match_filter = self.image_filter = build_match_filter(dataset, trial)
        if not trial.rule.pool_identities:
            return get_identity_codes(dataset, trial.queries)[trial.gallery]
        self.image_columns = renumber_by_appearance(dataset.person_codes[trial.gallery])
        self.match_filter = pool_match_filter(self.image_filter, self.image_columns)
        return np.arange(self.image_columns.max() + 1)

    def rank_queries(self, progress: Progress) -> Ranking:
        query_count = len(self.trial.queries)
        # The matrix product is inefficient below 128 rows, and no faster above 256. Equal blocks balance the threads.
        block_count = math.ceil(query_count / np.clip(_SCORES_PER_BLOCK // len(self.trial.gallery), 128, 256))
        blocks = split_range(query_count, math.ceil(query_count / block_count))
        self.scores.compute_block(slice(0, 0))  # fills the gallery caches before the threads start
        with progress.track_task("Ranking", len(blocks)) as advance, limit_blas_threads():

            def process_block(rows: slice) -> None:
                self._rank_block(rows)
                advance()

            map_in_threads(process_block, blocks)
        return self._build_ranking(_merge_best_queries(list(self.best_by_thread.values())))

    def _allocate_results(self, dtype: np.dtype) -> RowResults:
        query_count, slot_count = len(self.trial.queries), len(self.match_filter.columns)
        extra_count = TOP_K + NON_MATED_TOP_K if self.column_count > max(TOP_K, len(self.groups.offsets) - 1) else 0
        stride = get_sample_stride(query_count, self.column_count)
        return RowResults(
            top_columns=np.full((query_count, TOP_K), -1, np.int32),
            top_scores=np.full((query_count, TOP_K), np.nan),
            moments=np.empty((query_count, 4)),
            slot_ranks=np.zeros(slot_count, np.int32),
            slot_scores=np.empty(slot_count, dtype),
            mask_thresholds=np.empty(query_count),
            extra_columns=np.full((query_count, extra_count), -1, np.int32),
            extra_scores=np.full((query_count, extra_count), np.nan),
            pair_counts=np.zeros(query_count, np.int64),
            pair_sample=np.full((query_count, -(-self.column_count // stride)), -np.inf, dtype),
            stride=stride,
        )

    def _rank_block(self, rows: slice) -> None:
        block = self.scores.compute_block(rows)
        limits = _make_limits(block, 1 if self.scores.higher_is_better else -1)
        if self.trial.rule.pool_identities:
            block, best_images = pool_rows(
                block, limits, rows.start, self.image_filter, self.image_columns, self.column_count
            )
            limits = _make_limits(block, 1)
        if (best := self.best_by_thread.get(threading.get_ident())) is None:
            shape = (2, self.column_count)
            best = BestQueries(np.full(shape, -1, np.int32), np.full(shape, -np.inf, block.dtype))
            self.best_by_thread[threading.get_ident()] = best
        block = block.view()
        block.flags.writeable = False  # like a memory map, so that both use one compiled specialization
        if (nan_row := rank_rows(block, limits, rows.start, self.match_filter, self.groups, self.results, best)) >= 0:
            name = self.dataset.names[self.trial.queries[nan_row]]
            raise UserError(f"The scores of {name} contain NaN.", "Recompute them without NaN values.")
        if self.identity_ranks is not None:
            self.identity_ranks[rows] = rank_identities(block, limits, rows.start, self.match_filter, self.groups)
        if self.trial.rule.pool_identities:
            self._replace_identities_with_images(rows, best_images)

    def _replace_identities_with_images(self, rows: slice, best_images: Array) -> None:
        top_columns = self.results.top_columns[rows]
        top_columns[:] = np.where(top_columns >= 0, np.take_along_axis(best_images, top_columns, axis=1), -1)
        offsets = self.match_filter.offsets[rows.start : rows.stop + 1]
        slots = slice(offsets[0], offsets[-1])
        self.match_positions[slots] = best_images[np.flatnonzero(np.diff(offsets)), self.match_filter.columns[slots]]

    def _build_ranking(self, best: BestQueries) -> Ranking:
        # The appended element maps the padding index -1 to -1.
        gallery = np.append(self.trial.gallery, -1).astype(np.int32)
        queries = np.append(self.trial.queries, -1).astype(np.int32)
        results = self.results
        slots = np.flatnonzero(~self.match_filter.is_excluded)
        query_rows = np.repeat(np.arange(len(self.trial.queries)), np.diff(self.match_filter.offsets))[slots]
        slots = slots[np.argsort(query_rows << 32 | results.slot_ranks[slots])]
        offsets = np.searchsorted(query_rows, np.arange(len(self.trial.queries) + 1))
        matches = Matches(offsets, gallery[self.match_positions[slots]], results.slot_ranks[slots], self.identity_ranks)
        return Ranking(
            candidates=gallery[results.top_columns],
            scores=results.top_scores,
            row_mean=results.moments[:, 0],
            row_std=results.moments[:, 1],
            matches=matches,
            best_queries=queries[best.queries.T[self.image_columns]],
            best_query_scores=np.where(best.queries >= 0, best.scores, np.nan).T[self.image_columns].astype(float),
            remainder=self._build_remainder(gallery, matches, slots),
        )

    def _build_remainder(self, gallery: Array, matches: Matches, slots: Array) -> Remainder:
        results, pair_count = self.results, self.results.pair_counts.sum()
        width = int((results.extra_columns >= 0).any(axis=0).sum())
        non_mated_scores = mask_true_matches(results.top_scores, matches).astype(results.pair_sample.dtype)
        default_unit = "score" if self.scores.higher_is_better else "distance"
        return Remainder(
            candidates=gallery[results.extra_columns[:, :width]],
            scores=results.extra_scores[:, :width],
            mask_thresholds=results.mask_thresholds,
            non_mated_mean=results.moments[:, 2],
            non_mated_std=results.moments[:, 3],
            match_scores=results.slot_scores[slots].astype(float),
            pair_thresholds=compute_pair_thresholds(non_mated_scores, results.pair_sample, results.stride, pair_count),
            pairs_sampled=results.stride > 1 and self.column_count > TOP_K,
            unit=_METRIC_UNITS.get(getattr(self.scores, "metric", ""), default_unit),
        )


class _WindowRanker(_Ranker):
    """For `Rule.frame_gap`: a column is a position in the query's own window of the gallery."""

    def _define_columns(self) -> Array:
        if self.trial.rule.pool_identities:
            raise UserError("Re-association ranks one box per track.", t"Omit {Option('pool_people')}.")
        self.windows = find_windows(self.dataset, self.trial)
        self.match_filter = build_window_filter(self.dataset, self.trial, self.windows)
        self.scores = gather_scores(self.scores, self.windows)
        return np.arange(self.windows.shape[1])

    def _build_ranking(self, best: BestQueries) -> Ranking:
        """Convert window columns to gallery positions. `best` is per window column, so it is recomputed."""
        top_columns = self.results.top_columns
        top_columns[:] = np.where(top_columns >= 0, np.take_along_axis(self.windows, top_columns, axis=1), -1)
        slot_rows = np.repeat(np.arange(len(self.windows)), np.diff(self.match_filter.offsets))
        self.match_positions = self.windows[slot_rows, self.match_filter.columns]
        scores = np.nan_to_num(self.scores.compute_block(slice(None))) * (1 if self.scores.higher_is_better else -1)
        shape = (2, len(self.trial.gallery))
        best = BestQueries(np.full(shape, -1, np.int32), np.full(shape, -np.inf, scores.dtype))
        for rows, window in iter_window_groups(self.windows):
            best_rows = rows[np.argsort(-scores[rows, : len(window)], axis=0, kind="stable")[:2]]
            best.queries[: len(best_rows), window] = best_rows
            best.scores[: len(best_rows), window] = scores[best_rows, np.arange(len(window))]
        return super()._build_ranking(best)


def _group_columns(codes: Array) -> ColumnGroups:
    _, identities, counts = np.unique(codes, return_inverse=True, return_counts=True)
    columns = np.argsort(identities, kind="stable").astype(np.uint32)
    return ColumnGroups(identities.astype(np.uint32), np.append(0, counts.cumsum()).astype(np.uint64), columns)


def _make_limits(block: Array, sign: int) -> Array:
    return np.array([sign, np.finfo(block.dtype).max], block.dtype)


def _merge_best_queries(per_thread: list[BestQueries]) -> BestQueries:
    """Keep each column's two best queries across threads. The earlier query wins a tie."""
    queries, scores = map(np.concatenate, zip(*per_thread, strict=True))
    order = np.lexsort((queries, -scores), axis=0)[:2]
    return BestQueries(np.take_along_axis(queries, order, 0), np.take_along_axis(scores, order, 0))
