"""Counts, rates, intervals, metric values and enumerations as text."""

import math
from collections.abc import Sequence

from core.analysis.metric import Metric
from core.metrics.intervals import Estimate
from core.metrics.significance import ALPHA


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return, for example, "1 query" or "1,200 queries"."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:.4g}%"


def format_estimate(estimate: Estimate) -> str:
    return f"{estimate.value:.1%} (95% interval {estimate.lower:.1%} to {estimate.upper:.1%})"


def format_p_value(p_value: float) -> str:
    """Never round to 0 or across ALPHA."""
    if p_value < 0.001:
        return "<0.001"
    return f"{min(p_value, ALPHA - 0.001) if p_value < ALPHA else p_value:.{3 if p_value < 0.1 else 2}f}"


def format_points(fraction: float, sign: str = "") -> str:
    """Format as percentage points, with enough digits to differ from 0. `sign` is the format spec's sign option."""
    points = 100 * fraction if abs(fraction) > 1e-9 else 0.0
    digits = max(1, -math.floor(math.log10(2 * abs(points)))) if points else 1
    return f"{points:{sign}.{digits}f}"


def format_difference(difference: Estimate) -> str:
    """Format the magnitude, such as "4.1 points (95% interval 0.03 to 8.2)"."""
    lower, upper = difference.interval if difference.value >= 0 else (-difference.upper, -difference.lower)
    interval = f"{format_points(lower)} to {format_points(upper)}"
    return f"{format_points(abs(difference.value))} points (95% interval {interval})"


def describe_metric_value(metric: Metric, value: float) -> str:
    if not metric.rank:
        quantity = "inverse negative penalty" if metric.is_inp else "average precision"
        return f"a mean {quantity} ({metric.label}) of {value:.1%}"
    return f"{value:.1%} right " + ("first time" if metric.rank == 1 else f"within {metric.rank} answers")


def join_words(words: Sequence[str]) -> str:
    """Return, for example, "a, b and c"."""
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)
