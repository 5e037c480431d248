"""The frame of every page: navigation, sidebar, notices, workspace polling and cache warm-up."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread
from typing import NamedTuple
from urllib.parse import urlencode
from weakref import WeakSet

import streamlit as st
from streamlit.components.v2 import component

from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.measures import Descriptor
from core.analysis.ambiguity import compute_ambiguity, get_recommended_config
from core.analysis.explanation import is_explainable
from core.analysis.metric import rank_dataset_runs
from core.analysis.slices.columns import get_static_columns
from core.errors import UserError
from core.formatting.findings import format_overview_findings
from core.formatting.tables import build_leaderboard
from core.workspace.catalog import FileState
from core.workspace.run import Run, StoredDataset
from core.workspace.workspace import Workspace
from dashboard.charts.context import DEFAULT_RUN_COUNT, PageContext
from dashboard.components import render_macro
from dashboard.jobs.runner import list_jobs
from dashboard.static import read_assets
from dashboard.ui.pages import ambiguity, compare, dataset, decide, mistakes, model, overview, queries, study
from dashboard.ui.pages.upload.page import show_empty_page, show_upload_page
from dashboard.ui.state import url
from dashboard.ui.state.context import resolve_context
from dashboard.ui.state.permissions import can_modify_workspace
from dashboard.ui.widgets import elements
from dashboard.ui.widgets.sidebar import SidebarControls, show_sidebar

_STYLE = f"<style>{read_assets('style.css', 'app.css')}</style>"
_figure_export = component("print_figure", js=read_assets("drawing.js", "pdf_export.js", "print_figure.js"))
_heartbeat = component("heartbeat", js=read_assets("sidebar_dismissal.js", "heartbeat.js"))
_url_sync = component("url_sync", js=read_assets("url_sync.js"))
_prefetched_datasets = WeakSet[StoredDataset]()
_ALL_CONTROLS = SidebarControls.DATASET | SidebarControls.RUNS | SidebarControls.MEASURE
PAGES: dict[str, tuple[Callable[[PageContext], None], SidebarControls]] = {
    "overview": (overview.show_page, _ALL_CONTROLS),
    "ambiguity": (ambiguity.show_page, _ALL_CONTROLS),
    "queries": (queries.show_page, _ALL_CONTROLS),
    "compare": (compare.show_page, SidebarControls.DATASET | SidebarControls.MEASURE),
    "mistakes": (mistakes.show_page, _ALL_CONTROLS),
    "decide": (decide.show_page, SidebarControls.DATASET),
    "study": (study.show_page, SidebarControls.NONE),
    "dataset": (dataset.show_page, SidebarControls.DATASET),
    "model": (model.show_page, SidebarControls.DATASET),
}


class _WorkspaceStatus(NamedTuple):
    has_active_job: bool
    file_states: tuple[FileState, ...]


def show_app() -> None:
    st.set_page_config(page_title="ReID Lens", page_icon="🔍", layout="wide", initial_sidebar_state=280)
    st.html(_STYLE)
    workspace = Workspace()
    status = _get_workspace_status(workspace)
    catalog = workspace.load_catalog()
    pages = {
        name: st.Page(lambda: None, title=name.capitalize(), url_path=name, default=name == "overview")
        for name in ([*PAGES, "upload"] if can_modify_workspace() else PAGES)
    }
    page = st.navigation(list(pages.values()), position="top")
    page.run()
    hidden_container = st.container(key="unseen")
    show_page, sidebar_controls = PAGES.get(page.url_path or "overview", (None, SidebarControls.NONE))
    if next_page := st.session_state.pop("next_page", None):
        st.switch_page(pages[next_page])
    notice_container = st.container(key="notices")  # always present, so that later elements keep their indices
    context = resolve_context(catalog.runs, SidebarControls.RUNS in sidebar_controls) if catalog.runs else None
    sidebar_container = st.sidebar.container() if context else None
    with elements.show_user_errors():
        if show_page is None:
            show_upload_page(workspace, catalog)
        elif context is None:
            show_empty_page(workspace)
        elif not context.runs:
            elements.show_notice("Choose at least one algorithm in the sidebar.")
        else:
            show_page(context)
    if context and sidebar_container:  # after the page, so that the charts are sent first
        with sidebar_container, elements.show_user_errors():
            show_sidebar(context, sidebar_controls)
    with notice_container:
        measure_notes = context.measure_notes if context and SidebarControls.MEASURE in sidebar_controls else ()
        if page_notice := st.session_state.pop("page_notice", None):  # from the page that navigated here
            elements.show_notice(page_notice)
        if status.has_active_job and context and show_page:
            elements.show_note("A job is still running. Its runs appear here as they finish.")
        for notice in *catalog.error_messages, *url.pop_link_notices(), *measure_notes:
            elements.show_notice(notice)
    with hidden_container:
        _figure_export(key="print_figure")
        query_params = url.build_query_params()
        _url_sync(key="url_sync", data={"query": urlencode(query_params, doseq=True)})
        _poll_workspace(workspace, status, query_params)
    _prefetch_descriptors({run.dataset for run in catalog.runs})


def _prefetch_descriptors(datasets: set[StoredDataset]) -> None:
    """The Dataset page and the report need descriptors that the first run of a large dataset leaves uncomputed."""

    def load_descriptors(stored: StoredDataset) -> None:
        with suppress(UserError):  # the page reports it
            stored.get_descriptor(Descriptor.DENSITY)

    for stored in datasets:
        if stored.has_images and stored not in _prefetched_datasets:
            _prefetched_datasets.add(stored)
            Thread(target=load_descriptors, args=(stored,), daemon=True).start()


def _get_workspace_status(workspace: Workspace) -> _WorkspaceStatus:
    return _WorkspaceStatus(any(job.is_active for job in list_jobs()), workspace.get_file_states())


@st.fragment(run_every="1d")  # with any interval, the frontend requests a full rerun when it reconnects
def _poll_workspace(workspace: Workspace, status: _WorkspaceStatus, query_params: dict[str, list[str]]) -> None:
    """The frontend starts a new session with the query string that `st.query_params` last sent, not with the URL's.

    The first rerun sends none, because url_sync.js is not yet loaded to suppress the history entry.
    """
    if "beat" in st.session_state:
        st.query_params.from_dict(query_params)
    is_polling = _heartbeat(key="beat", on_beat_change=lambda: None).get("beat")
    if is_polling and (_get_workspace_status(workspace), url.build_query_params()) != (status, query_params):
        st.rerun()  # a poll can also deliver input, which changes the state


def warm_caches(runs: Sequence[Run]) -> None:
    """Compute the cached results of the default dataset, in the order in which its pages need them."""
    ranked_runs = rank_dataset_runs(runs, runs[-1].dataset.key)
    with suppress(UserError):  # the page reports it
        render_macro("primer")
        format_overview_findings(ranked_runs)
        build_leaderboard(ranked_runs, AmbiguityConfig.create())
        for run in ranked_runs[:DEFAULT_RUN_COUNT]:
            if config := get_recommended_config(run):
                compute_ambiguity(run, config)
            is_explainable(run)
        if ranked_runs[0].dataset.has_images:
            ranked_runs[0].dataset.read_images([0])
        get_static_columns(ranked_runs[0], None)
