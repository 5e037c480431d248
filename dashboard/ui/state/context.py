"""The selection that pages share: dataset, runs, ambiguity configuration and query."""

from collections.abc import Iterable, Mapping, Sequence

import streamlit as st

from core.ambiguity import defaults
from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.measures import MEASURES
from core.ambiguity.stripes import MAX_STRIPES
from core.analysis.ambiguity import apply_measure_fallback
from core.analysis.metric import rank_dataset_runs
from core.analysis.queries import QueryResult, find_query_result, list_query_results
from core.formatting.runs import format_fallback_notes
from core.ranking.results import TOP_K
from core.workspace.run import Run
from dashboard.charts.context import DEFAULT_RUN_COUNT, PALETTE, PageContext
from dashboard.ui.state.url import UrlState, get_link_values, reset_dataset_fields, url_field


class Selection(UrlState):
    """run_names: None follows the leaderboard, and then `extra_run_names` are shown in addition to its best runs.
    threshold_measure: the measure to which `low` and `high` apply.
    query_run_name: the run in which the query was selected, and whose numbering `trial` uses.
    """

    dataset: str = url_field("dataset", default="")
    run_names: list[str] | None = url_field("runs", default=None, per_dataset=True)
    extra_run_names: list[str] = url_field("also", default=[], per_dataset=True)
    measure: str = url_field("measure", default=defaults.MEASURE)
    top_m: int = url_field("m", default=defaults.TOP_M, bounds=(1, TOP_K))
    stripes: int = url_field("stripes", default=defaults.STRIPES, bounds=(1, MAX_STRIPES))
    low: float | None = url_field("low", default=None, bounds=(0, 1))
    high: float | None = url_field("high", default=None, bounds=(0, 1))
    threshold_measure: str = url_field("thresholds_of", default="")
    query: str = url_field("query", default="", per_dataset=True)
    trial: int | None = url_field("trial", default=None, per_dataset=True)
    query_run_name: str = url_field("query_of", default="", per_dataset=True)

    def set_thresholds(self, measure: str, low: float, high: float) -> None:
        self.update(threshold_measure=measure, low=low, high=high)


def resolve_context(workspace_runs: Sequence[Run], allow_empty: bool) -> PageContext:
    """If the user cleared the run selection, the context has the best runs, or none if `allow_empty`."""
    selection = Selection.get()
    dataset_key = _resolve_dataset_key(selection, workspace_runs)
    ranked_runs = rank_dataset_runs(workspace_runs, dataset_key)
    runs = _resolve_runs(selection, ranked_runs) or ([] if allow_empty else ranked_runs[:DEFAULT_RUN_COUNT])
    requested = AmbiguityConfig.create(selection.resolve_choice("measure", MEASURES))
    config = _resolve_config(selection, apply_measure_fallback(runs, requested))
    return PageContext(runs, config, workspace_runs, format_fallback_notes(runs, requested.measure))


def index_dataset_keys(runs: Iterable[Run]) -> dict[str, str]:
    return _index_by_label({run.dataset.key: (run.dataset.title, run.dataset.key) for run in runs})


def index_runs(runs: Iterable[Run]) -> dict[str, Run]:
    return _index_by_label({run: (run.name, run.path.stem[-6:]) for run in runs})


def _index_by_label[T](names_and_keys: Mapping[T, tuple[str, str]]) -> dict[str, T]:
    """An item's label is its name, followed by a prefix of its key if the name is a duplicate."""
    items: dict[str, T] = {}
    for item, (name, key) in names_and_keys.items():
        items[f"{name} [{key[:6]}]" if name in items else name] = item
    return items


def request_context(dataset_key: str, runs: Sequence[Run] = ()) -> None:
    """Switch to the dataset on the next rerun, and add `runs` to the selection."""
    st.session_state.update(requested_dataset_key=dataset_key, requested_runs=runs)


def _resolve_dataset_key(selection: Selection, workspace_runs: Sequence[Run]) -> str:
    """A link without a dataset opens that of the newest run that it names."""
    dataset_keys = index_dataset_keys(workspace_runs)
    labels = {key: label for label, key in dataset_keys.items()}
    if (label := labels.get(st.session_state.pop("requested_dataset_key", None))) and label != selection.dataset:
        selection.dataset = label
        reset_dataset_fields()
    linked_names = {name for key in ("runs", "by", "a", "model", "decider", "failing") for name in get_link_values(key)}
    newest_run = ([run for run in workspace_runs if run.name in linked_names] or workspace_runs)[-1]
    return dataset_keys[selection.resolve_choice("dataset", dataset_keys, labels[newest_run.dataset.key])]


def _resolve_runs(selection: Selection, ranked_runs: Sequence[Run]) -> list[Run]:
    """Return the user's selection or else the best runs, plus requested runs or a newly stored one, best first."""
    options, previous_options = index_runs(ranked_runs), get_run_options()
    st.session_state.run_options = options
    names, requested_runs = selection.resolve_choices("run_names", options), st.session_state.pop("requested_runs", [])
    added_names = [name for name, run in options.items() if run in requested_runs or name in get_link_values("by")]
    is_same_dataset = any(run.dataset.key == ranked_runs[0].dataset.key for run in previous_options.values())
    if is_same_dataset and not added_names and len(names or ()) < len(PALETTE):
        added_names = [name for name in options if name not in previous_options][:1]
    if names is None:
        names = list(options)[:DEFAULT_RUN_COUNT]
        if extra_names := [name for name in added_names if name not in names + selection.extra_run_names]:
            selection.extra_run_names = extra_names
        names += selection.extra_run_names
    else:
        selection.run_names = names = list(dict.fromkeys(names + added_names))
    return [run for name, run in options.items() if name in names]


def get_run_options() -> dict[str, Run]:
    """Return the selected dataset's runs by label, as `resolve_context` last found them."""
    return st.session_state.get("run_options", {})


def _resolve_config(selection: Selection, default: AmbiguityConfig) -> AmbiguityConfig:
    measure, low, high = default.measure.name, default.low, default.high
    if (selection.low, selection.high) != (None, None) and selection.threshold_measure in ("", measure):
        pairs = (selection.low, low), (selection.high, high)
        low, high = sorted(fallback if value is None else round(value, 2) for value, fallback in pairs)
        selection.set_thresholds(measure, low, high)
    return AmbiguityConfig.create(measure, selection.top_m, selection.stripes, low, high)


def set_selected_query(result: QueryResult | None) -> None:
    if result is None:
        Selection.get().reset("query", "trial", "query_run_name")
    else:
        Selection.get().update(query=result.name, trial=result.trial, query_run_name=get_run_label(result.run))


def get_run_label(run: Run) -> str:
    """Return the text that names `run` in the URL."""
    return next((label for label, item in get_run_options().items() if item.path == run.path), run.name)


def get_query_run(runs: Iterable[Run]) -> Run | None:
    """Return the run in which the query was selected, if it is in `runs`."""
    query_run = get_run_options().get(Selection.get().query_run_name)
    return next((run for run in runs if run is query_run), None)


def _find_source_query(run: Run) -> QueryResult | None:
    """Return the selected query's result in the run in which it was selected, which defaults to `run`."""
    selection = Selection.get()
    source_run = get_run_options().get(selection.query_run_name, run)
    return find_query_result(source_run, selection.query, selection.trial or 1) if selection.query else None


def get_selected_query(run: Run) -> QueryResult | None:
    source = _find_source_query(run)
    return source and source.find_in_run(run)


def resolve_query(run: Run, fallback: QueryResult) -> tuple[QueryResult, list[str]]:
    """Return the result of `run` for the selected or linked query, or else `fallback`, and any notices."""
    selection, source = Selection.get(), _find_source_query(run)
    name, result, notices = selection.query[:80], source and source.find_in_run(run), []
    if source and not result:  # keep the selection, because only this run lacks the query
        if results := list_query_results(run, source.query):
            notice = f"{run.name} was tested on other splits. This is {name} in its trial {results[0].trial}."
            return results[0], [notice]
        return fallback, [f"{run.name} never searched for {name}, so another search is shown."]
    if name and not result:
        notices = [f"{run.name} has no search for “{name}” in trial {selection.trial or 1}, so another is shown."]
    set_selected_query(result or fallback)
    return result or fallback, notices
