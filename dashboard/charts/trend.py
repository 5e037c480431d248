"""The figure of a metric against a hyperparameter."""

from collections.abc import Sequence

import plotly.graph_objects as go

from core.analysis.metric import Metric
from core.analysis.trends import Regression, Series, format_hyperparameter_value
from core.datasets.labels import make_natural_key
from dashboard.charts.context import PALETTE
from dashboard.charts.plotting import Spec, build_axis, build_error_bars, build_figure, escape_text

_MAX_ERROR_BARS = 30


def plot_trend(
    series_list: Sequence[Series], metric: Metric, regressions: Sequence[Regression], caption: str
) -> go.Figure:
    """Plot each series with its confidence intervals, and circle each regression's trough."""
    traces = []
    for series, color in zip(series_list, PALETTE, strict=False):
        traces += _build_series_traces(series, metric, color)
    if regressions:
        markers: Spec = {
            "type": "scatter",
            "mode": "markers+text",
            "x": [regression.series.get_value(regression.trough) for regression in regressions],
            "y": [metric.get_value(regression.trough) for regression in regressions],
            "marker": {"symbol": "circle-open", "size": 18, "color": PALETTE[1], "line": {"width": 2}},
        }
        markers |= {"text": "clear fall", "textposition": "middle left", "showlegend": False, "hoverinfo": "skip"}
        traces.append(markers)
    x_axis, y_axis = _build_x_axis(series_list), build_axis(metric.label, tickformat=".3~%")
    return build_figure(traces, 380, xaxis=x_axis, yaxis=y_axis, showlegend=len(series_list) > 1, meta=[caption])


def _build_x_axis(series_list: Sequence[Series]) -> Spec:
    title = escape_text(series_list[0].hyperparameter.name)
    values = sorted({value for series in series_list for value in series.values})
    if not series_list[0].is_numeric:
        return build_axis(title, type="category", categoryarray=sorted(map(escape_text, values), key=make_natural_key))
    is_logarithmic = 0 < 10 * values[0] <= values[-1] and values[len(values) // 2] < values[-1] / 3
    ticks = {"tickvals": values, "ticktext": list(map(format_hyperparameter_value, values))} if len(values) <= 8 else {}
    return build_axis(title, type="log" if is_logarithmic else "linear", **ticks)


def _build_series_traces(series: Series, metric: Metric, color: str) -> list[Spec]:
    """Draw the intervals as error bars, or as a band for a numeric series of more than _MAX_ERROR_BARS points."""
    estimates = {run: metric.get_estimate(run) for run in series.runs}
    x = series.values if series.is_numeric else list(map(escape_text, series.values))
    base_trace = {"type": "scatter", "legendgroup": series.label}
    trace = base_trace | {
        "name": escape_text(series.label or metric.label),
        "x": x,
        "y": [estimate.value for estimate in estimates.values()],
        "line": {"color": color, "width": 2.5},
        "marker": {"size": 8},
        "customdata": [[escape_text(run.name), *estimate.interval] for run, estimate in estimates.items()],
        "hovertemplate": "%{customdata[0]}: %{y:.1%} (%{customdata[1]:.1%} to %{customdata[2]:.1%})<extra></extra>",
    }
    if len(x) <= _MAX_ERROR_BARS or not series.is_numeric:
        error_bars = build_error_bars(list(estimates.values()), color=color) | {"thickness": 1, "width": 3}
        return [trace | {"mode": "lines+markers" if series.is_numeric else "markers", "error_y": error_bars}]
    lower, upper = zip(*(estimate.interval for estimate in estimates.values()), strict=True)
    band = base_trace | {
        "x": x + x[::-1],
        "y": upper + lower[::-1],
        "fill": "toself",
        "fillcolor": color,
        "opacity": 0.18,
    }
    return [band | {"mode": "none", "showlegend": False, "hoverinfo": "skip"}, trace | {"mode": "lines"}]
