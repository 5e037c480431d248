"""Figures that aggregate over all queries of the selected runs."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from core.analysis.ambiguity import compute_ambiguity, get_recommended_config
from core.analysis.bands import BANDS, SWEEP_VALUES, summarize_ambiguity, sweep_parameter
from core.analysis.comparison.head_to_head import HeadToHead
from core.analysis.confidence import compute_calibration_bins
from core.analysis.difficulty import LEVELS, Difficulty
from core.analysis.open_set.probes import build_probes
from core.analysis.open_set.thresholds import FPIR_GRID, compute_tpir_curve
from core.arrays import Array
from core.formatting.comparison import list_comparison_notes
from core.formatting.open_set import format_approximation_notes
from core.formatting.runs import format_run_name, format_transductive_notes
from core.metrics.failure_prediction import REVIEW_FRACTIONS, compute_review_curve
from core.metrics.intervals import compute_kish_size, compute_wilson_interval
from core.ranking.results import TOP_K
from core.workspace.run import Run
from dashboard.charts.context import PALETTE, PageContext
from dashboard.charts.plotting import (
    GRID_COLOR,
    PERCENT_AXIS,
    REFERENCE_LINE,
    Spec,
    build_axis,
    build_error_bars,
    build_figure,
    build_subplots,
    escape_text,
)

_RANKS = np.arange(1, TOP_K + 1)
_RANK_TICKS = [1, 2, 5, 10, 20, 50, 100]


def _build_run_trace(context: PageContext, run: Run, x: Array, y: Array, show_legend: bool = True) -> Spec:
    style = context.styles[run]
    return {
        "type": "scatter",
        "mode": "lines",
        "name": escape_text(format_run_name(run)),
        "legendgroup": run.path.stem,
        "showlegend": show_legend,
        "x": x.tolist(),
        "y": y.round(6).tolist(),
        "line": {"color": style.color, "dash": style.dash, "width": 2.5},
        "hovertemplate": f"%{{y:.1%}} (of {len(run):,} searches in all)",
    }


def plot_cmc(context: PageContext) -> go.Figure:
    """Plot the CMC curves, and the ambiguity-weighted curves of the runs that support the measure."""
    panels = [[_build_run_trace(context, run, _RANKS, run.metrics.curve.rates) for run in context.runs]]
    if weighted := {run: summarize_ambiguity(run, context.config).weighted_cmc for run in context.measurable_runs}:
        panels.append([_build_run_trace(context, run, _RANKS, cmc, show_legend=False) for run, cmc in weighted.items()])
    titles = ["All searches equal", "Clear ones count more"]
    x_axes = [build_axis("Answers looked at (rank)", type="log", tickvals=_RANK_TICKS, range=[-0.02, 2.02])]
    y_axes = [build_axis("Right person found", **PERCENT_AXIS)]
    return build_subplots(
        panels, titles, x_axes * len(panels), y_axes, 290, hovermode="x unified", meta=context.captions
    )


def plot_sensitivity(context: PageContext) -> go.Figure:
    """Plot the fraction of queries in each band (rows) against `top_m` and `stripes` (columns)."""
    runs, config = context.measurable_runs, context.config
    fractions = {(run, name): sweep_parameter(run, config, name) for run in runs for name in SWEEP_VALUES}
    panels: list[list[Spec]] = []
    for band in range(len(BANDS)):
        for name, values in SWEEP_VALUES.items():
            traces = [
                _build_run_trace(context, run, np.array(values), fractions[run, name][:, band], show_legend=not panels)
                for run in runs
            ]
            current_value = REFERENCE_LINE | {"x": [getattr(config, name)] * 2, "y": [0, 1], "showlegend": False}
            panels.append([*traces, current_value])
    x_axes = [
        build_axis("M", type="log", tickvals=_RANK_TICKS),
        build_axis("Stripes", type="log", tickvals=[1, 2, 4, 8, 16, 32]),
    ]
    y_axes = [build_axis(f"Share {band}", **PERCENT_AXIS) for band in BANDS]
    return build_subplots(panels, [], x_axes, y_axes, 140, hovermode="x unified", meta=context.captions)


def plot_differences(context: PageContext, head_to_head: HeadToHead) -> go.Figure:
    """Plot the difference first - second and its confidence interval, overall and per band."""
    comparisons = {name: comparison for name, comparison in head_to_head.comparisons.items() if comparison}
    differences = [comparison.difference for comparison in comparisons.values()]
    better_runs = [head_to_head.first if difference.value > 0 else head_to_head.second for difference in differences]
    trace = {
        "type": "scatter",
        "mode": "markers",
        "y": [f"{name} ({comparison.query_count:,} searches)" for name, comparison in comparisons.items()],
        "x": [100 * difference.value for difference in differences],
        "error_x": build_error_bars(differences, scale=100),
        "marker": {"size": 13, "color": [context.styles[run].color for run in better_runs]},
        "hovertemplate": "%{x:+.1f} points<extra></extra>",
    }
    limit = 110 * max(0.01, *(max(-difference.lower, difference.upper) for difference in differences))
    title, captions = "← B is better · points · A is better →", list_comparison_notes(head_to_head)
    x_axis = build_axis(title, range=[-limit, limit], zeroline=True, zerolinecolor="grey")
    y_axis = build_axis(autorange="reversed")
    return build_figure([trace], 250, xaxis=x_axis, yaxis=y_axis, showlegend=False, meta=captions)


def plot_difficulty(difficulty: Difficulty) -> go.Figure:
    counts, edges = np.histogram(difficulty.ambiguity, bins=100, range=(0, 1))
    trace = {
        "type": "bar",
        "x": (edges[:-1] + 0.005).tolist(),
        "y": counts.tolist(),
        "marker": {"color": PALETTE[0]},
        "hovertemplate": "%{y:,} images<extra></extra>",
    }
    bounds = 0, difficulty.config.low, difficulty.config.high, 1
    bands = [
        {"type": "rect", "yref": "paper", "x0": bounds[index], "x1": bounds[index + 1], "y0": 0, "y1": 1}
        | {"layer": "below", "line": {"width": 0}, "fillcolor": GRID_COLOR, "opacity": (0.25, 0.6, 1)[index]}
        | {"label": {"text": level, "textposition": "top center"}}
        for index, level in enumerate(LEVELS)
    ]
    x_axis = build_axis("Absolute ambiguity", range=[0, 1])
    y_axis = build_axis("Images", range=[0, 1.2 * float(counts.max())])
    return build_figure([trace], 280, xaxis=x_axis, yaxis=y_axis, shapes=bands, bargap=0.1)


def plot_identification_rate(context: PageContext, runs: Sequence[Run]) -> go.Figure:
    """Plot TPIR against FPIR, for a threshold on the error probability and for one on the score."""
    panels = [
        [
            _build_rate_trace(context, run, FPIR_GRID, compute_tpir_curve(build_probes(run, criterion)))
            | {"showlegend": criterion == "doubt"}
            for run in runs
        ]
        for criterion in ("doubt", "score")
    ]
    uses_margin = any(build_probes(run).scale.criterion == "margin" for run in runs)
    titles = ["Cut on doubt or margin" if uses_margin else "Cut on doubt", "Cut on the score"]
    ticks = {"tickvals": [0.001, 0.01, 0.1, 1], "ticktext": ["0.1%", "1%", "10%", "100%"], "hoverformat": ".1%"}
    x_axis = build_axis("False alarms", type="log", range=[-3.2, 0.2], **ticks)
    y_axis = build_axis("Found", **PERCENT_AXIS)
    captions = format_transductive_notes(runs) + format_approximation_notes(runs)
    return build_subplots(panels, titles, [x_axis] * 2, [y_axis], 270, hovermode="x unified", meta=captions)


def plot_review_curve(context: PageContext) -> go.Figure:
    """Plot rank-1 of the unreviewed queries against the reviewed fraction, by each run's recommended measure."""
    traces = []
    for run in context.runs:
        if config := get_recommended_config(run):
            rates = compute_review_curve(compute_ambiguity(run, config), run.first_ranks)
            trace = _build_rate_trace(context, run, REVIEW_FRACTIONS, rates, query_fraction=1 - REVIEW_FRACTIONS)
            traces.append(trace | {"name": escape_text(f"{format_run_name(run)}, by {config.measure.name}")})
    x_axis = build_axis("Most doubtful searches sent to a person", tickformat=".0%")
    y_axis = build_axis("Right first time, of the rest", **PERCENT_AXIS)
    captions = format_transductive_notes(context.runs)
    return build_figure(traces, 340, xaxis=x_axis, yaxis=y_axis, hovermode="x unified", showlegend=True, meta=captions)


def _build_rate_trace(
    context: PageContext, run: Run, x: Array, rates: Array, query_fraction: Array | float = 1
) -> Spec:
    """Add confidence intervals to the hover text. Each rate covers `query_fraction` of the run's queries."""
    sample_size = np.maximum(compute_kish_size(np.bincount(run.person_codes)) * query_fraction, 1)
    intervals = np.round(compute_wilson_interval(np.clip(rates, 0, 1), sample_size), 4).T.tolist()
    hover_template = "%{y:.1%} (95% interval %{customdata[0]:.1%} to %{customdata[1]:.1%})"
    return _build_run_trace(context, run, x, rates) | {"customdata": intervals, "hovertemplate": hover_template}


def plot_calibration(context: PageContext, run: Run) -> go.Figure:
    """Plot a reliability diagram of the error probability."""
    bins = compute_calibration_bins(run)
    error_rates = [bin_.error_rate for bin_ in bins]
    points = {
        "type": "scatter",
        "mode": "markers",
        "x": [bin_.error_probability for bin_ in bins],
        "y": [rate.value for rate in error_rates],
        "error_y": build_error_bars(error_rates),
        "customdata": [bin_.query_count for bin_ in bins],
        "marker": {"size": 9, "color": context.styles[run].color},
        "hovertemplate": "Doubt %{x:.0%}: %{y:.0%} of %{customdata:,} searches were wrong<extra></extra>",
    }
    diagonal = REFERENCE_LINE | {"x": [0, 1], "y": [0, 1]}
    x_axis, y_axis = build_axis("Doubt", **PERCENT_AXIS), build_axis("First answers that were wrong", **PERCENT_AXIS)
    captions = [f"{run.name}. Bars are 95% intervals.", *format_transductive_notes([run])]
    return build_figure([diagonal, points], 320, xaxis=x_axis, yaxis=y_axis, showlegend=False, meta=captions)
