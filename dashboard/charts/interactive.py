"""The data of the charts that JavaScript draws: cumulative counts, from which it derives any thresholds' results."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from core.analysis.bands import BANDS, MIN_BAND_IDENTITIES, build_threshold_table, summarize_ambiguity
from core.analysis.open_set.probes import ProbeKind, Probes
from core.analysis.open_set.result import OpenSetResult
from core.analysis.open_set.thresholds import DECISIONS, OUTCOMES, OperatingPoint, count_probes_below
from core.arrays import Array
from core.formatting.open_set import format_threshold, get_threshold_decimals
from core.formatting.runs import (
    format_caveats,
    format_conditions,
    format_measure,
    format_protocol_suffix,
    format_run_name,
)
from core.workspace.run import Run
from dashboard.charts.context import PageContext

_BIN_COUNT = 50
_HISTOGRAM_STYLES = {
    ProbeKind.CORRECT: ("Right first answers", "#009e73"),
    ProbeKind.INCORRECT: ("Wrong first answers", "#d55e00"),
    ProbeKind.NON_MATED: ("Strangers", "#8a8f98"),
}
_OUTCOME_STYLES = {
    "found": ("rightly accepted", "the right person", "#009e73"),
    "wrongly_accepted": ("wrongly accepted", "someone else", "#d55e00"),
    "sent_to_a_person": ("sent to a person", "to be reviewed", "#e69f00"),
    "missed": ("missed", "rejected, though in the gallery", "#cc79a7"),
    "strangers_turned_away": ("strangers turned away", "rejected, and rightly", "#8a8f98"),
}
_AXIS_TITLES = {
    "doubt": "Doubt, allowing for strangers (0 is sure, 1 is surely wrong)",
    "margin": "Margin (0 is a clear win, 1 is a tie)",
}
BAND_CHART_ASSETS = "drawing.js", "handle.js", "band_chart.js", "band_chart_component.js"


def build_band_chart_data(context: PageContext) -> dict[str, Any]:
    return {
        "bands": BANDS,
        "thresholds": context.config.threshold_steps,
        "minIdentityCount": MIN_BAND_IDENTITIES,
        "axisTitle": f"Ambiguity, by {context.config.measure.label}",
        "captions": [
            f"{context.dataset.title}{format_protocol_suffix(context.runs)}. {format_measure(context.config)}.",
            *context.measure_notes,
            *format_caveats(context.runs, context.config),
        ],
        "runs": [_build_run_data(context, run) for run in context.measurable_runs],
    }


def _build_run_data(context: PageContext, run: Run) -> dict[str, Any]:
    """The `intervals` are valid only for the thresholds in `context.config`."""
    intervals = []
    for curve in summarize_ambiguity(run, context.config).bands.values():
        lower, upper = (bound.round(4).tolist() for bound in curve.interval)
        intervals.append({"identityCount": curve.identity_count, "lower": lower, "upper": upper})
    table = build_threshold_table(run, context.config).tolist()
    return {"name": format_run_name(run), "table": table, "intervals": intervals} | asdict(context.styles[run])


def build_threshold_chart_data(result: OpenSetResult) -> dict[str, Any]:
    """`risks[step]` is the threshold at a handle's step.

    `rates` holds the result's FPIR and TPIR, which may be cross-validated and apply only at `steps`.
    """
    run, probes, operating_point = result.run, result.probes, result.operating_point
    scale, thresholds = probes.scale, [operating_point.accept, operating_point.reject]
    grid = _build_risk_grid(probes, operating_point)
    risks, span = np.union1d(grid, thresholds), (grid[0], grid[-1])
    histograms = [
        {
            "title": title,
            "color": color,
            "total": int((probes.kinds == kind).sum()),
            "cumulativeCounts": counts.tolist(),
            "bins": np.histogram(np.clip(probes.risks[probes.kinds == kind], *span), _BIN_COUNT, span)[0].tolist(),
        }
        for (kind, (title, color)), counts in zip(
            _HISTOGRAM_STYLES.items(), count_probes_below(probes, risks), strict=True
        )
    ]
    outcomes = [
        {"key": key, "title": title, "description": description, "color": color}
        | {"terms": [[DECISIONS.index(name), int(kind)] for name, kinds in OUTCOMES[key].items() for kind in kinds]}
        for key, (title, description, color) in _OUTCOME_STYLES.items()
    ]
    direction = "higher" if scale.higher_is_better else "lower"
    return {
        "risks": risks.tolist(),
        "labels": [format_threshold(value, probes) for value in scale.convert_units(risks).tolist()],
        "rates": [result.rates.fpir.value, result.rates.tpir.value],
        "ticks": [(risk, f"{scale.convert_units(risk):.10g}") for risk in _compute_ticks(*span, max_steps=10).tolist()],
        "steps": risks.searchsorted(thresholds).tolist(),
        "decisions": DECISIONS,
        "histograms": histograms,
        "outcomes": outcomes,
        "nonMatedFraction": result.non_mated_fraction,
        "axisTitle": _AXIS_TITLES.get(scale.criterion, f"The first answer’s {scale.name} ({direction} is more alike)"),
        "caption": " ".join([f"{run.name}.", *format_conditions([run])]),
    }


def _build_risk_grid(probes: Probes, operating_point: OperatingPoint) -> Array:
    """Return round values that span both thresholds and the probes' risks, excluding outliers."""
    low, high, is_score = 0.0, 1.0, probes.scale.criterion == "score"
    if is_score and len(risks := probes.risks[np.isfinite(probes.risks)]):
        low, high = np.quantile(risks, [0.01, 0.99], method="nearest")
        spread = high - low
        low, high = max(risks.min(), low - spread), min(risks.max(), high + spread)
    low, high = min(low, operating_point.accept), max(high, operating_point.reject)
    padding = (high - low or abs(high) or 1) / 50 if is_score else 0
    ticks = _compute_ticks(low - padding, high + padding, max_steps=1000).tolist()
    decimals = get_threshold_decimals(probes)
    return np.union1d([round(tick, decimals) for tick in ticks], [] if padding else [low, high])


def _compute_ticks(low: float, high: float, max_steps: int) -> Array:
    """Return the multiples in [low, high] of the smallest step (1, 2 or 5 x 10^n) that gives at most `max_steps`."""
    exponent = math.floor(math.log10((high - low) / max_steps))
    step = next(size for size in (1, 2, 5, 10) if (high - low) / (size * 10.0**exponent) <= max_steps + 1e-9)
    first, last = math.ceil(low / step / 10.0**exponent - 1e-9), math.floor(high / step / 10.0**exponent + 1e-9)
    return np.array([float(f"{index * step}e{exponent}") for index in range(first, last + 1)])
