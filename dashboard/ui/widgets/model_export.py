"""The control that exports a run's model and thresholds, as a job or as a command to copy."""

from pathlib import Path

import streamlit as st

from core.analysis.open_set.result import OpenSetResult
from core.errors import UserError
from core.export.support import check_model_export
from core.workspace.workspace import Workspace
from dashboard.jobs.command import Command, OptionValues
from dashboard.jobs.runner import find_latest_job
from dashboard.ui.pages.upload.job_list import poll_jobs, submit_command
from dashboard.ui.state.permissions import can_modify_workspace, get_visible_directory, is_local_server
from dashboard.ui.widgets import elements

_DEFAULT_DIRECTORY = "exported-model"


def show_model_export(result: OpenSetResult) -> None:
    """Only a local visitor may start the job, because it writes to a directory of the server."""
    run, workspace = result.run, Workspace()
    title = f"Export of {run.name} on {run.dataset.title}"
    with st.popover("Export the model", icon=":material/deployed_code:", type="tertiary", key="model_export"):
        try:
            check_model_export(run)
        except UserError as error:
            elements.show_note(str(error))
            return
        elements.show_note(
            "This writes model.onnx, and policy.json with a threshold on the score for each gallery size. "
            "Fitted transforms in the model are derived from people’s pictures."
        )
        reference = workspace.load_catalog().get_run_reference(run.metadata)

        def build_command(directory: str, model: str = "") -> Command:
            options: OptionValues = [("run", reference), ("directory", directory), ("model", model)]
            return Command("export-model", [*options, ("false_alarms", f"{result.target_fpir:.6g}")])

        if not (can_modify_workspace() and is_local_server()):
            shell_command = build_command(_DEFAULT_DIRECTORY).format_shell_command(get_visible_directory(workspace))
            st.code(shell_command, language=None, wrap_lines=True)
            return
        job = find_latest_job(title)
        with st.form("model-export", border=False):
            directory = st.text_input("Output directory", str(Path(_DEFAULT_DIRECTORY).resolve())).strip()
            needs_model = job and job.needs_model
            model = st.text_input("Model", help="The path of the run’s .onnx file.") if needs_model else ""
            is_submitted = st.form_submit_button("Export", disabled=bool(job and job.is_active))
        if is_submitted:
            command = build_command(directory or _DEFAULT_DIRECTORY, model.strip())
            with elements.show_user_errors():
                submit_command(title, command, workspace)
                st.rerun()
        if job:
            poll_jobs([job])
