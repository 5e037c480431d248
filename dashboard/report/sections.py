"""The sections of a report. Each has a template of its name, whose variables a function here builds."""

import html
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import plotly.graph_objects as go

from core.analysis.ambiguity import get_recommended_config
from core.analysis.difficulty import Difficulty
from core.analysis.queries import QueryKey, QueryResult, find_extreme_query, list_query_results
from core.analysis.robustness import load_robustness_curves
from core.audit.results import audit_run
from core.errors import Option, UserError
from core.formatting import findings, open_set, robustness, slices
from core.formatting import runs as run_text
from core.formatting.audit import summarize_audit
from core.formatting.tables import build_leaderboard
from core.workspace.run import Run
from dashboard.charts.curves import plot_cmc, plot_identification_rate, plot_review_curve, plot_sensitivity
from dashboard.charts.interactive import build_band_chart_data, build_threshold_chart_data
from dashboard.charts.plotting import Spec, build_plotly_config, escape_text
from dashboard.charts.query import plot_stripe_values
from dashboard.charts.robustness import plot_robustness
from dashboard.components.cards import StripOptions, build_candidate_strips
from dashboard.components.robustness import build_level_cards
from dashboard.components.slices import SliceComponents
from dashboard.report.chapter import Chapter

type Variables = dict[str, Any]

_RUNS_PER_EXAMPLE = 4
_CANDIDATE_COUNT = 6
_CONCISE_SLICE_COUNT = 2
_CONCISE_ROW_COUNT = 8
_SECONDARY_COLUMNS = "Rank 10", "Rank 20", "mINP", "Mean ambiguity"
_MAX_PANEL_TITLE_LENGTH = 26


def find_query_key(runs: Sequence[Run], name: str) -> QueryKey:
    """Find the query's first result in the first run that has it. `name` may omit leading directories."""
    path = name.strip().replace("\\", "/")
    for run in runs:
        names = run.dataset.labels.names
        queries = [query for query in set(run.queries.tolist()) if f"/{names[query]}".endswith(f"/{path}")]
        queries = [query for query in queries if names[query] == path] or queries
        if len(queries) > 1:
            cause = t"{Option('pins', name)} matches both {names[queries[0]]} and {names[queries[1]]}."
            raise UserError(cause, "Include the image's directory.")
        if queries:
            return list_query_results(run, queries[0])[0].key
    example = runs[0].dataset.labels.names[runs[0].queries[0]]
    raise UserError(f"No charted run has a query named {name}.", t"Use a query's file name: {Option('pins', example)}.")


@dataclass(frozen=True)
class Section:
    title: str
    build_variables: Callable[[Chapter], Variables | None]  # None omits the section


def _serialize_figure(figure: go.Figure, file_name: str) -> Spec:
    """Return the argument of the `chart` macro, without the Plotly template that Streamlit installs."""
    spec = json.loads(figure.to_json(validate=False))
    spec["layout"] |= {"template": {}, "font": {"family": "system-ui, sans-serif"}}
    return spec | {"config": build_plotly_config(file_name)}


def _build_pins(chapter: Chapter) -> Variables | None:
    pins, runs = [], {run.path: run for run in chapter.context.dataset_runs}
    for key, remark in chapter.pins.items():
        if key.run_path in runs and (result := key.find_in_run(runs[key.run_path])):
            pins.append({"remark": remark.strip()} | _build_example(chapter, result, show_stripes=False))
    return {"pins": pins} if pins else None


def _build_leaderboard(chapter: Chapter) -> Variables:
    runs = chapter.ranked_runs
    if chapter.is_concise:
        listed_runs = {*runs[:_CONCISE_ROW_COUNT], *chapter.context.runs, chapter.recommendation.run}
        runs = [run for run in runs if run in listed_runs]
    table = build_leaderboard(runs, chapter.context.config)
    columns = {key: cell for key, cell in table.columns.items() if key not in _SECONDARY_COLUMNS}
    return {
        "table": replace(table, columns=columns) if chapter.is_concise else table,
        "caveats": run_text.format_caveats(runs, chapter.context.config),
        "cmc_figure": _serialize_figure(plot_cmc(chapter.context), "cmc"),
    }


def _build_mistakes(chapter: Chapter) -> Variables:
    components = SliceComponents(chapter.run, chapter.attributes, chapter.shows_images, is_interactive=False)
    is_full, weak_slices = not chapter.is_concise, components.build_weak_slice_examples()
    return {
        "headline": " ".join(
            describe(chapter.run, chapter.attributes)
            for describe in (slices.format_slices_headline, slices.describe_error_count)
        ),
        "weak_slices": weak_slices if is_full else weak_slices[:_CONCISE_SLICE_COUNT],
        "suggested_commands": slices.list_suggested_commands(chapter.run, chapter.attributes),
        "error_types": components.build_error_type_bars(),
        "camera_matrix": components.build_camera_matrix() if is_full else None,
        "confusions": components.build_confusion_examples() if is_full and chapter.shows_images else [],
    }


def _build_robustness(chapter: Chapter) -> Variables | None:
    if not (curves := list(load_robustness_curves(chapter.run).values())):
        return None
    charts, runs = {}, dict.fromkeys([chapter.run, *chapter.context.runs])
    for curve in () if chapter.is_concise else curves:
        name = curve.corruption.name
        run_curves = [item for run in runs if (item := load_robustness_curves(run).get(name))]
        figure = _serialize_figure(plot_robustness(chapter.context, run_curves), name)
        cards = build_level_cards(curve) if chapter.shows_images else []
        charts[robustness.CORRUPTION_TEXTS[name].title] = figure, cards
    caption = f"The queries of {chapter.run.name} were degraded in one way at a time, against the unchanged gallery."
    sentences = robustness.list_cause_findings(chapter.run, chapter.attributes) + robustness.list_limit_findings(curves)
    return {"caption": caption, "findings": sentences, "charts": charts}


def _build_decide(chapter: Chapter) -> Variables | None:
    context, run = chapter.context, chapter.run
    if not (config := get_recommended_config(run)):
        return None
    variables: Variables = dict.fromkeys(
        ["threshold_findings", "threshold_chart", "identification_figure", "review_figure"]
    )
    if run.metadata.ranks_only or not chapter.is_concise:
        variables["review_findings"] = [
            findings.format_prediction_finding(run, config),
            findings.format_review_finding(run),
        ]
        variables["review_figure"] = _serialize_figure(plot_review_curve(context), "review")
    if run.metadata.ranks_only:
        return variables
    result, scored_runs = chapter.open_set, [charted for charted in context.runs if not charted.metadata.ranks_only]
    if result.gallery_size is None:  # the histograms are those of the tested gallery
        variables["threshold_chart"] = build_threshold_chart_data(result)
    if not chapter.is_concise:
        variables["identification_figure"] = _serialize_figure(plot_identification_rate(context, scored_runs), "found")
    return variables | {
        "threshold_findings": [open_set.format_trust_finding(result), *open_set.format_threshold_findings(result)],
        "caveats": open_set.format_open_set_caveats(result),
        "gallery_finding": open_set.format_gallery_finding(result),
    }


def _get_measurable_run(chapter: Chapter) -> Run:
    runs = chapter.context.measurable_runs
    return chapter.run if chapter.run in runs else runs[0]


def _build_ambiguity(chapter: Chapter) -> Variables | None:
    context = chapter.context
    has_sensitivity = context.config.measure.is_striped and not chapter.is_concise
    if not context.measurable_runs:
        return None
    return {
        "finding": findings.format_band_finding(_get_measurable_run(chapter), context.config),
        "band_chart": build_band_chart_data(context),
        "sensitivity_figure": _serialize_figure(plot_sensitivity(context), "sensitivity") if has_sensitivity else None,
    }


def _build_examples(chapter: Chapter) -> Variables | None:
    context, examples = chapter.context, {}
    if not context.measurable_runs:
        return None
    run = _get_measurable_run(chapter)
    for adverb, most_ambiguous in ("most", True), ("least", False):
        example = _build_example(chapter, find_extreme_query(run, context.config, most_ambiguous), show_stripes=True)
        if context.dataset.has_images:
            example["boxplot"] = _serialize_figure(plot_stripe_values(context, example["results"]), "boxplot")
            for panel_title in example["boxplot"]["layout"].get("annotations", ()):  # the strips have the full names
                if len(text := html.unescape(panel_title["text"])) > _MAX_PANEL_TITLE_LENGTH:
                    half = _MAX_PANEL_TITLE_LENGTH // 2
                    panel_title["text"] = escape_text(f"{text[:half]}…{text[-half:]}")
            if not chapter.include_images:
                example["boxplot"]["layout"]["meta"] = context.captions  # omit the caption with the query's name
        examples[f"The {adverb} ambiguous search of {run.name}"] = example
    return {"examples": examples}


def _build_example(chapter: Chapter, result: QueryResult, show_stripes: bool) -> Variables:
    """Compare `result` with the same query's results in the best charted runs."""
    runs = dict.fromkeys([result.run, *chapter.context.runs])
    results = [run_result for run in runs if (run_result := result.find_in_run(run))][:_RUNS_PER_EXAMPLE]
    options = StripOptions(_CANDIDATE_COUNT, show_stripes)
    return {
        "finding": findings.format_query_finding(results) if chapter.include_images else "",
        "results": results,
        "strips": build_candidate_strips(chapter.context, results, options, chapter.include_images),
    }


def _build_dataset(chapter: Chapter) -> Variables:
    dataset, audit = chapter.context.dataset, audit_run(chapter.audited_run)
    sentences = summarize_audit(audit, chapter.accepted_issue_count)
    if dataset.has_images:
        difficulty = Difficulty.from_dataset(dataset, chapter.context.config)
        sentences = [findings.format_difficulty_finding(difficulty), *sentences]
    return {"findings": sentences}


SECTIONS = {
    "pins": Section("Pinned searches", _build_pins),
    "leaderboard": Section("Leaderboard and curves", _build_leaderboard),
    "mistakes": Section("Where it fails", _build_mistakes),
    "robustness": Section("How poor may a picture be", _build_robustness),
    "decide": Section("When to trust an answer", _build_decide),
    "dataset": Section("The dataset and its labels", _build_dataset),
    "settings": Section(
        "Settings", lambda _: {"format_config": run_text.format_config, "format_provenance": run_text.format_provenance}
    ),
    "glossary": Section("Glossary", lambda _: {}),
    # The band chart can fill a printed page, so the short sections precede it.
    "ambiguity": Section("Clear and ambiguous searches", _build_ambiguity),
    "examples": Section("Example searches", _build_examples),
}
OPTIONAL_SECTIONS = [name for name in SECTIONS if name != "pins"]
DEFAULT_SECTIONS = [name for name in OPTIONAL_SECTIONS if name != "examples"]


def parse_section_names(values: Sequence[str] | None) -> list[str]:
    """Split comma-separated `values`. None selects DEFAULT_SECTIONS, "all" every section and "none" no section."""
    if values is None:
        return DEFAULT_SECTIONS
    names = [name.strip().casefold() for value in values for name in value.split(",")]
    if unknown_names := [name for name in names if name not in (*SECTIONS, "all", "none")]:
        fix = t"Set {Option('sections')} to one of: {', '.join(OPTIONAL_SECTIONS)}, all, none."
        raise UserError(f"The report has no section named '{unknown_names[0]}'.", fix)
    return OPTIONAL_SECTIONS if "all" in names else names
