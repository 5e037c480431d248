"""The Ambiguity page: histograms with draggable thresholds, per-band results, and the queries of a clicked band."""

import re
from functools import partial
from typing import Any

import streamlit as st

from core.ambiguity.config import THRESHOLD_STEPS, AmbiguityConfig
from core.ambiguity.measures import MEASURES
from core.analysis.ambiguity import filter_runs_with_measure
from core.analysis.bands import BANDS, compute_tercile_thresholds
from core.analysis.queries import QueryFilter, QueryResult, find_rows
from core.formatting.findings import format_ambiguity_findings
from core.formatting.query_table import build_query_rows
from core.formatting.runs import format_caveats
from core.formatting.tables import build_band_table
from core.workspace.run import Run
from dashboard.charts.context import PageContext
from dashboard.charts.curves import plot_sensitivity
from dashboard.charts.interactive import BAND_CHART_ASSETS, build_band_chart_data
from dashboard.components import captions, render_macro
from dashboard.components.cards import attach_images, build_gallery_card
from dashboard.ui.state.context import Selection, get_run_label
from dashboard.ui.state.queries import open_queries
from dashboard.ui.state.url import UrlState, url_field
from dashboard.ui.widgets import elements, inputs
from dashboard.ui.widgets.attributes import get_attributes

_PAGE_SIZE = 14
_band_chart = elements.ScriptComponent(*BAND_CHART_ASSETS)


class AmbiguityState(UrlState):
    """listed_range: the band or histogram bar of `listed_run_name` whose queries are listed. See `_parse_range`."""

    listed_run_name: str = url_field("list", default="", per_dataset=True)
    listed_range: str = url_field("within", default="", per_dataset=True)
    page: int = url_field("listed", default=1, per_dataset=True)
    show_sensitivity: bool = url_field("sweep", default=False)


def show_page(context: PageContext) -> None:
    runs, config = context.measurable_runs, context.config
    sentences = (
        format_ambiguity_findings(context.get_default_run(runs), config) if runs else _describe_missing_measure(context)
    )
    elements.show_heading(context, sentences, format_caveats(context.runs, config))
    if not runs:
        return
    if note := elements.format_hidden_runs_note(context):
        elements.show_note(note)
    state, run_names = AmbiguityState.get(), [get_run_label(run) for run in runs]
    run_name, range_text = state.listed_run_name, state.listed_range
    if not (query_filter := _parse_range(range_text) if run_name in run_names else None):
        state.reject("listed_run_name", "listed_range")

    def on_thresholds(steps: list[int]) -> None:
        Selection.get().set_thresholds(config.measure.name, *(step / THRESHOLD_STEPS for step in steps))

    def on_selection(selection: dict[str, Any]) -> None:
        state.update(listed_run_name=run_names[selection["run"]], listed_range=selection["within"], page=1)

    highlight = {"selection": {"run": run_names.index(run_name), "within": range_text}} if query_filter else {}
    _band_chart("live", build_band_chart_data(context) | highlight, thresholds=on_thresholds, selection=on_selection)
    with st.container(horizontal=True, vertical_alignment="center"):
        _show_threshold_presets(runs, config)
        elements.show_csv_download(lambda: build_band_table(runs, config), "bands")
    with st.container(key="selection"):
        if query_filter:
            _show_query_gallery(runs[run_names.index(run_name)], config, query_filter)
    title, caption = captions.SENSITIVITY
    tooltip = "Show how the bands change with M and the stripes."
    if config.measure.is_striped:
        inputs.show_toggle(title, state, "show_sensitivity", tooltip)
    if config.measure.is_striped and state.show_sensitivity:
        elements.show_note(caption)
        elements.show_chart(plot_sensitivity(context), "sensitivity")


def _describe_missing_measure(context: PageContext) -> list[str]:
    advice = "Import scores, or give the images with --dataset."
    if names := [name for name in MEASURES if filter_runs_with_measure(context.runs, AmbiguityConfig.create(name))]:
        advice = f"Choose the {names[0]} measure in the sidebar."
    return [f"These results have no {context.config.measure.name} ambiguity.", advice]


def _show_threshold_presets(runs: list[Run], config: AmbiguityConfig) -> None:
    label = "Paper’s thresholds" if config.measure.name == "hue" else "Default thresholds"
    low, high = config.measure.thresholds
    set_thresholds = partial(Selection.get().set_thresholds, config.measure.name)
    st.button(label, on_click=set_thresholds, args=(low, high), help=f"{low} and {high}.")
    st.button(
        "Three equal groups",
        on_click=lambda: set_thresholds(*compute_tercile_thresholds(runs, config)),
        help="Put about a third of the searches in each band.",
    )


def _parse_range(text: str) -> QueryFilter | None:
    """Parse a band's name, or a histogram bar's range in hundredths such as "61-62"."""
    if match := re.fullmatch(r"(\d{1,3})-(\d{1,3})", text):
        return QueryFilter(step_range=(int(match[1]), int(match[2])))
    return QueryFilter(band=text) if text in BANDS else None


def _show_query_gallery(run: Run, config: AmbiguityConfig, query_filter: QueryFilter) -> None:
    rows, (lower, upper) = find_rows(run, config, query_filter), query_filter.step_range
    range_text = f"ambiguity from {max(lower - 1, 0) / THRESHOLD_STEPS:.2f} to {upper / THRESHOLD_STEPS:.2f}"
    title = f"{query_filter.band} ambiguity" if query_filter.band else range_text
    elements.show_section(f"{run.name}: {len(rows):,} searches with {title}", "Click one to see its answers.")
    if not len(rows):
        elements.show_note("No search fits.")
        return
    card_container = st.container()
    with st.container(horizontal=True, vertical_alignment="center"):
        page_rows = rows[inputs.show_pagination(len(rows), _PAGE_SIZE, AmbiguityState.get(), "page")].tolist()
        attributes, label = get_attributes(run.dataset), f"These {len(rows):,} as CSV"
        elements.show_csv_download(lambda: build_query_rows(run, rows, config, attributes), "searches", label)
    with card_container:
        (cards,) = attach_images(
            run.dataset, [[build_gallery_card(QueryResult(run, row), config) for row in page_rows]]
        )
        html = render_macro("gallery", dict(zip(page_rows, cards, strict=True)))
        elements.show_picker(html, "listed-gallery", lambda row: open_queries(run, query_filter, row))
