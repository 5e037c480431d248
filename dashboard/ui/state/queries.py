"""The state of the Queries page, which other pages set to open a list of queries."""

from urllib.parse import unquote

import streamlit as st

from core.ambiguity.config import THRESHOLD_STEPS
from core.analysis.queries import Baseline, QueryFilter, QueryResult
from core.analysis.slices.attributes import Attributes
from core.ranking.results import TOP_K
from core.workspace.run import Run
from dashboard.components.cards import MAX_CANDIDATES, StripOptions
from dashboard.ui.state.context import get_run_label, get_run_options, request_context, set_selected_query
from dashboard.ui.state.url import UrlState, url_field

ANY = "Any"


def _parse_condition(text: str) -> tuple[str, str]:
    column, value = text.split("=", 1)
    return unquote(column), value


def _format_condition(condition: tuple[str, str]) -> str:
    """Percent-encode the separator, which a user's column name may contain."""
    return condition[0].replace("%", "%25").replace("=", "%3D") + f"={condition[1]}"


class QueriesState(UrlState):
    """conditions: (column name, required value) pairs. `QueryFilter` and `Baseline` describe the other filters."""

    run_name: str = url_field("by", default="", per_dataset=True)
    order: str = url_field("order", default="")
    person_id: str = url_field("person", default="", per_dataset=True)
    rank_range: str = url_field("rank", default=ANY, per_dataset=True)
    band: str = url_field("band", default=ANY, per_dataset=True)
    min_ambiguity: float = url_field("above", default=0.0, bounds=(0, 1), per_dataset=True)
    max_ambiguity: float = url_field("up_to", default=1.0, bounds=(0, 1), per_dataset=True)
    name: str = url_field("name", default="", per_dataset=True)
    unique_queries: bool = url_field("once", default=True)
    conditions: list[tuple[str, str]] = url_field(
        "where", default=[], parse=_parse_condition, format=_format_condition, per_dataset=True
    )
    confused_person_ids: list[str] = url_field("confused", default=[], per_dataset=True)
    baseline_name: str = url_field("versus", default="", per_dataset=True)
    baseline_rank: int = url_field("versus_rank", default=1, bounds=(1, TOP_K), per_dataset=True)
    is_exclusive: bool = url_field("wins_only", default=False, per_dataset=True)
    candidate_count: int = url_field("answers", default=StripOptions.candidate_count, bounds=(1, MAX_CANDIDATES))
    show_names: bool = url_field("files", default=False)
    show_stripes: bool = url_field("striped", default=False)

    def resolve_baseline(self, run: Run) -> Baseline | None:
        """Reset the baseline's fields unless they name a stored run other than `run`."""
        if (baseline_run := get_run_options().get(self.baseline_name, run)) is not run:
            return Baseline(baseline_run, self.baseline_rank, self.is_exclusive)
        self.reject("baseline_name")
        self.reset("baseline_rank", "is_exclusive")
        return None

    def build_filter(self, baseline: Baseline | None, attributes: Attributes | None) -> QueryFilter:
        if len(self.confused_person_ids) != 2:
            self.reject("confused_person_ids")
        min_step = round(self.min_ambiguity * THRESHOLD_STEPS) + (self.min_ambiguity > 0)
        return QueryFilter(
            band=None if self.band == ANY else self.band,
            step_range=(min_step, round(self.max_ambiguity * THRESHOLD_STEPS)),
            rank_range=self.rank_range,
            name=self.name.strip(),
            order=self.order,
            unique_queries=self.unique_queries,
            person_id=self.person_id.strip(),
            baseline=baseline,
            confused_person_ids=self.confused_person_ids,
            column_values=dict(self.conditions),
            attributes=attributes,
        )

    def set_filter(self, query_filter: QueryFilter) -> None:
        """The inverse of `build_filter`."""
        self.update(
            band=query_filter.band or ANY,
            min_ambiguity=max(query_filter.step_range[0] - 1, 0) / THRESHOLD_STEPS,
            max_ambiguity=min(query_filter.step_range[1] / THRESHOLD_STEPS, 1.0),
            rank_range=query_filter.rank_range,
            name=query_filter.name,
            order=query_filter.order,
            unique_queries=query_filter.unique_queries,
            person_id=query_filter.person_id,
            baseline_name="",
            confused_person_ids=list(query_filter.confused_person_ids),
            conditions=list(query_filter.column_values.items()),
        )
        if baseline := query_filter.baseline:
            self.update(
                baseline_name=get_run_label(baseline.run),
                baseline_rank=baseline.rank,
                is_exclusive=baseline.is_exclusive,
            )


def open_queries(run: Run, query_filter: QueryFilter, selected_row: int | None = None) -> None:
    """Navigate to the Queries page, and list the queries of `run` that match. `run` is of the selected dataset."""
    state = QueriesState.get()
    state.run_name = get_run_label(run)
    state.set_filter(query_filter)
    request_context(run.dataset.key, [run])
    set_selected_query(None if selected_row is None else QueryResult(run, selected_row))
    st.session_state.next_page = "queries"
