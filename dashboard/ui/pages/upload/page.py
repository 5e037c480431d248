"""The Upload page, and the page for an empty workspace."""

import streamlit as st

from core.workspace.catalog import Catalog
from core.workspace.workspace import Workspace
from dashboard.jobs.command import DEMO_COMMAND, Command
from dashboard.ui.pages.upload import job_list
from dashboard.ui.pages.upload.editor import show_form
from dashboard.ui.pages.upload.run_list import show_run_list
from dashboard.ui.state.permissions import can_modify_workspace, get_visible_directory, is_local_server
from dashboard.ui.widgets import elements

_PURPOSE = (
    "Such a model finds the same person again in other pictures. From labelled pictures or your own footage, "
    "ReID Lens shows which model is best, where it fails, and when you may trust it. It tracks nobody."
)


def show_upload_page(workspace: Workspace, catalog: Catalog) -> None:
    elements.load_stylesheet("upload.css")
    storage = "stay on this computer" if is_local_server() else "are stored on the computer that serves this page"
    caption = f"They {storage}, and are sent nowhere else."
    elements.show_macro("upload.heading", "Add your pictures, a model or results", caption)
    with st.container(key="upload-page"):
        with st.container(key="adding"):
            show_form(workspace, catalog)
        job_list.show_jobs()
        job_list.follow_current_job()
        show_run_list(workspace, catalog)


def show_empty_page(workspace: Workspace) -> None:
    elements.load_stylesheet("upload.css")
    elements.show_macro("upload.heading", "ReID Lens measures how well person re-identification models work", _PURPOSE)
    if not can_modify_workspace():
        caption = "This dashboard is read-only. They appear by themselves when such a command has run on its computer."
        elements.show_section("There are no results yet", caption)
        commands = Command("run", [("data", "path/to/pictures")]), Command("import", [("results", "results.npz")])
        directory = get_visible_directory(workspace)
        shell_commands = "\n".join(command.format_shell_command(directory) for command in commands)
        st.code(shell_commands, language=None, wrap_lines=True)
        return
    elements.show_section("There are no results yet")
    job = job_list.get_current_job()
    demo_column, upload_column = st.columns(2, border=True)
    with demo_column:
        elements.show_section("Look around first", "Drawn pedestrians, not real people. It takes about a minute.")
        arguments = "The demo", DEMO_COMMAND, workspace
        st.button("Try the demo", disabled=bool(job and job.is_active), on_click=job_list.start_job, args=arguments)
    with upload_column:
        elements.show_section(
            "Use your own data", "Pictures, a video with its tracks, an ONNX model, or a result file."
        )
        st.button("Add your own", type="primary", on_click=st.session_state.update, kwargs={"next_page": "upload"})
    with st.container(key="upload-page"):
        job_list.show_jobs()
