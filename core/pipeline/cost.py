"""Estimates a run's time and memory before it starts, and refuses a run that cannot fit."""

from collections.abc import Sequence

import numpy as np
import psutil

from core.datasets.dataset import Trial
from core.datasets.images import Images
from core.errors import UserError
from core.matchers.base import Cost, Matcher, Workload
from core.matchers.registry import MATCHERS, get_matcher_type
from core.progress import Progress

MAX_SECONDS_PER_TRIAL = 24 * 3600
_MIN_LOGGED_COST = Cost(seconds=20, bytes=2e9)


def check_cost(run_name: str, matcher: Matcher, trials: Sequence[Trial], progress: Progress) -> None:
    workload = measure_workload(matcher.images, trials)
    cost = matcher.cost(workload)
    if not is_feasible(cost, workload):
        costs = {name: create_default_matcher(name, matcher.images).cost(workload) for name in MATCHERS}
        feasible_names = ", ".join(name for name in costs if is_feasible(costs[name], workload))
        raise UserError(
            f"{run_name} would need {format_cost(cost)} for {workload.queries:,} queries and {workload.gallery:,} "
            f"gallery images. The limits are the {psutil.virtual_memory().available / 1e9:.1f} GB now free and a day "
            "per trial.",
            f"With default settings these fit: {feasible_names}." if feasible_names else "Use fewer images.",
        )
    if cost.seconds >= _MIN_LOGGED_COST.seconds or cost.bytes >= _MIN_LOGGED_COST.bytes:
        progress.log_info(f"Estimate for {run_name}: {format_cost(cost)}.")


def create_default_matcher(name: str, images: Images) -> Matcher:
    matcher_type = get_matcher_type(name)
    return matcher_type(images, matcher_type.settings_type())


def is_feasible(cost: Cost, workload: Workload) -> bool:
    return cost.bytes <= psutil.virtual_memory().available and cost.seconds <= MAX_SECONDS_PER_TRIAL * workload.trials


def measure_workload(images: Images, trials: Sequence[Trial]) -> Workload:
    indices = np.concatenate([subset for trial in trials for subset in (trial.train, trial.queries, trial.gallery)])
    return Workload(
        trials=len(trials),
        images=len(np.unique(indices)),
        train=max(len(trial.train) for trial in trials),
        queries=max(len(trial.queries) for trial in trials),
        gallery=max(len(trial.gallery) for trial in trials),
        image_size=images.median_size,
    )


def format_cost(cost: Cost) -> str:
    return f"about {format_duration(cost.seconds)} on two cores and {cost.bytes / 1e9:.1f} GB of memory"


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
