"""The report: one self-contained HTML file, with a summary page followed by optional sections."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from plotly.offline import get_plotlyjs

from core import __version__
from core.ambiguity.config import AmbiguityConfig
from core.analysis.ambiguity import apply_measure_fallback
from core.analysis.metric import rank_dataset_runs
from core.analysis.recommendation import recommend_run
from core.analysis.slices.attributes import Attributes
from core.api.decisions import build_open_set_result
from core.api.options import ReportOptions
from core.api.output import write_output
from core.api.parsing import command
from core.errors import Option, UserError
from core.formatting.runs import format_fallback_notes, format_protocol_suffix
from core.workspace.metadata import RunReference
from core.workspace.run import Run
from core.workspace.workspace import Workspace
from dashboard.charts.context import DEFAULT_RUN_COUNT, PageContext
from dashboard.components import TEMPLATES, captions
from dashboard.report.chapter import Chapter
from dashboard.report.sections import SECTIONS, find_query_key, parse_section_names
from dashboard.report.summary import build_summary
from dashboard.static import read_assets

_MAX_CHARTED_RUNS = 10


@command(ReportOptions)
def write_report(options: ReportOptions) -> None:
    """Write an HTML report with one chapter per dataset of the selected runs."""
    if options.out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"Cannot write the report to {options.out}: the file name must end in .html.")
    config, section_names = AmbiguityConfig.create(*options.ambiguity_arguments), parse_section_names(options.sections)
    workspace = Workspace(options.workspace)
    runs = _select_runs(workspace, options)
    workspace_runs = workspace.load_catalog().runs  # colors depend on all runs, as in the dashboard
    attributes = Attributes.load(options.attributes, runs)
    focus_run, audited_run = (
        None if reference is None else _find_run(workspace, reference, options.dataset, runs)
        for reference in (options.focus, options.audit)
    )
    chapters = []
    for key in dict.fromkeys(run.dataset.key for run in runs):
        ranked_runs = rank_dataset_runs(runs, key)
        recommendation = recommend_run(ranked_runs)
        run = focus_run if focus_run in ranked_runs else recommendation.run
        is_named = options.runs and len(ranked_runs) <= _MAX_CHARTED_RUNS
        charted_runs = list(dict.fromkeys([run, *ranked_runs]))[: None if is_named else DEFAULT_RUN_COUNT]
        context = PageContext(
            charted_runs,
            apply_measure_fallback(charted_runs, config),
            workspace_runs,
            format_fallback_notes(charted_runs, config.measure),
        )
        chapters.append(
            Chapter(
                context,
                ranked_runs,
                recommendation,
                build_open_set_result(run, options),
                audited_run if audited_run in ranked_runs else run,
                include_images=options.pictures,
                is_concise=options.sections is None,
                pins={},
                attributes=attributes,
            )
        )
    pinnable_runs = [run for chapter in chapters for run in (chapter.run, *chapter.context.runs)]
    pins = {find_query_key(pinnable_runs, name): remark for name, remark in options.pins.items()}
    chapters = [replace(chapter, pins=pins) for chapter in chapters]
    write_output(options.out, render_report(chapters, options.title, options.note, section_names).encode())


def _select_runs(workspace: Workspace, options: ReportOptions) -> list[Run]:
    """Return the runs of `options.runs` or all, within `options.dataset`, oldest first."""
    runs = workspace.list_runs(None, options.progress, required=True)
    if options.dataset is not None:
        catalog = workspace.load_catalog()
        runs = catalog.get_dataset_runs(catalog.get_dataset(options.dataset).key)
    selected_runs = {_find_run(workspace, reference, options.dataset, runs) for reference in options.runs or ()}
    return [run for run in runs if run in selected_runs or not selected_runs]


def _find_run(workspace: Workspace, reference: RunReference, dataset: str | None, runs: Sequence[Run]) -> Run:
    """Return the one of `runs` that `reference` names."""
    catalog = workspace.load_catalog()
    all_matches = catalog.find_runs(reference)
    matches, name = [run for run in all_matches if run in runs], all_matches[0].name
    if not matches and dataset is not None and all(run.dataset.key != runs[0].dataset.key for run in all_matches):
        raise UserError(f"The dataset '{dataset}' has no run named '{name}'.", t"Check {Option('dataset')}.")
    if not matches:
        raise UserError(f"'{name}' is not among the report's runs.", t"Add it with {Option('runs')}.")
    if len(matches) > 1:
        datasets = ", ".join(f"'{catalog.get_dataset_reference(run.dataset.key)}'" for run in matches[:20])
        fix = t"Set {Option('dataset')} to one of {datasets}, or write DATASET/NAME."
        raise UserError(f"Several datasets have a run named '{name}'.", fix)
    return matches[0]


def render_report(chapters: Sequence[Chapter], title: str, note: str, section_names: Sequence[str]) -> str:
    """Pinned queries are included regardless of `section_names`. The glossary appears only in the last chapter."""
    chapter_sections: dict[Chapter, list[str]] = {}
    for chapter in chapters:
        for name, section in SECTIONS.items():
            is_selected = name in (*section_names, "pins") and (name != "glossary" or chapter is chapters[-1])
            if is_selected and (variables := section.build_variables(chapter)) is not None:
                chapter_sections.setdefault(chapter, []).append(_render_section(name, chapter, variables))
    has_figures = any('class="rl-figure"' in html for sections in chapter_sections.values() for html in sections)
    summaries = {chapter: build_summary(chapter) for chapter in chapters}
    return TEMPLATES.get_template("report/page.html").render(
        title=title.strip() or "ReID Lens report",
        note=note.strip(),
        summaries=[_render_section("summary", chapter, variables) for chapter, variables in summaries.items()],
        model_names={chapter: variables["names"] for chapter, variables in summaries.items()},
        chapter_sections=chapter_sections,
        has_images=any(chapter.shows_images for chapter in chapters),
        format_protocol_suffix=format_protocol_suffix,
        read_assets=read_assets,
        plotly_script=get_plotlyjs() if has_figures else "",
        version=__version__,
        today=date.today().isoformat(),
    )


def _render_section(name: str, chapter: Chapter, variables: Mapping[str, Any]) -> str:
    return TEMPLATES.get_template(f"report/{name}.html").render(
        variables, chapter=chapter, context=chapter.context, captions=captions
    )
