"""Pair and test the queries that two runs, or two groups of runs, share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import numpy as np

from core.analysis.comparison.run_group import RunGroup, get_distinct_splits
from core.analysis.metric import Metric
from core.arrays import Array
from core.metrics.seeds import SeedSample, build_seed_test
from core.metrics.significance import PairedComparison, compare_paired
from core.workspace.run import Run


@dataclass(frozen=True, eq=False)
class Pairing:
    """Aligned row indices of two runs: each pair is the same query in the same split."""

    first_rows: Array
    second_rows: Array


@lru_cache(maxsize=256)
def pair_queries(first: Run, second: Run) -> Pairing:
    splits = [split for split in first.splits if split in second.splits and first.dataset.key == second.dataset.key]
    keys = []
    for run in (first, second):
        trials, queries = run.outcomes["trial"], run.outcomes["query"]
        split_indices = np.full(trials.max() + 1, -1)
        split_indices[[run.splits[split] for split in splits]] = np.arange(len(splits))
        keys.append(split_indices[trials] * len(run.dataset.labels) + queries)  # negative outside the shared splits
    common_keys, first_rows, second_rows = np.intersect1d(*keys, return_indices=True)
    return Pairing(first_rows[common_keys >= 0], second_rows[common_keys >= 0])


def compare_runs(first: Run, second: Run, metric: Metric) -> PairedComparison | None:
    return compare_groups(RunGroup((first,)), RunGroup((second,)), metric)


@lru_cache(maxsize=512)
def compare_groups(first: RunGroup, second: RunGroup, metric: Metric) -> PairedComparison | None:
    """Test the shared queries, averaged over each group's seeds. Return None if there are none."""
    if first.runs[0].dataset.key != second.runs[0].dataset.key:
        return None
    groups, splits = (first, second), sorted(first.splits & second.splits)
    keys = [group.get_query_keys(splits) for group in groups]
    common_keys = np.intersect1d(keys[0], keys[1])
    if not len(common_keys := common_keys[common_keys >= 0]):
        return None
    means, samples = [], []
    for group, group_keys in zip(groups, keys, strict=True):
        mask = np.isin(group_keys, common_keys)
        rows, values = np.searchsorted(common_keys, group_keys[mask]), group.get_query_values(metric)[mask]
        means.append(np.bincount(rows, values) / np.bincount(rows))
        if first.seed_count + second.seed_count > 2:
            samples.append(SeedSample.from_queries(values, group.person_codes[mask], group.seed_codes[mask]))
    labels = first.runs[0].dataset.labels
    person_codes = labels.person_codes[common_keys % len(labels)]
    return compare_paired(means[0], means[1], person_codes, build_seed_test(*samples) if samples else None)


@lru_cache(maxsize=256)
def compute_top1_agreement(first: Run, second: Run) -> float:
    """The fraction of the shared queries that have the same top-1 image in both runs."""
    pairing = pair_queries(first, second)
    return float(
        np.mean(first.read_top1_images()[pairing.first_rows] == second.read_top1_images()[pairing.second_rows])
    )


class GateVerdict(StrEnum):
    PASSED = "passed"
    INCONCLUSIVE = "inconclusive"
    FAILED = "failed"


def evaluate_gate(comparison: PairedComparison, max_loss_points: float) -> GateVerdict:
    """Fail on a significant loss above `max_loss_points`, and pass only if the interval excludes such a loss."""

    def exceeds_limit(difference: float) -> bool:
        return -100 * difference > max_loss_points and not math.isclose(-100 * difference, max_loss_points)

    if comparison.is_significant and exceeds_limit(comparison.difference.value):
        return GateVerdict.FAILED
    return GateVerdict.INCONCLUSIVE if exceeds_limit(comparison.difference.lower) else GateVerdict.PASSED


def have_same_splits(runs: Sequence[Run]) -> bool:
    return len(set(map(get_distinct_splits, runs))) <= 1
