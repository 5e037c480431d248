"""The robustness section of the Mistakes page, and the form that starts its job."""

import streamlit as st

from core.analysis.robustness import RobustnessCurve, load_robustness_curves, sort_by_limit
from core.analysis.slices.attributes import Attributes
from core.api.options import RobustnessOptions
from core.formatting import robustness as formatting
from core.formatting.tables import Table, get_run_fields
from core.workspace.metadata import IMPORTED
from core.workspace.run import Run
from core.workspace.workspace import Workspace
from dashboard.charts.context import PageContext
from dashboard.charts.robustness import plot_robustness
from dashboard.components.robustness import build_level_cards
from dashboard.jobs.command import Command, OptionValues
from dashboard.jobs.runner import JobStatus, find_latest_job
from dashboard.jobs.uploads import Upload
from dashboard.ui.pages.upload.job_list import poll_jobs, submit_command
from dashboard.ui.state.mistakes import MistakesState
from dashboard.ui.state.permissions import can_modify_workspace
from dashboard.ui.widgets import elements, inputs


def show_robustness_section(context: PageContext, run: Run, attributes: Attributes | None) -> None:
    """The chart also has the sidebar's runs. The sentences and the example are those of `run`."""
    caption = "An experiment: the queries are degraded in one way at a time, and the gallery stays as it is."
    elements.show_section("How poor may a picture be?", caption)
    if curves := load_robustness_curves(run):
        if cause_findings := formatting.list_cause_findings(run, attributes):
            elements.show_macro("findings", cause_findings)
        _show_curves(context, run, curves)
    if run.metadata.algorithm == IMPORTED:
        elements.show_note(f"{run.name} was imported, so there is no model to run on degraded queries.")
        return
    workspace = Workspace()
    options: OptionValues = [("run", workspace.load_catalog().get_run_reference(run.metadata))]
    if can_modify_workspace():
        _show_job_form(run, workspace, options, is_repeat=bool(curves))
    elif not curves:
        elements.show_note(f"It has not been run for {run.name}. This command runs it:")
        st.code(Command("robustness", options).format_shell_command(None), language=None, wrap_lines=True)


def _show_curves(context: PageContext, run: Run, curves: dict[str, RobustnessCurve]) -> None:
    curves = {curve.corruption.name: curve for curve in sort_by_limit(curves.values())}
    titles = {name: formatting.CORRUPTION_TEXTS[name].title for name in curves}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        tooltip = "What is done to the queries."
        curve = inputs.select_option(
            "Corruption", curves, MistakesState.get(), "corruption", tooltip, format_func=titles.get, width=320
        )
        records = formatting.build_robustness_records(list(curves.values()))
        table = Table([get_run_fields(run) | record for record in records], {})
        elements.show_csv_download(table.to_frame, "robustness", "All levels as CSV")
    name = curve.corruption.name
    curves_by_run = {item: load_robustness_curves(item).get(name) for item in (run, *context.runs)}
    elements.show_macro("findings", [f"{run.name}: {formatting.describe_limit(curve)}"])
    chart_column, example_column = st.columns(2, gap="medium", vertical_alignment="center")
    with chart_column:
        elements.show_chart(plot_robustness(context, list(filter(None, curves_by_run.values()))), "robustness")
    with example_column:
        elements.show_macro("cards", build_level_cards(curve))
        notes = [
            f"One query at each level, above the rate of {len(curve.queries):,} searches. The dotted line in the chart "
            "is nine tenths of the clean rate, and its bars are 95% intervals."
        ]
        if unmeasured_names := [item.name for item, item_curve in curves_by_run.items() if not item_curve]:
            notes.append(f"Not measured: {', '.join(unmeasured_names)}.")
        elements.show_note(" ".join([*notes, *formatting.list_sampling_notes(curve)]))
    if len(curves) > 1 and curve.has_enough_data:
        elements.show_note(f"All limits of {run.name}, ranked by how early in its tested levels each corruption hurts:")
        elements.show_macro("slices.ranked_findings", formatting.list_limit_findings(curves.values()))


def _show_job_form(run: Run, workspace: Workspace, options: OptionValues, is_repeat: bool) -> None:
    title = f"Robustness of {run.name} on {run.dataset.title}"
    job = find_latest_job(title)
    if job and job.status is not JobStatus.SUCCEEDED:
        poll_jobs([job])
    if job and job.is_active:
        return
    with st.form("robustness-job", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        files = []
        if job and job.needs_model:
            files = st.file_uploader("Model", accept_multiple_files=True, help="The run’s .onnx file and its weights.")
        is_submitted = st.form_submit_button("Repeat the experiment" if is_repeat else "Run the experiment")
        uses_all_queries = st.checkbox(f"All {len(run):,} searches, not a sample of up to {RobustnessOptions.queries}")
    if is_submitted:
        uploads = [Upload(file.name, file.file_id, file.getvalue()) for file in files]
        models: OptionValues = [("model", upload) for upload in uploads if upload.name.lower().endswith(".onnx")]
        command = Command("robustness", [*options, *models, ("queries", uses_all_queries and "all")], uploads)
        with elements.show_user_errors():
            submit_command(title, command, workspace)
            st.rerun()
