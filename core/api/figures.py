"""The `figure` command."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from core.analysis.comparison.pairing import pair_queries
from core.analysis.queries import QueryResult
from core.api.options import FigureOptions
from core.api.output import write_output
from core.api.parsing import command
from core.arrays import Array
from core.errors import Option, UserError
from core.formatting.comparison import describe_pairing_failure
from core.workspace.run import Run
from core.workspace.workspace import Workspace

_DEFAULT_WORST_COUNT, _MAX_ROWS, _MAX_CANDIDATES = 5, 60, 30


@command(FigureOptions)
def figure(options: FigureOptions) -> list[str]:
    """Draw the ranked results of some queries as .png, .pdf or .svg, and return the queries' names."""
    if (suffix := options.out.suffix.lower()) not in (".png", ".pdf", ".svg"):
        raise UserError(f"Cannot write the figure to {options.out}: the extension must be .png, .pdf or .svg.")
    if options.query_names and options.worst is not None:
        raise UserError(t"{Option('query_names')} cannot be combined with {Option('worst')}.")
    worst_count = _DEFAULT_WORST_COUNT if options.worst is None else options.worst
    for name, count, limit in ("top", options.top, _MAX_CANDIDATES), ("worst", worst_count, _MAX_ROWS):
        if not (isinstance(count, int) and 1 <= count <= limit):
            raise UserError(t"{Option(name)} cannot be {count!r}: expected an integer from 1 to {limit}.")
    runs = _select_runs(options)
    rows = np.arange(len(runs[0]))
    for run in runs[1:]:
        rows = np.intersect1d(rows, pair_queries(runs[0], run).first_rows)
    if not len(rows):
        raise UserError("These runs have no query in common.", t"Select fewer with {Option('runs')}.")
    if options.query_names:
        results = [_find_query(runs[0], rows, name) for name in options.query_names]
    else:
        results = _find_worst_failures(runs[0], rows, worst_count)
    if (row_count := len(results) * len(runs)) > _MAX_ROWS:
        cause = f"The figure would have {row_count:,} rows, and the limit is {_MAX_ROWS}."
        raise UserError(cause, t"Select fewer queries, or fewer runs with {Option('runs')}.")

    from core.formatting.ranking_figure import render_ranking_figure

    blocks = [[match for run in runs if (match := result.find_in_run(run))] for result in results]
    write_output(options.out, render_ranking_figure(blocks, options.top, suffix[1:]))
    return [result.name for result in results]


def _select_runs(options: FigureOptions) -> list[Run]:
    """The runs keep the order in which they were named."""
    workspace = Workspace(options.workspace)
    runs = list(dict.fromkeys(map(workspace.get_run, options.runs or ()))) or workspace.list_runs(required=True)
    for run in runs[1:]:
        if error := describe_pairing_failure(runs[0], run):
            raise UserError(error.cause, t"Select runs on the same splits with {Option('runs')}.")
    if not runs[0].dataset.has_images:
        raise UserError(f"{runs[0].name} has no images to draw.", t"Import it with its {Option('dataset')}.")
    return runs


def _find_query(run: Run, rows: Array, name: str) -> QueryResult:
    """Match a path, or else a file name with or without its extension, in the first trial that has the query."""
    names, path = run.dataset.labels.names, name.replace("\\", "/")
    row_by_name = {names[run.queries[row]]: row for row in rows[::-1].tolist()}
    matches: Sequence[str] = [path] if path in row_by_name else []
    matches = matches or [key for key in row_by_name if path in (PurePath(key).name, PurePath(key).stem)]
    if len(matches) > 1:
        raise UserError(f"'{name}' matches both {matches[0]} and {matches[1]}.", "Include the image's directory.")
    if not matches:
        example = Option("query_names", next(reversed(row_by_name)))
        raise UserError(f"'{name}' is not a scored query of the selected runs.", t"Use a query's file name: {example}.")
    return QueryResult(run, row_by_name[matches[0]])


def _find_worst_failures(run: Run, rows: Array, count: int) -> list[QueryResult]:
    """The queries whose first match has the worst rank, at most one per identity."""
    rows = rows[run.first_ranks[rows] > 1]
    if not len(rows):
        raise UserError(
            f"{run.name} has no rank-1 failures.", t"Name the queries to draw with {Option('query_names')}."
        )
    rows = rows[np.argsort(-run.first_ranks[rows], kind="stable")]
    rows = rows[np.sort(np.unique(run.person_codes[rows], return_index=True)[1])]
    return [QueryResult(run, row) for row in rows[:count].tolist()]
