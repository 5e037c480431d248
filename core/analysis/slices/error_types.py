"""Classify top-1 errors, and find the identities that a run confuses."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import numpy as np

from core.analysis.grouping import Grouping
from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.datasets.sequences.reassociation import get_gallery_keys
from core.metrics.intervals import estimate_mean
from core.ranking.identities import get_identity_codes
from core.workspace.run import Run

_MIN_CAMERA_BIAS = 1.25  # the lower bound of the same-camera error fraction, as a multiple of chance


class ErrorType(StrEnum):
    """The type of an incorrect top-1 candidate; the first applicable one counts. A distractor has no query."""

    SAME_CAMERA = "own camera"
    DISTRACTOR = "distractor"
    OTHER_IDENTITY = "another person"


@dataclass(frozen=True, eq=False)
class ErrorTypeSummary:
    """`fraction` and `chance_fraction` are relative to all top-1 errors."""

    error_type: ErrorType
    rows: Array
    fraction: float
    chance_fraction: float


@dataclass(frozen=True, eq=False)
class ConfusedPair:
    """Two identities confused in either direction. `query_count` counts the distinct query images in `rows`."""

    person_ids: tuple[str, str]
    query_count: int
    rows: Array


@lru_cache(maxsize=64)
def classify_top1(run: Run) -> Grouping:
    """Group the queries by the `ErrorType` value of their top-1 candidate, or "right"."""
    dataset, top1 = run.labels, run.query_results.candidates[:, 0]
    is_distractor = np.zeros(len(run), bool)
    for result in run.results:
        rows = run.trial_numbers == result.trial.number
        is_distractor[rows] = _mask_distractors(dataset, result.trial, top1[rows])
    cameras = _get_distinct_cameras(run)
    is_same_camera = (cameras[top1] == cameras[run.queries]) & (cameras[run.queries] >= 0)
    codes = np.select([run.first_ranks == 1, is_same_camera, is_distractor], [3, 0, 1], 2)
    return Grouping((*map(str, ErrorType), "right"), codes)


def summarize_error_types(run: Run) -> list[ErrorTypeSummary]:
    """Summarize each error type that the gallery makes possible."""
    rows, error_count = classify_top1(run).rows_by_value, int((run.first_ranks > 1).sum())
    return [
        ErrorTypeSummary(error_type, rows[error_type], len(rows[error_type]) / error_count, float(chance_fraction))
        for error_type, chance_fraction in zip(ErrorType, compute_chance_fractions(run), strict=True)
        if chance_fraction > 0
    ]


def has_camera_bias(run: Run) -> bool:
    """Return whether top-1 errors come from the query's camera significantly more often than by chance."""
    failed = run.first_ranks > 1
    return any(
        estimate_mean(classify_top1(run).get_mask(summary.error_type)[failed], run.person_codes[failed]).lower
        > _MIN_CAMERA_BIAS * summary.chance_fraction
        for summary in summarize_error_types(run)
        if summary.error_type is ErrorType.SAME_CAMERA
    )


@lru_cache(maxsize=64)
def compute_chance_fractions(run: Run) -> Array:
    """Return each error type's expected fraction if failed queries drew a uniformly random non-matching image."""
    dataset, expected_counts = run.labels, np.zeros(len(ErrorType))
    person_codes, cameras = dataset.person_codes.astype(np.int64), _get_distinct_cameras(run)
    person_cameras = person_codes * (cameras.max() + 2) + cameras + 1
    for trial, queries, gallery in _iter_failed_queries(run):
        distractors = gallery[_mask_distractors(dataset, trial, gallery)]
        has_camera = cameras[queries] >= 0
        non_match_counts = len(gallery) - _count_equal(person_codes, queries, gallery)
        same_camera_counts = has_camera * (
            _count_equal(cameras, queries, gallery) - _count_equal(person_cameras, queries, gallery)
        )
        distractor_counts = len(distractors) - has_camera * _count_equal(cameras, queries, distractors)
        counts = [same_camera_counts, distractor_counts, non_match_counts - same_camera_counts - distractor_counts]
        expected_counts += (np.array(counts) / non_match_counts).sum(axis=1)
    return expected_counts / max(expected_counts.sum(), 1)


def _iter_failed_queries(run: Run) -> Iterator[tuple[Trial, Array, Array]]:
    """Yield (trial, failed queries, their gallery). A rule may exclude gallery cameras per query camera."""
    from core.ranking.match_filter import get_excluded_cameras  # imports numba

    person_codes, cameras = run.labels.person_codes, run.labels.camera_codes
    for trial in (result.trial for result in run.results):
        queries = run.queries[(run.trial_numbers == trial.number) & (run.first_ranks > 1)]
        gallery, exclusions = trial.gallery[person_codes[trial.gallery] >= 0], get_excluded_cameras(run.labels, trial)
        if keys := get_gallery_keys(run.labels, trial):
            query_keys, gallery_keys = keys[0][queries], keys[1][gallery]
            for key in np.unique(query_keys):
                yield trial, queries[query_keys == key], gallery[gallery_keys == key]
            continue
        yield trial, queries[~np.isin(cameras[queries], list(exclusions))], gallery
        for camera, excluded_cameras in exclusions.items():
            yield trial, queries[cameras[queries] == camera], gallery[~np.isin(cameras[gallery], excluded_cameras)]


@lru_cache(maxsize=64)
def find_confused_pairs(run: Run, limit: int) -> list[ConfusedPair]:
    """Return up to `limit` pairs that at least two distinct query images confuse, by descending count."""
    dataset, top1 = run.labels, run.query_results.candidates[:, 0]
    top1_codes = dataset.person_codes[top1]
    is_identified = get_identity_codes(dataset, run.queries)[top1] == top1_codes
    rows = np.flatnonzero((top1_codes != run.person_codes) & is_identified)
    low_codes, high_codes = np.sort([run.person_codes[rows], top1_codes[rows]], axis=0).astype(np.int64)
    row_keys = low_codes * len(dataset) + high_codes
    distinct_errors = np.unique(np.column_stack([row_keys, run.queries[rows]]), axis=0)  # queries recur across trials
    keys, counts = np.unique(distinct_errors[:, 0], return_counts=True)
    pairs = []
    for index in np.argsort(-counts, kind="stable")[: min(limit, (counts > 1).sum())]:
        pair_rows = rows[row_keys == keys[index]]
        person_ids = dataset.person_ids[run.queries[pair_rows[0]]], dataset.person_ids[top1[pair_rows[0]]]
        pairs.append(ConfusedPair(person_ids, int(counts[index]), pair_rows))
    return pairs


def _get_distinct_cameras(run: Run) -> Array:
    """Return the camera codes, or -1 for all images if every candidate is from its query's camera."""
    rule, cameras = run.results[0].trial.rule, run.labels.camera_codes
    return np.full_like(cameras, -1) if rule.frame_gap or rule.within_camera else cameras


def _mask_distractors(dataset: Dataset, trial: Trial, images: Array) -> Array:
    return ~np.isin(dataset.person_codes[images], dataset.person_codes[trial.queries])


def _count_equal(codes: Array, queries: Array, gallery: Array) -> Array:
    """For each query, count the gallery images with the same code."""
    sorted_codes = np.sort(codes[gallery])
    return np.searchsorted(sorted_codes, codes[queries], "right") - np.searchsorted(sorted_codes, codes[queries])
