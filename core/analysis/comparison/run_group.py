"""The runs of one method on one benchmark: one per training seed, or a stack with one matrix per seed."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from core.analysis.metric import Metric
from core.arrays import Array
from core.metrics.intervals import Estimate
from core.metrics.seeds import estimate_seed_mean
from core.workspace.metadata import IMPORTED
from core.workspace.run import Run


def count_stacked_seeds(run: Run) -> int:
    """The number of matrices in an imported stack on the same queries and gallery, or 1 for any other run."""
    is_stack = run.metadata.algorithm == IMPORTED and len({split_key for split_key, _ in run.splits}) == 1
    return len(run.splits) if is_stack else 1


def get_stacked_seed_codes(run: Run) -> Array:
    """Each scored query's seed index within the run."""
    trials = run.outcomes["trial"]
    return np.unique(trials, return_inverse=True)[1] if count_stacked_seeds(run) > 1 else np.zeros(len(trials), int)


def get_distinct_splits(run: Run) -> frozenset[tuple[str, int]]:
    """The run's splits, without the repetitions of a stack."""
    return frozenset(list(run.splits)[:1] if count_stacked_seeds(run) > 1 else run.splits)


@dataclass(frozen=True)
class RunGroup:
    """Arrays have one row per seed and scored query, run after run."""

    runs: tuple[Run, ...]

    @cached_property
    def splits(self) -> frozenset[tuple[str, int]]:
        return frozenset().union(*map(get_distinct_splits, self.runs))

    @cached_property
    def seed_count(self) -> int:
        return sum(map(count_stacked_seeds, self.runs))

    @property
    def query_count(self) -> int:
        """That of the first seed."""
        return len(self.runs[0]) // count_stacked_seeds(self.runs[0])

    @property
    def is_transductive(self) -> bool:
        return any(run.metadata.is_transductive for run in self.runs)

    @property
    def seed_codes(self) -> Array:
        offsets = np.cumsum([0, *map(count_stacked_seeds, self.runs)])
        return np.concatenate([get_stacked_seed_codes(run) + offsets[index] for index, run in enumerate(self.runs)])

    @property
    def person_codes(self) -> Array:
        return np.concatenate([run.dataset.labels.person_codes[run.outcomes["query"]] for run in self.runs])

    def get_query_keys(self, splits: list[tuple[str, int]]) -> Array:
        """Keys that are equal for the same query in the same split, and negative outside `splits`."""
        keys = []
        for run in self.runs:
            trials, is_stack = run.outcomes["trial"], count_stacked_seeds(run) > 1
            split_indices = np.full(max(run.splits.values()) + 1, -1)
            for (split_key, repetition), number in run.splits.items():
                split = split_key, 0 if is_stack else repetition
                split_indices[number] = splits.index(split) if split in splits else -1
            keys.append(split_indices[trials] * len(run.dataset.labels) + run.outcomes["query"])
        return np.concatenate(keys)

    def get_query_values(self, metric: Metric) -> Array:
        return np.concatenate([metric.get_query_values(run) for run in self.runs])

    def get_value(self, metric: Metric) -> float:
        """The mean over seeds, from the catalog."""
        if len(self.runs) == 1:
            return metric.get_value(self.runs[0])
        return fmean(map(metric.get_value, self.runs), list(map(count_stacked_seeds, self.runs)))

    def get_seed_values(self, metric: Metric) -> Array:
        if self.seed_count == len(self.runs):
            return np.array([metric.get_value(run) for run in self.runs])
        return np.bincount(self.seed_codes, self.get_query_values(metric)) / np.bincount(self.seed_codes)

    def get_standard_deviation(self, metric: Metric) -> float | None:
        """The sample standard deviation between seeds, or None for one seed."""
        return float(self.get_seed_values(metric).std(ddof=1)) if self.seed_count > 1 else None

    def get_estimate(self, metric: Metric) -> Estimate:
        if self.seed_count == 1:
            return metric.get_estimate(self.runs[0])
        return estimate_seed_mean(self.get_query_values(metric), self.person_codes, self.get_seed_values(metric))
