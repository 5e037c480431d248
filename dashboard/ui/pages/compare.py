"""The Compare page: a paired comparison of two runs."""

import streamlit as st

from core.analysis.comparison.head_to_head import HeadToHead, find_slice_gains
from core.analysis.comparison.pairing import compute_top1_agreement
from core.analysis.queries import Baseline, QueryFilter, QueryResult, SortOrder
from core.analysis.slices.columns import get_columns
from core.formatting import comparison as formatting
from core.formatting.findings import format_comparison_finding, format_comparison_headline
from core.formatting.slices import format_column_title
from core.workspace.run import Run
from dashboard.charts.context import PageContext
from dashboard.charts.curves import plot_differences
from dashboard.components import render_macro
from dashboard.components.cards import attach_images, build_candidate_card, build_image_card, format_label_captions
from dashboard.components.slices import Example
from dashboard.ui.state.queries import open_queries
from dashboard.ui.state.url import UrlState, url_field
from dashboard.ui.widgets import elements, inputs
from dashboard.ui.widgets.attributes import get_attributes

_PAGE_SIZE = 4


class CompareState(UrlState):
    """criterion and band_source hold the labels of their controls' options. The pages are of the exclusive hits."""

    first_name: str = url_field("a", default="", per_dataset=True)
    second_name: str = url_field("b", default="", per_dataset=True)
    criterion: str = url_field("right", default="First")
    band_source: str = url_field("judge", default="A")
    column_name: str = url_field("gain_by", default="", per_dataset=True)
    first_page: int = url_field("only_a", default=1, per_dataset=True)
    second_page: int = url_field("only_b", default=1, per_dataset=True)


def show_page(context: PageContext) -> None:
    if len(context.dataset_runs) < 2:
        _show_single_run(context)
        return
    header = st.container()
    head_to_head = _select_comparison(context)
    first, second = head_to_head.first, head_to_head.second
    with header:
        if error := formatting.describe_pairing_failure(first, second):
            elements.show_heading(context, [error.cause, " ".join(error.fixes)], runs=[first, second])
            return
        comparison = head_to_head.comparisons["all"]
        assert comparison
        findings = [
            format_comparison_headline(first, second, comparison),
            format_comparison_finding(first, second, comparison, head_to_head.rank),
            formatting.describe_agreement(compute_top1_agreement(first, second)),
        ]
        elements.show_heading(context, findings, formatting.list_comparison_caveats(head_to_head), [first, second])

    caption = "The test and the 95% interval count people, since one person recurs in many searches."
    if head_to_head.reference_run is None:
        caption += " Each rate is over that algorithm’s own band; the paired columns use searches that both put there."
    elements.show_section("Who wins, overall and in each band", caption)
    elements.show_table(context, formatting.build_comparison_table(head_to_head), "comparison")
    elements.show_chart(plot_differences(context, head_to_head), "lead")
    _show_slice_gains(context, head_to_head)
    _show_exclusive_hits(context, head_to_head, first, "first_page")
    _show_exclusive_hits(context, head_to_head, second, "second_page")


def _show_single_run(context: PageContext) -> None:
    """The likeliest intended baseline is an imported run without images that has a similar query count."""
    (run,) = context.dataset_runs
    candidates = [item for item in reversed(context.workspace_runs) if item is not run and not item.dataset.has_images]
    baseline = min(candidates, key=lambda candidate: abs(len(candidate) - len(run)), default=None)
    if baseline is not None and (error := formatting.describe_pairing_failure(run, baseline)):
        elements.show_heading(context, [error.cause, " ".join(error.fixes)])
    else:
        elements.show_heading(context, ["A comparison needs two algorithms on one dataset.", "Run or import another."])


def _select_comparison(context: PageContext) -> HeadToHead:
    state = CompareState.get()
    with st.container(horizontal=True):
        runs, best = context.dataset_runs, context.get_default_run(context.dataset_runs)
        first = inputs.select_run("Algorithm A", runs, state, "first_name", "One of the two to compare.", best)
        candidates = [run for run in runs if run is not first]
        default = next((run for run in candidates if run.splits.keys() & first.splits.keys()), None)
        second = inputs.select_run("Algorithm B", candidates, state, "second_name", "The other of the two.", default)
        ranks = {"First": 1} | {f"In the first {rank}": rank for rank in (5, 10, 20)}
        rank = inputs.select_option("Counts as right", ranks, state, "criterion", "Where the right person must be.")
        reference_run = inputs.select_option(
            "Bands of",
            {"A": first, "B": second, "Each its own": None},
            state,
            "band_source",
            "Ambiguity depends on an algorithm’s own answers. One algorithm’s bands put both on the same searches.",
        )
    return HeadToHead(first, second, context.config, rank, reference_run)


def _show_slice_gains(context: PageContext, head_to_head: HeadToHead) -> None:
    elements.load_stylesheet("slices.css")
    attributes = get_attributes(context.dataset)
    gains = find_slice_gains(head_to_head, attributes)
    clause = "from that elsewhere by more than chance would explain."
    caption = f"In these slices the lead differs {clause} Click one to see its searches."
    elements.show_section("Where does A gain on B?", caption if gains else f"In no slice does the lead differ {clause}")

    def on_pick(index: int) -> None:
        for gain in gains[index : index + 1]:
            favors_first = (gain.difference > gain.rest_difference) == (gain.better_run is head_to_head.first)
            query_filter = QueryFilter(
                order=SortOrder.GAINS if favors_first else SortOrder.LOSSES,
                baseline=Baseline(head_to_head.second, head_to_head.rank),
                column_values={gain.column.name: gain.value},
            )
            open_queries(head_to_head.first, query_filter)

    if examples := [Example(formatting.describe_gain(gain), (), index) for index, gain in enumerate(gains)]:
        elements.show_picker(render_macro("slices.examples", examples), "gains", on_pick)
    columns = get_columns(head_to_head.first, context.config, attributes).values()
    if options := {column.name: column for column in columns if column.is_testable and len(column.values) > 1}:
        titles = {name: format_column_title(column) for name, column in options.items()}
        tooltip = "What to group the searches by."
        column = inputs.select_option(
            "Slice by", options, CompareState.get(), "column_name", tooltip, format_func=titles.get, width=320
        )
        elements.show_table(context, formatting.build_gain_table(head_to_head, column), "gains")


def _show_exclusive_hits(context: PageContext, head_to_head: HeadToHead, run: Run, page_field: str) -> None:
    """Show the queries for which only `run` is correct."""
    indices, pairing = head_to_head.find_exclusive_hits(run), head_to_head.pairing
    first = "A", head_to_head.first, pairing.first_rows[indices]
    second = "B", head_to_head.second, pairing.second_rows[indices]
    (tag, _, rows), (miss_tag, miss_run, miss_rows) = (first, second) if run is head_to_head.first else (second, first)
    caption = f"Each shows the query, the right person as {tag} found them, and the first answer of {miss_tag}."
    title = f"Only {run.name} gets these {len(rows):,} right"
    elements.show_section(title, f"{caption} Click one to go through them all." if len(rows) else "")
    card_container = st.container()
    page = inputs.show_pagination(len(rows), _PAGE_SIZE, CompareState.get(), page_field)
    groups = []
    for row, miss_row in zip(rows[page], miss_rows[page], strict=True):
        hit, miss = QueryResult(run, row), QueryResult(miss_run, miss_row)
        query_card = build_image_card(context.dataset, hit.query, "query", *format_label_captions(run, hit.query))
        hit_card = build_candidate_card(hit, run.first_matches[row], tag, f"at rank {hit.rank}")
        miss_card = build_candidate_card(miss, miss.get_candidates(1)[0], miss_tag, f"match at {miss.rank:,}")
        groups.append([query_card, hit_card, miss_card])
    with card_container:
        cards = dict(zip(rows[page].tolist(), attach_images(context.dataset, groups), strict=True))
        html = render_macro("groups", cards, pickable=True)
        query_filter = QueryFilter(
            order=SortOrder.GAINS, baseline=Baseline(miss_run, head_to_head.rank, is_exclusive=True)
        )
        elements.show_picker(html, f"{page_field}-examples", lambda row: open_queries(run, query_filter, row))
