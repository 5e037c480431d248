"""Shared Plotly layout. Traces and layouts are unvalidated dicts, because validation takes longer than rendering."""

import html
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from core.metrics.intervals import Estimate

type Spec = dict[str, Any]

_MARGIN = {"l": 10, "r": 10, "t": 34, "b": 10}
GRID_COLOR = "rgba(128,128,128,0.2)"
PERCENT_AXIS: Spec = {"tickformat": ".0%", "range": [0, 1.02]}
REFERENCE_LINE: Spec = {
    "type": "scatter",
    "mode": "lines",
    "line": {"color": "grey", "dash": "dot", "width": 1},
    "hoverinfo": "skip",
}


def build_plotly_config(file_name: str) -> Spec:
    """Configure a toolbar with only the export button, which print_figure.js handles."""
    return {
        "displaylogo": False,
        "showSendToCloud": False,
        "responsive": True,
        "displayModeBar": True,
        "modeBarButtons": [["toImage"]],
        "toImageButtonOptions": {"format": "svg", "filename": file_name},
        "locales": {"en-US": {"dictionary": {"Download plot": "Download as a figure for print"}}},
    }


def escape_text(text: str) -> str:
    """Escape user input, because Plotly interprets labels as HTML."""
    return html.escape(text, quote=False)


def build_axis(title: str = "", **options: Any) -> Spec:
    defaults = {"gridcolor": GRID_COLOR, "zeroline": False, "fixedrange": True, "automargin": True}
    return {"title": {"text": title, "standoff": 8}} | defaults | options


def build_error_bars(estimates: Sequence[Estimate], scale: float = 1, color: str = "grey") -> Spec:
    return {
        "array": [scale * (estimate.upper - estimate.value) for estimate in estimates],
        "arrayminus": [scale * (estimate.value - estimate.lower) for estimate in estimates],
        "color": color,
    }


def build_figure(traces: Sequence[Spec], height: int, **layout: Any) -> go.Figure:
    """`layout["meta"]` may list captions, which print_figure.js adds to the exported figure."""
    defaults = {
        "height": height,
        "margin": _MARGIN,
        "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "x": 0},
        "modebar": {"bgcolor": "rgba(0,0,0,0)", "color": "grey", "activecolor": "grey"},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
    }
    return go.Figure({"data": list(traces), "layout": defaults | layout}, _validate=False)


def build_subplots(
    panels: Sequence[Sequence[Spec]],
    titles: Sequence[str],
    x_axes: Sequence[Spec],
    y_axes: Sequence[Spec],
    row_height: int,
    **layout: Any,
) -> go.Figure:
    """Lay out `panels` in row-major order, with one x axis per column and one y axis per row."""
    column_count, row_count = len(x_axes), len(y_axes)
    traces, annotations = [], []
    for index, panel in enumerate(panels):
        row, column = divmod(index, column_count)
        suffix = str(index + 1) if index else ""
        traces += [trace | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"} for trace in panel]
        layout[f"xaxis{suffix}"] = x_axes[column] | ({"title": {}} if row < row_count - 1 else {})
        layout[f"yaxis{suffix}"] = y_axes[row] | ({"title": {}, "showticklabels": False} if column else {})
        if index < len(titles):
            position = {"xref": f"x{suffix} domain", "yref": f"y{suffix} domain", "x": 0, "y": 1}
            label = {"text": escape_text(titles[index]), "xanchor": "left", "yanchor": "bottom", "showarrow": False}
            annotations.append(position | label)
    grid = {"rows": row_count, "columns": column_count, "pattern": "independent", "xgap": 0.08, "ygap": 0.32}
    if titles:  # the titles must clear the toolbar in a narrow figure
        layout["margin"] = _MARGIN | {"t": 52}
    return build_figure(traces, 90 + row_count * row_height, grid=grid, annotations=annotations, **layout)
