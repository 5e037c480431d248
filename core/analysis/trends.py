"""A metric as a function of a setting or a numeric tag: series of runs, and significant regressions in them."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from core.analysis.comparison.pairing import compare_runs
from core.analysis.metric import MAP, Metric
from core.metrics.significance import ALPHA, PairedComparison
from core.workspace.run import Run

_TRAINING_PROGRESS = re.compile(r"epoch|step|iter|checkpoint|ckpt", re.IGNORECASE)
SEED_NAME = re.compile(r"(?<![a-z])seed", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?")


class Hyperparameter(NamedTuple):
    """A setting or a tag."""

    name: str
    is_tag: bool


_RUN_NAME = Hyperparameter("", is_tag=True)
type _Configurations = dict[Run, dict[Hyperparameter, Any]]


@dataclass(frozen=True, eq=False)
class Series:
    """Runs on the same splits that differ in `hyperparameter`, sorted by its `values`. `label` may be empty."""

    hyperparameter: Hyperparameter
    label: str
    runs: list[Run]
    values: list[Any]

    @property
    def is_numeric(self) -> bool:
        return not isinstance(self.values[0], str)

    def get_value(self, run: Run) -> Any:
        return self.values[self.runs.index(run)]


@dataclass(frozen=True)
class Regression:
    series: Series
    metric: Metric
    peak: Run
    trough: Run
    comparison: PairedComparison

    @property
    def runs(self) -> list[Run]:
        """From `peak` to `trough`, inclusive."""
        return self.series.runs[self.series.runs.index(self.peak) : self.series.runs.index(self.trough) + 1]


def format_hyperparameter_value(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.12g}"


def find_trends(runs: Sequence[Run], tags_only: bool = False) -> dict[Hyperparameter, list[Series]]:
    """Return the series in one dataset's runs, per hyperparameter. Training progress (epoch, step) sorts first."""
    values = defaultdict(set)
    for run in runs:
        for key, value in get_hyperparameters(run).items():
            # A fusion's `parts` setting identifies the matcher, so it is not a sweep.
            if isinstance(value, float) if key.is_tag else not tags_only and key.name != "parts":
                values[key].add(value)
    varying_keys = [key for key in values if len(values[key]) > 1 and not (key.is_tag and SEED_NAME.search(key.name))]
    varying_keys.sort(key=lambda key: (not _TRAINING_PROGRESS.search(key.name), -len(values[key])))
    return {key: series_list for key in varying_keys if (series_list := _build_series(tuple(runs), key))}


@lru_cache(maxsize=20_000)
def get_hyperparameters(run: Run) -> dict[Hyperparameter, Any]:
    metadata = run.metadata
    steps = {f"{step}.{name}": value for step, settings in metadata.steps.items() for name, value in settings.items()}
    settings = {Hyperparameter(name, False): value for name, value in (metadata.parameters | steps).items()}
    tags = {Hyperparameter(name, True): value for name, value in metadata.tags.items()}
    return {key: _normalize_value(value) for key, value in (settings | tags).items()}


def _normalize_value(value: Any) -> float | str:
    """Convert finite numbers to float, including numeric strings such as "1e-3", and everything else to str."""
    if value is None:
        return "auto"
    try:
        return float(value) if not isinstance(value, bool) and math.isfinite(float(value)) else str(value)
    except TypeError, ValueError:
        return str(value)


@lru_cache(maxsize=256)
def _build_series(runs: tuple[Run, ...], key: Hyperparameter) -> list[Series]:
    values = {run: get_hyperparameters(run)[key] for run in runs if key in get_hyperparameters(run)}
    if key.is_tag:
        values = {run: value for run, value in values.items() if isinstance(value, float)}
    elif any(isinstance(value, str) for value in values.values()):
        values = {run: format_hyperparameter_value(value) for run, value in values.items()}
    configurations = {
        run: get_hyperparameters(run) | {key: None, _RUN_NAME: strip_value(run.name, values[run])} for run in values
    }
    families = defaultdict(list)
    for run in sorted(values, key=values.__getitem__):
        # Along a tag, settings may differ (a checkpoint's file). Along a setting, all remaining settings must match.
        settings = () if key.is_tag else [item for item in configurations[run].items() if not item[0].is_tag]
        scorer = run.metadata.algorithm, None if key.is_tag else run.metadata.scorer_metadata.get("model_hash")
        families[scorer, tuple(run.metadata.steps), frozenset(run.splits), frozenset(settings)].append(run)
    groups = [group for family in families.values() for group in _split_overlapping(family, values, configurations)]
    groups = [group for group in groups if values[group[0]] != values[group[-1]]]
    return [
        Series(key, label, group, [values[run] for run in group])
        for group, label in zip(groups, _build_labels(groups, configurations), strict=True)
    ]


def strip_value(name: str, value: Any) -> str:
    """Remove the last occurrence of the number `value`: "resnet50 epoch 10" becomes "resnet50 epoch"."""
    for match in reversed(list(_NUMBER.finditer(name))):
        if float(match[0]) == value:
            return (name[: match.start()] + name[match.end() :]).strip(" -_=")
    return name


def _split_overlapping(runs: list[Run], values: dict[Run, Any], configurations: _Configurations) -> list[list[Run]]:
    """Recursively split sorted `runs` by a hyperparameter whose groups cover overlapping ranges of `values`.

    Two trainings overlap in their epochs. A loss or a commit gives consecutive ranges, and does not split.
    """
    has_repeats = len({values[run] for run in runs}) < len(runs)
    partitions = []
    for key in dict.fromkeys(key for run in runs for key in configurations[run]):
        groups: dict[Hashable, list[Run]] = defaultdict(list)
        for run in runs:
            groups[configurations[run].get(key)].append(run)
        is_categorical = not key.is_tag or any(isinstance(value, str) for value in groups)
        if 1 < len(groups) < len(runs) and (has_repeats or is_categorical):
            ranges = sorted((values[group[0]], values[group[-1]]) for group in groups.values())
            if any(later[0] <= earlier[1] for earlier, later in pairwise(ranges)):
                partitions.append(list(groups.values()))
    if not partitions:
        return [runs]
    return [split for group in min(partitions, key=len) for split in _split_overlapping(group, values, configurations)]


def _build_labels(groups: list[list[Run]], configurations: _Configurations) -> list[str]:
    """Label each group with the terms that are constant in it and not common to all groups of its algorithm."""
    descriptions, common_terms = [], dict[str, set[str]]()
    for first, *rest in groups:
        constants = {
            key: value
            for key, value in configurations[first].items()
            if value is not None and all(configurations[run].get(key) == value for run in rest)
        }
        name, algorithm, split_count = constants.pop(_RUN_NAME, None), first.metadata.algorithm, len(first.splits)
        terms = [
            *first.metadata.steps,
            *(f"{key.name}={format_hyperparameter_value(value)}" for key, value in constants.items()),
            f"{first.metadata.protocol_name} protocol",
            f"{split_count} splits" if split_count > 1 else "1 split",
        ]
        descriptions.append((name, algorithm, terms))
        common_terms.setdefault(algorithm, set(terms)).intersection_update(terms)
    labels: list[str] = []
    for name, algorithm, terms in descriptions:
        distinct_terms = [term for term in terms if term not in common_terms[algorithm]]
        label = ", ".join([algorithm, *distinct_terms] if len(common_terms) > 1 else distinct_terms)
        if not label and len(groups) > 1:
            label = name or algorithm
        labels.append(f"{label}, line {len(labels) + 1}" if label in labels else label)
    return labels


def find_regressions(series_list: Iterable[Series], metric: Metric) -> list[Regression]:
    """Return the drops, largest first, that stay significant after Bonferroni correction for all pairs of runs."""
    series_list = [series for series in series_list if series.is_numeric]
    pair_count = sum(math.comb(len(series.runs), 2) for series in series_list)
    drops = [drop for series in series_list for drop in _find_drops(series, metric, ALPHA / pair_count)]
    return sorted(drops, key=lambda drop: drop.comparison.second_mean - drop.comparison.first_mean)


def _find_drops(series: Series, metric: Metric, alpha: float) -> list[Regression]:
    """Test the largest drop and, if it is significant, search before and after it.

    A significant recovery between the drop's peak and trough divides it in two.
    """
    scores, regressions = list(map(metric.get_value, series.runs)), list[Regression]()

    def test_largest_change(start: int, stop: int, sign: int) -> tuple[int, int, PairedComparison] | None:
        """Return the indices and the test of the largest drop (`sign` 1) or rise (-1), if it is significant."""
        changes, extreme = [], start
        for index in range(start, stop):
            if sign * scores[index] >= sign * scores[extreme]:
                extreme = index
            elif series.values[extreme] < series.values[index]:
                changes.append((sign * (scores[extreme] - scores[index]), extreme, index))
        if not changes:
            return None
        _, first, last = max(changes, key=lambda change: change[0])
        comparison = compare_runs(series.runs[first], series.runs[last], metric)
        return (first, last, comparison) if comparison and comparison.p_value < alpha else None

    ranges = deque([(0, len(scores))])
    while ranges:
        start, stop = ranges.popleft()
        if drop := test_largest_change(start, stop, 1):
            peak, trough, comparison = drop
            if recovery := test_largest_change(peak, trough, -1):
                ranges += [(start, recovery[1]), (recovery[1], stop)]
            else:
                regressions.append(Regression(series, metric, series.runs[peak], series.runs[trough], comparison))
                ranges += [(start, peak), (trough + 1, stop)]
    return regressions


def find_training_regressions(runs: Sequence[Run]) -> list[Regression]:
    """Return regressions in rank-1 or mAP along the training progress tags or, if none exists, any numeric tag.

    A drop that shows in both metrics, or along two tags, is returned once.
    """
    trends, regressions = find_trends(runs, tags_only=True), list[Regression]()
    progress_keys = [key for key in trends if _TRAINING_PROGRESS.search(key.name)]
    for key in progress_keys or trends:
        for regression in (item for metric in (Metric(1), MAP) for item in find_regressions(trends[key], metric)):
            if all(len(set(regression.runs) & set(other.runs)) < 2 for other in regressions):
                regressions.append(regression)
        if regressions and not progress_keys:
            break
    return regressions
