"""The Study page: a table of methods by datasets, and a metric's trend along a setting or a tag."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd
import streamlit as st

from core.analysis.comparison.study_table import StudyTable, group_benchmarks, list_tag_names
from core.analysis.metric import MAP, MINP, Metric
from core.analysis.trends import Series, find_regressions, find_trends
from core.formatting.findings import (
    build_trend_records,
    describe_best_run,
    describe_regression,
    list_regression_findings,
)
from core.formatting.runs import TRANSDUCTIVE_NOTE, format_camera_suffix
from core.formatting.study_table import (
    STUDY_TABLE_EXPORTERS,
    format_study_headline,
    list_study_findings,
    list_study_notes,
)
from core.workspace.run import Run
from dashboard.charts.context import PALETTE, PageContext
from dashboard.charts.trend import plot_trend
from dashboard.ui.state.context import index_dataset_keys
from dashboard.ui.state.study import NO_GROUPING, StudyState
from dashboard.ui.widgets import elements, inputs
from dashboard.ui.widgets.tracks import show_gap_sweeps

_METRICS = {metric.label: metric for metric in (*map(Metric, (1, 5, 10, 20)), MAP, MINP)}
_MAX_METHODS, _MAX_BENCHMARKS, _MAX_SENTENCES = 15, 12, 6
_FORMATS = {".tex": ("LaTeX", "application/x-tex"), ".md": ("Markdown", "text/markdown"), ".csv": ("CSV", "text/csv")}


def show_page(context: PageContext) -> None:
    elements.load_stylesheet("study.css")
    runs_by_key: dict[str, list[Run]] = defaultdict(list)
    for run in context.workspace_runs:
        runs_by_key[run.dataset.key].append(run)
    runs_by_label = {label: runs_by_key[key] for label, key in index_dataset_keys(context.workspace_runs).items()}
    header, state = st.container(), StudyState.get()
    study = _show_study_table(context.workspace_runs, state)
    with header:
        elements.show_macro("conclusion", [format_study_headline(study), *list_study_findings(study)[:_MAX_SENTENCES]])
        notices = [
            f"{label}: {text}" for label, runs in runs_by_label.items() for text in list_regression_findings(runs)
        ]
        for notice in notices[:_MAX_SENTENCES]:
            elements.show_notice(notice)
        if remaining_notices := notices[_MAX_SENTENCES:]:
            with st.expander(f"More clear falls: {len(remaining_notices):,}"):
                elements.show_macro("findings", remaining_notices)
    show_gap_sweeps(runs_by_label, _METRICS)
    _show_trend(runs_by_label, state)


def _select_tags(runs: Sequence[Run], state: StudyState) -> tuple[str | None, list[str]]:
    """Return the tag that names a method, and the tags that are ablation columns."""
    if not (tags := list_tag_names(runs)):
        return None, []
    options = {NO_GROUPING: None, **{tag: tag for tag in tags}}
    tooltip = "Runs with the same value of this tag are training seeds of one method, unless they differ otherwise."
    group_by = inputs.select_option("Group by", options, state, "group_by", tooltip)
    tooltip, other_tags = "Tags to show as columns, as in an ablation.", [tag for tag in tags if tag != group_by]
    return group_by, inputs.select_multiple(
        "Tag columns", other_tags, state, "tag_columns", tooltip, placeholder="None"
    )


def _show_study_table(runs: Sequence[Run], state: StudyState) -> StudyTable:
    caption = (
        "Runs with the same name, or the same value of the Group by tag, share a row. Small figures are 95% intervals."
    )
    elements.show_section("Methods by datasets", caption)
    with st.container(horizontal=True):
        tooltip = (
            "Rank 5 counts a search as right if the person is among the first 5 answers. mAP counts every picture."
        )
        labels = inputs.select_multiple("Metrics", _METRICS, state, "metrics", tooltip, ["Rank 1", "mAP"]) or ["Rank 1"]
        benchmarks = group_benchmarks(runs, *_select_tags(runs, state))
        names: list[str] = list(dict.fromkeys(str(name) for benchmark in benchmarks for name in benchmark.groups))
        methods = inputs.select_multiple(
            "Methods", names, state, "methods", "The rows of the table.", placeholder="The best ones"
        )
    if methods:
        benchmarks = [
            replace(benchmark, groups=groups)
            for benchmark in benchmarks
            if (groups := {name: group for name, group in benchmark.groups.items() if name in methods})
        ]
    largest = sorted(benchmarks, key=lambda benchmark: -len(benchmark.groups))[:_MAX_BENCHMARKS]
    metrics, max_methods = [_METRICS[label] for label in labels], None if methods else _MAX_METHODS
    benchmarks_in_order = [benchmark for benchmark in benchmarks if benchmark in largest]
    study = StudyTable(benchmarks_in_order, metrics, max_methods, is_selection=0 < len(methods) < len(names))
    elements.show_macro("study.table", study)
    notes = list(list_study_notes(study))
    if hidden_count := len(benchmarks) - len(largest):
        notes.append(f"{hidden_count:,} datasets with fewer runs are left out.")
    if hidden_count or study.omitted_count:
        notes.append("Choose others under Methods, or write them all with reidlens table.")
    elements.show_note(" ".join(notes))
    with st.container(horizontal=True):
        for suffix, (label, mime) in _FORMATS.items():
            elements.show_download(label, partial(STUDY_TABLE_EXPORTERS[suffix], study), f"study{suffix}", mime)
    return study


def _show_trend(runs_by_label: dict[str, list[Run]], state: StudyState) -> None:
    title = "Along a setting or a training"
    options: dict[str, list[Series]] = {}
    for label, runs in reversed(runs_by_label.items()):
        for hyperparameter, all_series in find_trends(runs).items():
            name, kind = f"{hyperparameter.name} on {label}", "tag" if hyperparameter.is_tag else "setting"
            options[f"{name} (the {kind})" if name in options else name] = all_series
    if not options:
        advice = "Run a matcher with several values, as in --set stripes=4,8, or log checkpoints with --tag epoch=10."
        elements.show_section(title, f"No runs on the same splits differ in one setting or numeric tag. {advice}")
        return
    elements.show_section(title)
    with st.container(horizontal=True):
        tooltip = "A setting or a numeric tag in which runs differ."
        all_series = inputs.select_option("Along", options, state, "trend", tooltip)
        metric = inputs.select_option("Metric", _METRICS, state, "trend_metric", "What the chart shows.")
    best_series = sorted(all_series, key=lambda series: -max(map(metric.get_value, series.runs)))[: len(PALETTE)]
    plotted = [series for series in all_series if series in best_series]
    regressions = find_regressions(plotted, metric)
    findings = [describe_best_run(plotted, metric), *map(describe_regression, regressions)]
    if not regressions and plotted[0].is_numeric:
        findings.append("There is no clear fall.")
    elements.show_macro("findings", findings)
    protocols = " and ".join(dict.fromkeys(series.runs[0].metadata.protocol_name for series in plotted))
    cameras = format_camera_suffix([series.runs[0] for series in plotted])
    caption = f"{plotted[0].runs[0].dataset.title}, {protocols} protocol{cameras}, with 95% intervals."
    for series in plotted:
        if series.runs[0].metadata.is_transductive:
            caption += f" {series.label or series.runs[0].name} {TRANSDUCTIVE_NOTE}."
    elements.show_chart(plot_trend(plotted, metric, regressions, caption), "trend")
    if len(plotted) < len(all_series):
        caption += f" The chart has the best {len(plotted)} of {len(all_series):,} lines."
    caption += " Two runs can differ clearly though their intervals overlap, as the test pairs their searches."
    elements.show_note(caption)
    elements.show_csv_download(lambda: pd.DataFrame(build_trend_records(all_series, metric)), "trend")
