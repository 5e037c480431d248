"""Accuracy against each corruption's level, its limits, and whether it explains a weak slice."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache

import numpy as np

from core.ambiguity.measures import Descriptor
from core.analysis.slices.columns import QUALITY_COLUMNS
from core.analysis.slices.discovery import MIN_SLICE_IDENTITIES, Slice
from core.arrays import Array
from core.features.corruptions import CORRUPTIONS, Corruption
from core.metrics.cmc import count_identities
from core.metrics.intervals import Estimate, estimate_mean
from core.metrics.significance import run_paired_test
from core.workspace.robustness_table import read_robustness_table
from core.workspace.run import Run

RETAINED_FRACTION = 0.9
"""A limit is the level at which rank-1 falls to this fraction of the clean rank-1."""
_EXPLAINED_FRACTION = 0.5  # of a slice's deficit, which the corruption must reproduce to support it as the cause


@dataclass(frozen=True)
class LevelResult:
    """`level` is None for the clean queries. `loss` is the clean rank-1 minus `rank1`, from the paired test."""

    level: float | None
    rank1: Estimate
    map: float
    loss: Estimate


@dataclass(frozen=True)
class Limit:
    """`level` is interpolated. If `is_upper_bound`, accuracy is lost at the mildest level, which `level` then is.

    smaller_fraction: for height, the fraction of the run's queries below `level`.
    """

    level: float
    is_upper_bound: bool
    is_significant: bool
    smaller_fraction: float | None


@dataclass(frozen=True, eq=False)
class RobustnessCurve:
    """The matrices are (1 + levels, queries): row 0 is clean, and the others follow `levels`, from mild to severe.

    queries: image indices. qualities: the corruption's quality metric, or NaN if it has none.
    """

    run: Run
    corruption: Corruption
    seed: int
    levels: list[float]
    queries: Array
    is_correct: Array
    average_precisions: Array
    qualities: Array

    @cached_property
    def person_codes(self) -> Array:
        return self.run.dataset.labels.person_codes[self.queries]

    @cached_property
    def results(self) -> list[LevelResult]:
        """The clean result, followed by one per level."""
        return [
            LevelResult(
                level,
                estimate_mean(is_correct, self.person_codes),
                float(precisions.mean()),
                run_paired_test(self.is_correct[0] - is_correct, self.person_codes)[0],
            )
            for level, is_correct, precisions in zip(
                [None, *self.levels], self.is_correct, self.average_precisions, strict=True
            )
        ]

    @property
    def has_enough_data(self) -> bool:
        """Whether enough identities are matched when clean for a relative loss to be meaningful."""
        return count_identities(self.person_codes[self.is_correct[0] > 0]) >= MIN_SLICE_IDENTITIES

    @cached_property
    def limit(self) -> Limit | None:
        """None if every level retains RETAINED_FRACTION of the clean rank-1."""
        rates = self.is_correct.mean(axis=1)
        if not (is_below := rates < (target := RETAINED_FRACTION * rates[0])).any():
            return None
        index, clean_level = int(is_below.argmax()), self.corruption.identity_level
        if is_height := clean_level is None:
            clean_level = max(float(np.median(self.qualities[0])), self.levels[0])
        levels, is_upper_bound = [clean_level, *self.levels], index == 1
        level = float(np.interp(target, rates[[index, index - 1]], [levels[index], levels[index - 1]]))
        level = levels[1] if is_upper_bound else level
        smaller_fraction = float((_get_qualities(self.run, "size") < level).mean()) if is_height else None
        tested_results = self.results[1:2] if is_upper_bound else self.results[index:]
        is_significant = any(result.loss.lower > 0 for result in tested_results)
        return Limit(level, is_upper_bound, is_significant, smaller_fraction)


def sort_by_limit(curves: Iterable[RobustnessCurve]) -> list[RobustnessCurve]:
    """Earliest limit first, by the count of levels that retain the accuracy, and then by the loss at the next one."""

    def get_sort_key(curve: RobustnessCurve) -> tuple[float, float]:
        clean_rate, *rates = curve.is_correct.mean(axis=1)
        failures = ((index, rate) for index, rate in enumerate(rates) if rate < RETAINED_FRACTION * clean_rate)
        return next(failures, (np.inf, rates[-1]))

    return sorted(curves, key=get_sort_key)


@lru_cache(maxsize=64)
def load_robustness_curves(run: Run) -> dict[str, RobustnessCurve]:
    """Return the curves of the corruptions that were measured, by name."""
    table, curves = read_robustness_table(run.path), {}
    for name, corruption in CORRUPTIONS.items() if table else ():
        if not len(indices := np.flatnonzero(table["corruption"] == name)):
            continue
        levels = np.unique(table["level"][indices])
        rows: Array = indices.reshape(len(levels), -1)
        if corruption.levels[0] > corruption.levels[-1]:
            levels, rows = levels[::-1], rows[::-1]
        queries, clean_qualities = table["query"][rows[0]], np.full(rows.shape[1], np.nan)
        if corruption.quality_metric:
            clean_qualities = _get_qualities(run, corruption.quality_metric, queries)
        curves[name] = RobustnessCurve(
            run,
            corruption,
            int(table["seed"][rows[0, 0]]),
            [int(level) if level.is_integer() else level for level in levels.tolist()],
            queries,
            (np.vstack([table["clean_first_rank"][rows[0]], table["first_rank"][rows]]) == 1).astype(float),
            np.vstack([table["clean_average_precision"][rows[0]], table["average_precision"][rows]]),
            np.vstack([clean_qualities, table["quality"][rows]]),
        )
    return curves


def _get_qualities(run: Run, metric: str, queries: Array | None = None) -> Array:
    qualities = run.dataset.get_descriptor(Descriptor.QUALITY)[:, QUALITY_COLUMNS.index(metric)]
    return qualities[run.queries if queries is None else queries]


class CauseVerdict(Enum):
    SUPPORTED = auto()
    PARTLY_SUPPORTED = auto()
    UNSUPPORTED = auto()
    INCONCLUSIVE = auto()


@dataclass(frozen=True)
class CauseTest:
    """`loss` is the rank-1 that the other queries lose when corrupted to the slice's median quality.

    It is None if no level reaches that quality, or too few queries were sampled outside the slice.
    """

    slice_: Slice
    corruption: Corruption
    loss: Estimate | None

    @property
    def deficit(self) -> float:
        return self.slice_.rest_rank1 - self.slice_.rank1.value

    @property
    def verdict(self) -> CauseVerdict:
        if self.loss is None:
            return CauseVerdict.INCONCLUSIVE
        required_loss = _EXPLAINED_FRACTION * self.deficit
        if self.loss.lower > 0:
            return CauseVerdict.SUPPORTED if self.loss.value >= required_loss else CauseVerdict.PARTLY_SUPPORTED
        return CauseVerdict.UNSUPPORTED if self.loss.upper < required_loss else CauseVerdict.INCONCLUSIVE


def evaluate_slice_cause(run: Run, slice_: Slice) -> CauseTest | None:
    """Return None unless a measured corruption lowers the slice's column, and the slice is below the rest in it."""
    metric, curves = slice_.column.name, load_robustness_curves(run).values()
    if not (curve := next((curve for curve in curves if curve.corruption.quality_metric == metric), None)):
        return None
    qualities = _get_qualities(run, metric)
    if (slice_quality := np.median(qualities[slice_.rows])) >= np.median(np.delete(qualities, slice_.rows)):
        return None
    mask = curve.qualities[0] > qualities[slice_.rows].max()
    if count_identities(curve.person_codes[mask]) < MIN_SLICE_IDENTITIES:
        return CauseTest(slice_, curve.corruption, None)
    medians = np.median(curve.qualities[:, mask], axis=1)
    if not (is_reached := medians <= slice_quality).any():
        return CauseTest(slice_, curve.corruption, None)
    index, is_correct = int(is_reached.argmax()), curve.is_correct[:, mask]
    weight = (medians[index - 1] - slice_quality) / (medians[index - 1] - medians[index])
    losses = is_correct[0] - (weight * is_correct[index] + (1 - weight) * is_correct[index - 1])
    return CauseTest(slice_, curve.corruption, run_paired_test(losses, curve.person_codes[mask])[0])
