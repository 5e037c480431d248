"""The Decide page: open-set thresholds, gallery size, verification rates, calibration and manual review."""

from dataclasses import replace

import streamlit as st

from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.measures import MEASURES
from core.analysis.ambiguity import get_recommended_config, get_unavailable_reason
from core.analysis.confidence import compute_calibration_error
from core.analysis.open_set import thresholds
from core.analysis.open_set.gallery_size import get_max_gallery_size
from core.analysis.open_set.probes import get_score_unit
from core.analysis.open_set.result import CRITERIA, OpenSetResult
from core.formatting import open_set as formatting
from core.formatting.findings import format_review_finding
from core.formatting.numbers import format_percent
from core.formatting.runs import format_split_caveats, format_transductive_notes, format_unavailable_reason
from core.formatting.tables import Table, build_prediction_table, get_run_fields
from core.workspace.run import Run
from dashboard.charts.context import PageContext
from dashboard.charts.curves import plot_calibration, plot_identification_rate, plot_review_curve
from dashboard.charts.gallery_size import build_gallery_size_chart_data
from dashboard.charts.interactive import build_threshold_chart_data
from dashboard.components import captions
from dashboard.components.cards import build_boundary_cards
from dashboard.ui.state.context import get_query_run
from dashboard.ui.state.operating_point import DecideState
from dashboard.ui.widgets import elements, inputs
from dashboard.ui.widgets.model_export import show_model_export
from dashboard.ui.widgets.tracks import show_link_threshold

_FPIR_PRESETS = 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5
_BOUNDARY_PROBE_COUNT = 6
_threshold_chart = elements.ScriptComponent(
    "drawing.js", "handle.js", "threshold_chart.js", "threshold_chart_component.js", "threshold_chart.css"
)
_gallery_size_chart = elements.ScriptComponent(
    "drawing.js", "handle.js", "gallery_size_chart.js", "gallery_size_chart.css"
)


def show_page(context: PageContext) -> None:
    header, state = st.container(), DecideState.get()
    result = _select_result(context, state)
    run = result.run
    context = replace(context, runs=[item for item in context.dataset_runs if item is run or item in context.runs])
    scored_runs = [item for item in context.runs if not item.metadata.ranks_only]
    with header:
        headline = formatting.format_trust_finding(result)
        if run.metadata.ranks_only:
            elements.show_heading(context, [headline, "Import its distances, similarities or features."], runs=[run])
        else:
            findings = [headline, *formatting.format_rule_summary(result)]
            elements.show_heading(context, findings, formatting.format_open_set_caveats(result), [run])
    if run in scored_runs:
        show_link_threshold(run, result.target_fpir)
        gallery_container = st.container(key="gallery-size")  # filled second, because its table is the slower one
        _show_operating_point(result, state)
        with gallery_container:
            _show_gallery_size(result, state)
    if scored_runs:
        title, caption = captions.IDENTIFICATION_RATE
        notes = [caption, *format_split_caveats(scored_runs), *format_transductive_notes(scored_runs)]
        notes += formatting.format_approximation_notes(scored_runs)
        if len(context.runs) < len(context.dataset_runs):
            notes.append(f"This shows {len(context.runs)} of {len(context.dataset_runs):,} runs, as on Overview.")
        elements.show_section(title, " ".join(notes))
        elements.show_chart(plot_identification_rate(context, scored_runs), "found")
    if run in scored_runs:
        left_column, right_column = st.columns(2, gap="medium")
        with left_column:
            _show_verification(context, run)
        with right_column:
            _show_calibration(context, run)
    if get_recommended_config(run):
        _show_review(context, run, state)


def _select_result(context: PageContext, state: DecideState) -> OpenSetResult:
    with st.container(horizontal=True):
        default_run = get_query_run(context.runs) or context.get_default_run(context.runs)
        tooltip = "Whose thresholds to set."
        run = inputs.select_run("Algorithm", context.dataset_runs, state, "run_name", tooltip, default_run)
        if state.gallery_size and (run.metadata.ranks_only or state.gallery_size > get_max_gallery_size(run)):
            state.reject("gallery_size")
        result = state.build_result(run)
        inputs.select_value(
            "Cut on",
            CRITERIA,
            state,
            "criterion",
            "Doubt weighs the first score against the other answers’. Auto takes whichever finds more.",
            on_change=lambda: state.set_targets(result.target_fpir, result.max_rejected_rate),
        )
        # A drag replaces the widget. Otherwise a request sent before the reply would select the previous rate again.
        key = f"false_alarms-{state.accept_threshold}"
        st.selectbox(
            "False alarms",
            format_func=format_percent,
            help="The share of strangers that may be accepted.",
            **inputs.bind_option(
                key, sorted({*_FPIR_PRESETS, result.target_fpir}), result.target_fpir, state.set_targets
            ),
        )
    return result


def _show_operating_point(result: OpenSetResult, state: DecideState) -> None:
    run, probes = result.run, result.probes
    if result.gallery_size is None:
        _threshold_chart(
            "threshold_chart",
            build_threshold_chart_data(result),
            thresholds=lambda risks: state.set_thresholds(result, risks),
            non_mated_rate=lambda rate: state.update(non_mated_fraction=float(rate)),
        )
    elements.show_notice(formatting.format_gallery_finding(result))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button(
            f"Back to {format_percent(state.target_fpir)} false alarms",
            on_click=lambda: state.set_targets(state.target_fpir),
            disabled=state.accept_threshold is None,
        )
        elements.show_download("This rule as JSON", lambda: _serialize_rule(result), "rule.json", "application/json")
        show_model_export(result)
    if run.dataset.has_images and result.gallery_size is None:
        elements.show_section(*captions.BOUNDARY)
        boundary = thresholds.find_boundary_probes(probes, result.operating_point.accept, _BOUNDARY_PROBE_COUNT)
        for title, indices in zip(("Just accepted", "Just not accepted"), boundary, strict=True):
            elements.show_note(title if len(indices) else f"{title}: none.")
            elements.show_macro("groups", build_boundary_cards(run, probes, indices))


def _show_gallery_size(result: OpenSetResult, state: DecideState) -> None:
    _gallery_size_chart(
        "gallery_size_chart",
        build_gallery_size_chart_data(result),
        gallery_size=lambda size: state.update(gallery_size=int(size or 0)),
        queries_per_day=lambda count: state.update(queries_per_day=int(count)),
        non_mated_rate=lambda rate: state.update(non_mated_fraction=float(rate)),
    )


def _serialize_rule(result: OpenSetResult) -> str:
    from core.analysis.open_set.saved_rule import SavedRule  # imports pydantic

    return SavedRule.from_result(result).to_json()


def _show_verification(context: PageContext, run: Run) -> None:
    title, caption = captions.VERIFICATION
    if len(run.splits) > 1:
        caption += " Each trial has its own threshold, and this is their median."
    if thresholds.has_sampled_pairs(run):
        caption += " The pairs beyond each search’s best 100 answers are sampled."
    if run.results[0].ranking.remainder.is_approximate:
        caption += " Format 1 keeps too little for looser thresholds."
    elements.show_section(title, caption)
    rows = [
        get_run_fields(run)
        | {"fpr": point.fpr, "percent": 100 * point.fpr, "threshold": point.threshold}
        | {"tpr": point.tpr.value, "lower": point.tpr.lower, "upper": point.tpr.upper}
        for point in thresholds.compute_verification_points(run)
    ]
    columns = {
        "Different people passed (FPR)": "{percent:g}%",
        f"Threshold ({get_score_unit(run)})": "{threshold:.4g}",
        "Same person passed (TPR)": "{tpr:.1%}",
        "95% interval": "{lower:.1%}–{upper:.1%}",
    }
    if rows:
        elements.show_table(context, Table(rows, columns), "pairs")
    else:
        elements.show_note(f"{run.name} has too few pairs with a score.")


def _show_calibration(context: PageContext, run: Run) -> None:
    title, caption = captions.CALIBRATION
    if reason := get_unavailable_reason(run, MEASURES["doubt"]):
        elements.show_section(title, f"{run.name} {format_unavailable_reason(reason, MEASURES['doubt'])}.")
    else:
        caption = f"It is {100 * compute_calibration_error(run):.1f} points off on average. {caption}"
        elements.show_section(title, caption)
        elements.show_chart(plot_calibration(context, run), "calibration")


def _show_review(context: PageContext, run: Run, state: DecideState) -> None:
    elements.show_section(*captions.REVIEW)
    elements.show_chart(plot_review_curve(context), "review")
    tooltip = "The most doubtful go first."
    inputs.show_slider("Share reviewed", state, "reviewed_percent", tooltip, format="%d%%")
    elements.show_section(format_review_finding(run, state.reviewed_percent))
    elements.show_section(f"Which measure predicts the mistakes of {run.name}?", captions.AUROC)
    elements.show_table(context, build_prediction_table(run, AmbiguityConfig.create()), "measures")
