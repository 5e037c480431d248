"""The three ambiguity bands, and the CMC curve of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from core.ambiguity.config import THRESHOLD_STEPS, AmbiguityConfig
from core.analysis.ambiguity import compute_ambiguity
from core.analysis.grouping import Grouping
from core.arrays import Array
from core.metrics.cmc import CmcCurve, compute_weighted_cmc
from core.metrics.failure_prediction import compute_failure_auroc
from core.metrics.intervals import Estimate
from core.ranking.results import TOP_K
from core.workspace.run import Run

BANDS = ("low", "medium", "high")
MIN_BAND_IDENTITIES = 20
"""A band with fewer identities is flagged as unreliable."""

SWEEP_VALUES = {"top_m": (1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100), "stripes": (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)}

_THRESHOLDS = np.arange(THRESHOLD_STEPS + 1) / THRESHOLD_STEPS


def quantize_ambiguity(ambiguity: Array) -> Array:
    """Round each value up to a threshold step."""
    return np.searchsorted(_THRESHOLDS, ambiguity)


def assign_bands(ambiguity: Array, config: AmbiguityConfig) -> Array:
    """Return each value's index in BANDS."""
    return (ambiguity > config.low).astype(int) + (ambiguity > config.high)


def group_by_band(run: Run, config: AmbiguityConfig) -> Grouping:
    return Grouping(BANDS, assign_bands(compute_ambiguity(run, config), config))


def compute_band_curves(run: Run, config: AmbiguityConfig) -> dict[str, CmcCurve]:
    return group_by_band(run, config).compute_curves(run.first_ranks, run.person_codes)


def build_threshold_table(run: Run, config: AmbiguityConfig) -> Array:
    """Return (THRESHOLD_STEPS + 1, TOP_K + 1) query counts, cumulative over ambiguity and over rank.

    The last column counts all ranks. A band's curve is the difference of two rows, so the browser can redraw it.
    """
    shape = THRESHOLD_STEPS + 1, TOP_K + 1
    cells = quantize_ambiguity(compute_ambiguity(run, config)) * shape[1] + np.minimum(run.first_ranks - 1, TOP_K)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).cumsum(0).cumsum(1)


def compute_tercile_thresholds(runs: Sequence[Run], config: AmbiguityConfig) -> tuple[float, float]:
    """Return the thresholds that best split the queries of all runs into three equal bands."""
    steps = np.concatenate([quantize_ambiguity(compute_ambiguity(run, config)) for run in runs])
    cdf = np.bincount(steps, minlength=THRESHOLD_STEPS + 1).cumsum() / len(steps)
    low, high = (int(np.abs(cdf - quantile).argmin()) / THRESHOLD_STEPS for quantile in (1 / 3, 2 / 3))
    return low, high


def sweep_parameter(run: Run, config: AmbiguityConfig, parameter: str) -> Array:
    """Return (SWEEP_VALUES[parameter], BANDS) fractions of the queries."""
    variants = [replace(config, **{parameter: value}) for value in SWEEP_VALUES[parameter]]  # type: ignore[arg-type]
    counts = [np.bincount(group_by_band(run, variant).codes, minlength=len(BANDS)) for variant in variants]
    return np.array(counts) / len(run)


@dataclass(frozen=True, eq=False)
class AmbiguitySummary:
    mean: float
    bands: dict[str, CmcCurve]
    weighted_cmc: Array


@lru_cache(maxsize=256)
def summarize_ambiguity(run: Run, config: AmbiguityConfig) -> AmbiguitySummary:
    """The run must have the measure."""
    ambiguity = compute_ambiguity(run, config)
    weighted_cmc = compute_weighted_cmc(run.first_ranks, ambiguity)
    return AmbiguitySummary(float(ambiguity.mean()), compute_band_curves(run, config), weighted_cmc)


def compute_run_auroc(run: Run, config: AmbiguityConfig) -> Estimate | None:
    return _compute_auroc(run, config.without_thresholds())


@lru_cache(maxsize=1024)
def _compute_auroc(run: Run, config: AmbiguityConfig) -> Estimate | None:
    return compute_failure_auroc(compute_ambiguity(run, config), run.first_ranks, run.person_codes)
