"""Accuracy against the level of one corruption."""

from collections.abc import Sequence

import plotly.graph_objects as go

from core.analysis.robustness import RETAINED_FRACTION, RobustnessCurve
from core.formatting.robustness import CORRUPTION_TEXTS, format_level_labels
from core.formatting.runs import format_run_name
from dashboard.charts.context import PageContext
from dashboard.charts.plotting import (
    PERCENT_AXIS,
    REFERENCE_LINE,
    Spec,
    build_axis,
    build_error_bars,
    build_figure,
    escape_text,
)


def plot_robustness(context: PageContext, curves: Sequence[RobustnessCurve]) -> go.Figure:
    """`curves` share a corruption. The reference line marks the first curve's limit."""
    traces: list[Spec] = []
    for curve in curves:
        style, estimates = context.styles[curve.run], [result.rank1 for result in curve.results]
        traces.append({
            "type": "scatter",
            "mode": "lines+markers",
            "name": escape_text(format_run_name(curve.run)),
            "x": format_level_labels(curve),
            "y": [estimate.value for estimate in estimates],
            "error_y": build_error_bars(estimates, color=style.color) | {"thickness": 1},
            "line": {"color": style.color, "dash": style.dash, "width": 2.5},
            "hovertemplate": f"%{{y:.1%}} of {len(curve.queries):,} searches",
        })  # fmt: skip
    labels, target = format_level_labels(curves[0]), RETAINED_FRACTION * curves[0].results[0].rank1.value
    traces.append(REFERENCE_LINE | {"x": [labels[0], labels[-1]], "y": [target, target], "showlegend": False})
    return build_figure(
        traces,
        360,
        xaxis=build_axis(CORRUPTION_TEXTS[curves[0].corruption.name].title, type="category"),
        yaxis=build_axis("Right first", **PERCENT_AXIS),
        hovermode="x unified",
        showlegend=True,
        meta=["The queries are corrupted and the gallery is clean. Bars are 95% intervals."],
    )
