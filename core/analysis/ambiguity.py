"""The measures that a run supports, and each query's ambiguity."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import lru_cache

import numpy as np

from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.error_probability import MIN_CALIBRATION_IDENTITIES
from core.ambiguity.measures import Measure
from core.analysis.confidence import compute_error_probability, get_identity_candidates
from core.arrays import Array
from core.workspace.run import Run

_STORED_CONFIG = AmbiguityConfig.create().without_thresholds()


class UnavailableReason(Enum):
    NO_IMAGES = auto()
    RANKS_ONLY = auto()
    TOO_FEW_IDENTITIES = auto()


def get_unavailable_reason(run: Run, measure: Measure) -> UnavailableReason | None:
    if measure.descriptor is not None and not run.dataset.has_images:
        return UnavailableReason.NO_IMAGES
    if measure.descriptor is None and run.metadata.ranks_only:
        return UnavailableReason.RANKS_ONLY
    if measure.is_calibrated and run.metrics.identity_count < MIN_CALIBRATION_IDENTITIES:
        return UnavailableReason.TOO_FEW_IDENTITIES
    return None


def has_measure(run: Run, measure: Measure) -> bool:
    return get_unavailable_reason(run, measure) is None


def filter_runs_with_measure(runs: Sequence[Run], config: AmbiguityConfig) -> list[Run]:
    return [run for run in runs if has_measure(run, config.measure)]


def filter_uncalibrated_runs(runs: Sequence[Run], measure: Measure) -> list[Run]:
    return [run for run in runs if get_unavailable_reason(run, measure) is UnavailableReason.TOO_FEW_IDENTITIES]


def apply_measure_fallback(runs: Sequence[Run], config: AmbiguityConfig) -> AmbiguityConfig:
    """Fall back to the margin if any run has too few identities to calibrate. Custom thresholds are retained."""
    if not filter_uncalibrated_runs(runs, config.measure):
        return config
    fallback = AmbiguityConfig.create("margin", config.top_m, config.stripes)
    has_default_thresholds = (config.low, config.high) == config.measure.thresholds
    return fallback if has_default_thresholds else replace(config, measure=fallback.measure)


def get_recommended_config(run: Run) -> AmbiguityConfig | None:
    """Return the best available predictor of top-1 errors. The default measure, hue, barely predicts them."""
    configs = map(AmbiguityConfig.create, ("doubt", "margin", "absolute"))
    return next((config for config in configs if has_measure(run, config.measure)), None)


def compute_ambiguity(run: Run, config: AmbiguityConfig) -> Array:
    """Return (queries,) values in [0, 1]. The run must have the measure. The array is cached: do not modify it."""
    return _compute_ambiguity(run, config.without_thresholds())


@lru_cache(maxsize=1024)
def _compute_ambiguity(run: Run, config: AmbiguityConfig) -> Array:
    measure = config.measure
    if measure.is_calibrated:
        return compute_error_probability(run)
    if config == _STORED_CONFIG and run.metadata.format_version > 1:
        stored_values = run.outcomes.get("ambiguity")
        if stored_values is not None and stored_values.min() >= 0:
            return stored_values
    descriptors = run.dataset.get_descriptor(measure.descriptor) if measure.descriptor else np.empty(0)
    return measure.compute_ambiguity(get_identity_candidates(run), descriptors, config.top_m, config.stripes)
