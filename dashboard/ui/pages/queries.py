"""The Queries page: one query's candidates under every selected run, within a filtered list."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import streamlit as st

from core.ambiguity.config import THRESHOLD_STEPS
from core.analysis.ambiguity import has_measure
from core.analysis.bands import BANDS
from core.analysis.explanation import is_explainable
from core.analysis.queries import (
    RANK_RANGES,
    Baseline,
    QueryFilter,
    QueryResult,
    SortOrder,
    find_rows,
    get_sort_keys,
    strip_person_prefix,
)
from core.analysis.slices.columns import Column, get_columns, get_static_columns
from core.formatting.findings import describe_query, format_query_headline
from core.formatting.query_table import build_query_rows
from core.formatting.runs import TRANSDUCTIVE_NOTE
from core.formatting.slices import describe_slice, format_column_title, format_slice_label
from core.workspace.run import Run
from dashboard.charts.context import PageContext
from dashboard.charts.query import plot_score_gaps, plot_stripe_values
from dashboard.components import captions, cards, render_macro
from dashboard.components.cards import StripOptions
from dashboard.ui.pages.model import open_model_page
from dashboard.ui.state.context import (
    get_query_run,
    get_run_label,
    get_run_options,
    get_selected_query,
    resolve_query,
    set_selected_query,
)
from dashboard.ui.state.queries import ANY, QueriesState
from dashboard.ui.widgets import elements, inputs
from dashboard.ui.widgets.attributes import get_attributes, show_attributes_form
from dashboard.ui.widgets.report_form import show_pin_control

_BOXPLOTS_PER_ROW = 4
_PAGE_SIZE = 14
_stepper = elements.ScriptComponent("drawing.js", "stepper.js")


def show_page(context: PageContext) -> None:
    header, state, config = st.container(key="search-heading"), QueriesState.get(), context.config
    toolbar = st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall", key="toolbar")
    with toolbar:
        run = _select_run(context, state)
        query_filter = _show_filter_controls(context, state, run)
        options = _select_strip_options(state, context.dataset.has_images)
    columns = get_columns(run, config, query_filter.attributes) if query_filter.column_values else {}
    _show_active_filters(context, state, run, query_filter, columns)
    rows = find_rows(run, config, query_filter, get_selected_query(run))
    if not len(rows):
        with header:
            _show_empty_list(context, run, [name for name in query_filter.column_values if name not in columns])
        return

    selected, notices = resolve_query(run, fallback=QueryResult(run, int(rows[0])))
    if selected.row not in rows:  # a link may select another trial of a listed query
        rows = find_rows(run, config, query_filter, selected)
    if selected.row not in rows:
        notices.append("This search does not fit the filters, so the list leaves it out.")
    leading_runs = [run, query_filter.baseline.run] if query_filter.baseline else [run]
    results_by_run = {item: selected.find_in_run(item) for item in [*leading_runs, *context.runs]}
    results = [result for result in results_by_run.values() if result]
    with header:
        elements.show_heading(context, [format_query_headline(results), describe_query(selected)], notices, [run])
    with toolbar:
        show_pin_control(selected)
    _show_stepper(rows.tolist(), selected, query_filter.unique_queries)
    explainable_indices = [index for index, result in enumerate(results) if is_explainable(result.run)]
    html = render_macro("strips", cards.build_candidate_strips(context, results, options), explainable_indices)
    elements.show_picker(html, "strips", lambda index: open_model_page(results[index]))
    note = f"{captions.CANDIDATES} " + f"{captions.BOXPLOT} " * options.show_boxplots
    if any(result.run.metadata.is_transductive for result in results):
        note += f"A run marked § {TRANSDUCTIVE_NOTE}. "
    if missing_names := [item.name for item, result in results_by_run.items() if not result]:
        note += f"Not tested on this split, and so not shown: {', '.join(missing_names)}. "
    elements.show_note(note + elements.format_hidden_runs_note(context))
    _show_charts(context, results, options)
    label = f"The {len(rows):,} listed as CSV"
    elements.show_csv_download(lambda: build_query_rows(run, rows, config, query_filter.attributes), "searches", label)


def _select_run(context: PageContext, state: QueriesState) -> Run:
    def swap_baseline() -> None:
        if state.run_name == state.baseline_name:
            state.baseline_name = get_run_label(run)
            set_selected_query(None)

    names = state.run_name, state.baseline_name  # both runs of a comparison are shown, even if they are not selected
    runs = [
        run for name, run in get_run_options().items() if run in context.runs or (state.baseline_name and name in names)
    ]
    tooltip = "Whose ranks and ambiguity filter and order the list. Its answers come first."
    default_run = get_query_run(runs) or context.get_default_run(runs)
    run = inputs.select_run("Searches of", runs, state, "run_name", tooltip, default_run, on_change=swap_baseline)
    return run


def _show_empty_list(context: PageContext, run: Run, missing_columns: list[str]) -> None:
    if not missing_columns:
        elements.show_heading(context, [f"No search of {run.name} fits these filters.", "Click a filter to remove it."])
        return
    headline = f"This list needs the column “{missing_columns[0]}”, which is not loaded."
    advice = (
        "Your own columns are not stored, and a link does not hold them. Add their file again, or remove the filter."
    )
    elements.show_heading(context, [headline, advice])
    show_attributes_form(context.dataset)


def _select_strip_options(state: QueriesState, has_images: bool) -> StripOptions:
    with st.popover("Show", icon=":material/visibility:"):
        inputs.show_slider("Answers", state, "candidate_count", "How many each row shows.")
        inputs.show_toggle("File names", state, "show_names", "Write each picture’s file name under it.")
        tooltip = "Draw the stripes that ambiguity compares on the pictures, and add large boxplots to download."
        inputs.show_toggle("Stripes on the pictures", state, "show_stripes", tooltip, disabled=not has_images)
    return StripOptions(
        state.candidate_count, state.show_stripes and has_images, state.show_names or not has_images, has_images
    )


def _show_stepper(rows: list[int], selected: QueryResult, unique_queries: bool) -> None:
    """Show the page of thumbnails that contains `selected`, with buttons and keys to step through all `rows`."""
    run, index = selected.run, rows.index(selected.row) if selected.row in rows else -1
    start = max(index, 0) // _PAGE_SIZE * _PAGE_SIZE
    thumbnails = [cards.build_thumbnail_card(QueryResult(run, row)) for row in rows[start : start + _PAGE_SIZE]]
    (thumbnails,) = cards.attach_images(run.dataset, [thumbnails])
    remark = ", each picture once" if unique_queries and len(run.splits) > 1 else ""
    html = render_macro("stepper", dict(enumerate(thumbnails, start)), index, len(rows), remark)
    data = {"html": html, "index": index, "count": len(rows), "pageSize": _PAGE_SIZE}
    _stepper("stepper", data, index=lambda index: set_selected_query(QueryResult(run, rows[min(index, len(rows) - 1)])))


def _show_charts(context: PageContext, results: list[QueryResult], options: StripOptions) -> None:
    config, has_images = context.config, context.dataset.has_images
    if not has_images:
        elements.show_notice("These results came without pictures. To see them, import again with --dataset.")
    if options.show_stripes:
        quantity = config.stripe_measure.name.removeprefix("circular-")
        caption = f"The colours beside each picture show each stripe’s {quantity}. {captions.BOXPLOT}"
        elements.show_section(f"The {quantity} of the best {config.top_m} people, stripe by stripe", caption)
        for start in range(0, len(results), _BOXPLOTS_PER_ROW):
            figure = plot_stripe_values(context, results[start : start + _BOXPLOTS_PER_ROW])
            elements.show_chart(figure, f"boxplot-{start}")
    scored_results = [result for result in results if not result.run.metadata.ranks_only]
    if scored_results and (config.measure.descriptor is None or not has_images):
        elements.show_section("How narrowly the first answer won", "A flat line means a close race.")
        elements.show_chart(plot_score_gaps(context, scored_results), "scores")


def _show_filter_controls(context: PageContext, state: QueriesState, run: Run) -> QueryFilter:
    kwargs: dict[str, Any] = {"on_change": lambda: set_selected_query(None)}
    band_kwargs: dict[str, Any] = kwargs | {"disabled": not has_measure(run, context.config.measure)}
    baseline = state.resolve_baseline(run)
    sort_keys = get_sort_keys(run, context.config, baseline)
    inputs.select_value("Order", sort_keys, state, "order", "Which searches come first.", width=180, **kwargs)
    tooltip = "A person’s label, as it stands under their pictures. Press Enter to search."
    inputs.show_text_input("Person", state, "person_id", tooltip, placeholder="Label", width=100, **kwargs)
    with st.popover("Filter", icon=":material/filter_list:", key="filtering", on_change="rerun"):
        with st.container(horizontal=True, width=420):
            if st.session_state.filtering:  # only when open, because the columns may have to read all images
                _show_column_filter(state, run)
        inputs.select_value("Rank of the right person", RANK_RANGES, state, "rank_range", "Only these ranks.", **kwargs)
        inputs.select_value("Band", [ANY, *BANDS], state, "band", "Only this band.", **band_kwargs)
        inputs.show_slider("Ambiguity above", state, "min_ambiguity", "Hide clearer searches.", **band_kwargs)
        inputs.show_slider("Ambiguity up to", state, "max_ambiguity", "Hide more ambiguous searches.", **band_kwargs)
        inputs.show_text_input("File name contains", state, "name", "Any part of the query’s name.", **kwargs)
        inputs.show_toggle("Each picture once", state, "unique_queries", "Hide a query’s other trials.", **kwargs)

    def set_order(order: SortOrder) -> None:
        state.order = order
        set_selected_query(None)

    for label, order in ("Highest", SortOrder.MOST_AMBIGUOUS), ("Lowest", SortOrder.LEAST_AMBIGUOUS):
        tooltip = f"Show the listed search with the {label.lower()} ambiguity rate."
        st.button(f"{label} AR", disabled=band_kwargs["disabled"], help=tooltip, on_click=set_order, args=(order,))
    return state.build_filter(baseline, get_attributes(run.dataset))


def _show_column_filter(state: QueriesState, run: Run) -> None:
    columns, values = get_static_columns(run, get_attributes(run.dataset)), dict(state.conditions)
    tooltip = "The same columns as on the Mistakes page. Filters on several add up."
    titles = {name: format_column_title(column) for name, column in columns.items()}
    column = columns[st.selectbox("Column", titles, format_func=titles.__getitem__, help=tooltip)]

    def set_condition(value: str | None) -> None:
        state.conditions = [(name, text) for name, text in (values | {column.name: value}).items() if text is not None]
        set_selected_query(None)

    value = values.get(column.name)
    binding = inputs.bind_option(
        "column_value", column.values, value if value in column.values else None, set_condition
    )
    st.selectbox("Value", format_func=partial(format_slice_label, column), placeholder="Any", **binding)


def _show_active_filters(
    context: PageContext, state: QueriesState, run: Run, query_filter: QueryFilter, columns: Mapping[str, Column]
) -> None:
    is_measured, (lower, upper) = has_measure(run, context.config.measure), query_filter.step_range
    descriptions = {
        "baseline_name": query_filter.baseline and _describe_baseline(run, query_filter.baseline),
        "confused_person_ids": state.confused_person_ids
        and "person {} confused with {}".format(*state.confused_person_ids),
        "person_id": query_filter.person_id and f"person {strip_person_prefix(query_filter.person_id)}",
        "rank_range": query_filter.rank_range != ANY and f"rank: {query_filter.rank_range.lower()}",
        "band": is_measured and query_filter.band and f"{query_filter.band} ambiguity",
        "min_ambiguity": is_measured and lower > 0 and f"ambiguity above {state.min_ambiguity:.2f}",
        "max_ambiguity": is_measured and upper < THRESHOLD_STEPS and f"ambiguity up to {state.max_ambiguity:.2f}",
        "name": query_filter.name and f"file name contains “{query_filter.name}”",
    }
    labels = {(field_name, ""): text for field_name, text in descriptions.items() if text}
    for name, value in query_filter.column_values.items():
        labels["conditions", name] = describe_slice(columns[name], value) if name in columns else f"{name} is {value}"

    def remove_filter(index: int) -> None:
        for field_name, column_name in list(labels)[index : index + 1] or labels:  # the last button removes all
            if field_name == "conditions":
                state.conditions = [condition for condition in state.conditions if condition[0] != column_name]
            else:
                state.reset(field_name)

    with st.container(key="filters"):
        if labels:
            elements.show_picker(render_macro("filters", list(labels.values())), "active-filters", remove_filter)


def _describe_baseline(run: Run, baseline: Baseline) -> str:
    criterion = "right" if baseline.rank == 1 else f"right within {baseline.rank} answers"
    if baseline.is_exclusive:
        return f"{criterion} by {run.name}, and not by {baseline.run.name}"
    return f"compared with {baseline.run.name}"
