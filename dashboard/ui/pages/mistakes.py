"""The Mistakes page: the weak slices and error types of one run."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from core.analysis.slices.attributes import Attributes
from core.analysis.slices.columns import get_columns
from core.analysis.slices.discovery import MAX_FINDINGS, compute_slices, find_weak_slices
from core.formatting import slices as formatting
from core.formatting.runs import format_run_caveats
from core.formatting.tables import build_slice_table
from core.workspace.run import Run
from core.workspace.workspace import Workspace
from dashboard.charts.context import PageContext
from dashboard.components import captions, render_macro
from dashboard.components.slices import SliceComponents
from dashboard.ui.state.context import get_query_run
from dashboard.ui.state.mistakes import MistakesState
from dashboard.ui.state.permissions import get_visible_directory
from dashboard.ui.state.queries import open_queries
from dashboard.ui.widgets import elements, inputs
from dashboard.ui.widgets.attributes import get_attributes, show_attributes_form
from dashboard.ui.widgets.robustness import show_robustness_section

_PAGE_SIZE = 24


def show_page(context: PageContext) -> None:
    elements.load_stylesheet("slices.css")
    header, runs, attributes = st.container(), context.dataset_runs, get_attributes(context.dataset)
    state, tooltip = MistakesState.get(), "Whose mistakes are shown."
    default_run = get_query_run(runs) or context.get_default_run(runs)
    run = inputs.select_run("Algorithm", runs, state, "run_name", tooltip, default_run, width=320)
    with header:
        sentences = [
            formatting.format_slices_headline(run, attributes),
            formatting.describe_error_count(run, attributes),
        ]
        sentences += formatting.list_same_camera_findings(run)
        elements.show_heading(context, sentences, format_run_caveats([run], context.config), [run])

    def show_section(title: str, caption: str, macro: str, build: Callable[[SliceComponents], Any], key: str) -> None:
        components = SliceComponents(run, attributes)
        if content := build(components):
            elements.show_section(title, caption)
            _show_slice_picker(components, render_macro(f"slices.{macro}", content), key)

    caption = formatting.OVERLAP_CAVEAT
    if (slice_count := len(find_weak_slices(run, attributes))) > MAX_FINDINGS:
        caption = f"These are the first {MAX_FINDINGS} of {slice_count}. {caption}"
    if context.dataset.has_images:
        caption += " The pictures are failed queries, with the right person’s rank."
    title, caption = "The slices that cost most", f"{caption} Click one to see its searches."
    show_section(title, caption, "examples", SliceComponents.build_weak_slice_examples, "findings")
    for command in formatting.list_suggested_commands(run, attributes, get_visible_directory(Workspace())):
        elements.show_macro("slices.suggested_command", command)
    _show_column_slices(context, run, attributes)
    show_robustness_section(context, run, attributes)
    show_section(*captions.ERROR_TYPES, "bars", SliceComponents.build_error_type_bars, "kinds")
    show_section(*captions.CAMERAS, "matrix", SliceComponents.build_camera_matrix, "cameras")
    show_section(*captions.CONFUSIONS, "examples", SliceComponents.build_confusion_examples, "confused")


def _show_column_slices(context: PageContext, run: Run, attributes: Attributes | None) -> None:
    caption = (
        "The solid line is the 95% interval, and the dotted line the rate over all searches. "
        "Orange marks a finding. Click a bar to see its searches."
    )
    elements.show_section("How often is the first answer right in each slice?", caption)
    state, columns = MistakesState.get(), get_columns(run, context.config, attributes)
    options = {
        name: column
        for name, column in columns.items()
        if name != "answer_kind" and (len(column.values) > 1 or column.is_user_defined)
    } or {"matches": columns["matches"]}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        titles = {name: formatting.format_column_title(column) for name, column in options.items()}
        tooltip, reset_page = "What to group the searches by.", lambda: state.reset("page")
        column = inputs.select_option(
            "Slice by", options, state, "column_name", tooltip, format_func=titles.get, on_change=reset_page, width=320
        )
        show_attributes_form(context.dataset)
        elements.show_csv_download(
            lambda: build_slice_table(run, context.config, attributes).to_frame(), "slices", "All slices as CSV"
        )
    bar_container = st.container()
    slices, components = list(compute_slices(run, column).values()), SliceComponents(run, attributes)
    page = inputs.show_pagination(len(slices), _PAGE_SIZE, state, "page")
    with bar_container:
        _show_slice_picker(components, render_macro("slices.bars", components.build_bars(slices[page])), "bars")
        if null_count := int((column.groups.codes < 0).sum()):
            elements.show_note(f"{null_count:,} of the {len(run):,} searches have no value here, and are in no bar.")
        if not column.is_testable:
            elements.show_note("These values can follow from the answers, so they are shown but never a finding.")


def _show_slice_picker(components: SliceComponents, html: str, key: str) -> None:
    def on_pick(index: int) -> None:
        for query_filter in components.targets[index : index + 1]:
            open_queries(components.run, query_filter)

    elements.show_picker(html, f"mistakes-{key}", on_pick)
