"""The report dialog, and the control that pins a query to the report."""

from dataclasses import replace
from uuid import uuid4

import streamlit as st

from core.analysis.queries import QueryKey, QueryResult
from core.analysis.recommendation import recommend_run
from core.workspace.workspace import Workspace
from dashboard.charts.context import PageContext
from dashboard.report import render_report
from dashboard.report.chapter import Chapter
from dashboard.report.sections import DEFAULT_SECTIONS, OPTIONAL_SECTIONS, SECTIONS
from dashboard.ui.state.context import get_run_options, resolve_context
from dashboard.ui.state.dataset import DatasetState
from dashboard.ui.state.mistakes import MistakesState
from dashboard.ui.state.operating_point import DecideState
from dashboard.ui.state.url import UrlState, url_field
from dashboard.ui.widgets import elements
from dashboard.ui.widgets.attributes import get_attributes

_download = elements.ScriptComponent("drawing.js", "download.js")


class ReportState(UrlState):
    """The dialog's inputs stay out of the URL, so that a shared link reveals no note and includes no pictures."""

    is_open: bool = url_field("report", default=False)


def _get_pins() -> dict[QueryKey, str]:
    return st.session_state.setdefault("pins", {})


def show_report_button(context: PageContext) -> None:
    state = ReportState.get()
    st.button(
        "Share a report", icon=":material/ios_share:", width="stretch", on_click=lambda: state.update(is_open=True)
    )
    if state.is_open:  # on every rerun, since a full rerun would otherwise close the dialog
        _show_report_dialog(context.dataset.key)


@st.dialog("A report to share", width="medium", on_dismiss=lambda: ReportState.get().reset("is_open"))
def _show_report_dialog(dataset_key: str) -> None:
    """The file is sent after a click, because a download button could be served before the last edit arrives."""
    workspace_runs = Workspace().load_catalog().runs  # the page behind an open dialog does not poll
    if not any(run.dataset.key == dataset_key for run in workspace_runs):
        ReportState.get().reset("is_open")
        st.rerun()
    context = resolve_context(workspace_runs, allow_empty=False)
    pins = {key: remark for key, remark in _get_pins().items() if key.dataset_key == dataset_key}
    runs, recommendation = get_run_options(), recommend_run(context.dataset_runs)
    elements.show_note("One HTML file that opens offline and prints. Its first page stands alone.")
    title = st.text_input("Title", key="report_title", placeholder="ReID Lens report", persist_state="session")
    note = st.text_area("Your note", key="report_note", height=80, persist_state="session")
    tooltip = "The sections describe this run, at the thresholds and gallery size of the Decide page."
    default_index = list(runs.values()).index(runs.get(_get_displayed_run_name(), recommendation.run))
    run = runs[st.selectbox("Run in detail", list(runs), default_index, key="report_run", help=tooltip)]
    section_names = st.pills(
        "After the first page",
        OPTIONAL_SECTIONS,
        selection_mode="multi",
        default=DEFAULT_SECTIONS,
        format_func=lambda name: SECTIONS[name].title,
        key="report_sections",
        persist_state="session",
    )
    is_full = st.checkbox("Every chart and table", help="Otherwise the default sections fit five printed pages.")
    elements.show_note(f"Pinned searches: {len(pins)}. Pin one, with a remark, on the Queries page.")
    tooltip = "Anyone who gets the file will see them, with their file names and labels."
    has_images = st.checkbox("Include pictures of people", disabled=not context.dataset.has_images, help=tooltip)
    is_requested = st.button("Download the report", type="primary")
    if pins:
        st.button("Unpin all", on_click=_remove_pins, args=list(pins), type="tertiary")
    if is_requested:
        dataset_state = DatasetState.get()
        chapter = Chapter(
            context if run in context.runs else replace(context, runs=[*context.runs, run]),
            context.dataset_runs,
            recommendation,
            DecideState.get().build_result(run),
            runs.get(dataset_state.run_name, run),
            include_images=has_images,
            is_concise=not is_full,
            pins=pins,
            attributes=get_attributes(context.dataset),
            accepted_issue_count=len(dataset_state.get_accepted_keys(context.dataset.key)),
        )
        with elements.show_user_errors():
            with st.spinner("Writing the report"):
                html = render_report([chapter], title, note, section_names)
            file = {"name": "reidlens-report.html", "type": "text/html", "text": html}
            _download("report-file", file | {"request": uuid4().hex})
            elements.show_note(f"The report is saved, {'with' if has_images else 'without'} pictures of people.")


def _get_displayed_run_name() -> str:
    """Return the run of the current page if that is Mistakes or Decide, else the last one on Decide."""
    is_mistakes_page = (st.context.url or "").endswith("/mistakes")
    return MistakesState.get().run_name if is_mistakes_page else DecideState.get().run_name


def _remove_pins(*keys: QueryKey) -> None:
    for key in keys:
        _get_pins().pop(key, None)


def show_pin_control(result: QueryResult) -> None:
    pins, key = _get_pins(), result.key
    input_key = f"remark-{key.run_path.stem}-{result.row}"

    def save_pin() -> None:
        pins[key] = st.session_state[input_key]

    with st.popover("Pinned" if key in pins else "Pin", icon=":material/push_pin:"):
        with st.form("pin", border=False):
            st.text_input("A remark for the report", pins.get(key, ""), key=input_key)
            st.form_submit_button("Save the remark" if key in pins else "Pin to the report", on_click=save_pin)
        if key in pins:
            st.button("Unpin", on_click=_remove_pins, args=(key,), type="tertiary")
