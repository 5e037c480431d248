"""The sections of Study and Decide for re-association runs."""

from collections.abc import Mapping, Sequence

import pandas as pd
import streamlit as st

from core.analysis.metric import Metric
from core.analysis.tracks import find_gap_sweeps, select_link_threshold, uses_tracker_output
from core.formatting.findings import build_trend_records
from core.formatting.tracks import format_box_notes, format_gap_findings, format_link_findings
from core.workspace.run import Run
from dashboard.charts.context import PALETTE
from dashboard.charts.trend import plot_trend
from dashboard.ui.state.study import StudyState
from dashboard.ui.widgets import elements, inputs


def show_gap_sweeps(runs_by_label: Mapping[str, Sequence[Run]], metrics: dict[str, Metric]) -> None:
    options = {label: sweeps for label, runs in runs_by_label.items() if (sweeps := find_gap_sweeps(runs))}
    if not options:
        return
    elements.show_section("Accuracy against the gap", "How well each method finds a person again, this much later.")
    with st.container(horizontal=True):
        state = StudyState.get()
        sweeps = inputs.select_option(
            "Sequences", options, state, "gap_dataset", "A dataset with runs at several gaps."
        )
        metric = inputs.select_option("Accuracy", metrics, state, "gap_metric", "What the chart shows.")
    plotted = sorted(sweeps, key=lambda series: -metric.get_value(series.runs[-1]))[: len(PALETTE)]
    elements.show_macro("findings", format_gap_findings(plotted, metric))
    run = plotted[0].runs[0]
    notes = [f"{run.dataset.title}, with 95% intervals that count tracks. A longer gap scores only the longer tracks."]
    notes += format_box_notes(run) if uses_tracker_output(run) else []
    if len(plotted) < len(sweeps):
        notes.append(f"The chart has the best {len(plotted)} of {len(sweeps):,} lines.")
    elements.show_chart(plot_trend(plotted, metric, [], " ".join(notes)), "gaps")
    elements.show_note(" ".join(notes))
    elements.show_csv_download(lambda: pd.DataFrame(build_trend_records(sweeps, metric)), "gaps")


def show_link_threshold(run: Run, target_rate: float) -> None:
    if findings := format_link_findings(select_link_threshold(run, target_rate)):
        elements.show_section("A tracker’s appearance threshold", "The rate of wrong links follows “False alarms”.")
        elements.show_macro("findings", findings)
