"""Figures of one query's results in several runs."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from core.analysis.confidence import get_identity_candidates
from core.analysis.queries import QueryResult
from core.formatting.findings import format_query_finding
from core.formatting.runs import format_run_name
from dashboard.charts.context import PageContext
from dashboard.charts.plotting import build_axis, build_figure, build_subplots, escape_text

_MAX_SCATTER_POINTS = 60


def plot_stripe_values(context: PageContext, results: Sequence[QueryResult]) -> go.Figure:
    """Box-plot each stripe's descriptor over the top M identities, with a column per result and a row per channel."""
    config, measure = context.config, context.config.stripe_measure
    panels = []
    for channel in range(len(measure.channels)):
        for result in results:
            values = result.get_stripe_values(config)[..., channel]
            trace = {
                "name": escape_text(format_run_name(result.run)),
                "x": np.tile(np.arange(1, config.stripes + 1), len(values)).tolist(),
                "y": values.ravel().tolist(),
                "marker": {"color": context.styles[result.run].color, "size": 4},
            }
            # With boxpoints=False the whiskers span the full range, which is the quantity that ambiguity measures.
            box = trace | {"type": "box", "boxpoints": False, "line": {"width": 1.5}}
            points = trace | {"type": "scatter", "mode": "markers", "hoverinfo": "skip"}
            panels.append([box, points] if values.size <= _MAX_SCATTER_POINTS else [box])
    x_axis = build_axis("Stripe, top to bottom", dtick=1 + config.stripes // 10, range=[0.4, config.stripes + 0.6])
    y_axes = [build_axis(name, range=[-6, 261], tickvals=[0, 64, 128, 192, 255]) for name in measure.channels]
    titles = [format_run_name(result.run) for result in results]
    row_height = 200 if len(y_axes) == 1 else 130
    captions = [format_query_finding(results), *context.captions]
    return build_subplots(panels, titles, [x_axis] * len(results), y_axes, row_height, showlegend=False, meta=captions)


def plot_score_gaps(context: PageContext, results: Sequence[QueryResult]) -> go.Figure:
    """Plot the top 10 identities' scores relative to the top-1 score, in standard deviations of the query's scores."""
    traces = []
    for result in results:
        run, style = result.run, context.styles[result.run]
        scores = get_identity_candidates(run).scores[result.row, : len(result.get_top_identities(10))]
        gaps = (scores - scores[0]) / (run.query_results.row_std[result.row] or 1)
        trace = {"line": {"color": style.color, "dash": style.dash}, "name": escape_text(format_run_name(run))}
        traces.append(trace | {"type": "scatter", "x": list(range(1, len(gaps) + 1)), "y": gaps.round(4).tolist()})
    x_axis, y_axis = build_axis("Person, best first", dtick=1), build_axis("Score gap, in standard deviations")
    return build_figure(traces, 300, xaxis=x_axis, yaxis=y_axis, showlegend=True, meta=[format_query_finding(results)])
