"""Labels, findings, JSON records and terminal text for slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Any

from core.ambiguity.config import AmbiguityConfig
from core.analysis.slices.attributes import Attributes
from core.analysis.slices.columns import Column, get_columns
from core.analysis.slices.discovery import Slice, compute_slices, find_weak_slices
from core.analysis.slices.error_types import ErrorType, has_camera_bias, summarize_error_types
from core.datasets.dataset import Dataset
from core.errors import Option, UserError
from core.formatting.runs import format_conditions, format_fallback_notes
from core.formatting.terminal import render_table
from core.workspace.run import Run

OVERLAP_CAVEAT = "These groups overlap, so they say where the model fails and not why."
ERROR_TYPE_DESCRIPTIONS = {
    ErrorType.SAME_CAMERA: "someone in the query’s own camera",
    ErrorType.DISTRACTOR: "a distractor, whom nobody searches for",
    ErrorType.OTHER_IDENTITY: "another person",
}

_MAX_LISTED_VALUES = 20
_COLUMN_TEMPLATES = {  # the column's title, and the description of one of its slices
    "camera": ("Camera of the query", "queries from camera {value}"),
    "match_camera": ("Camera of the {match}", "searches whose {match} is in camera {value}"),
    "camera_pair": ("Cameras of query and {match}", "searches across cameras {value}"),
    "sharpness": ("Sharpness of the query", "queries with sharpness {value}"),
    "brightness": ("Brightness of the query", "queries with brightness {value}"),
    "size": ("Height of the query in pixels", "queries with size {value}"),
    "shape": ("Height of the query over its width", "queries with shape {value}"),
    "matches": ("Number of true matches", "searches with {value} true matches"),
    "answer_kind": ("Kind of first answer", "searches whose first answer is: {value}"),
    "band": ("Ambiguity ({measure})", "searches with {value} ambiguity"),
}
_USER_COLUMN_TEMPLATES = "{heading}", "queries whose {heading} is {value}"
_SUPERLATIVES = {
    "sharpness": ("blurriest", "sharpest"),
    "brightness": ("darkest", "brightest"),
    "size": ("smallest", "largest"),
    "shape": ("widest", "narrowest"),
}


@dataclass(frozen=True)
class SuggestedCommand:
    description: str
    command: str


def _fill_templates(column: Column, value: str = "") -> list[str]:
    match = "true match" if column.is_testable else "best true match"
    return [
        template.format(value=value, match=match, heading=column.heading, measure=column.measure_name)
        for template in _COLUMN_TEMPLATES.get(column.name, _USER_COLUMN_TEMPLATES)
    ]


def _get_superlative(column: Column, value: str) -> str | None:
    if column.name not in _SUPERLATIVES or len(column.values) < 2:
        return None
    lowest, highest = _SUPERLATIVES[column.name]
    return {column.values[0]: lowest, column.values[-1]: highest}.get(value)


def format_column_title(column: Column) -> str:
    return _fill_templates(column)[0]


def format_slice_label(column: Column, value: str) -> str:
    return f"{value} ({superlative})" if (superlative := _get_superlative(column, value)) else value


def describe_slice(column: Column, value: str, include_range: bool = True) -> str:
    """Return a noun phrase for the slice's queries."""
    if superlative := _get_superlative(column, value):
        return f"the {superlative} queries" + (f" ({column.name} {value})" if include_range else "")
    return _fill_templates(column, value)[1]


def describe_weak_slice(slice_: Slice) -> str:
    rank1 = slice_.rank1
    return (
        f"For {describe_slice(slice_.column, slice_.value)}, the first answer is right in {rank1.value:.0%} of "
        f"{len(slice_.rows):,} searches (95% interval {rank1.lower:.0%} to {rank1.upper:.0%}), against "
        f"{slice_.rest_rank1:.0%} of the others. That is about {slice_.excess_errors:,.0f} searches lost."
    )


def describe_attributes(attributes: Attributes, dataset: Dataset) -> str:
    count = attributes.count_matched_images(dataset)
    return f"{attributes.table.name} describes {count:,} of the {len(dataset):,} pictures of {dataset.title}."


def format_slices_headline(run: Run, attributes: Attributes | None = None) -> str:
    if not (run.first_ranks > 1).any():
        return f"{run.name} makes no mistake here."
    if not (weak_slices := find_weak_slices(run, attributes)):
        return f"{run.name} has no clear weak spot."
    worst = weak_slices[0]
    return (
        f"{run.name} loses most on {describe_slice(worst.column, worst.value, include_range=False)}: "
        f"{worst.rank1.value:.0%} right, against {worst.rest_rank1:.0%} elsewhere."
    )


def describe_error_count(run: Run, attributes: Attributes | None = None) -> str:
    text = f"Its first answer is wrong in {(run.first_ranks > 1).sum():,} of {len(run):,} searches"
    if (run.first_ranks > 1).any() and not find_weak_slices(run, attributes):
        return f"{text}, and no slice of them does worse than chance would explain."
    return f"{text}."


def list_same_camera_findings(run: Run) -> list[str]:
    """Return one finding, or none if same-camera errors are impossible or unavoidable."""
    return [
        f"Of the {(run.first_ranks > 1).sum():,} wrong first answers, {summary.fraction:.0%} come from the query’s "
        f"own camera, where chance would give {summary.chance_fraction:.0%}."
        for summary in summarize_error_types(run)
        if summary.error_type is ErrorType.SAME_CAMERA and summary.chance_fraction < 1
    ]


def list_suggested_commands(
    run: Run, attributes: Attributes | None = None, workspace_directory: Path | None = None
) -> list[SuggestedCommand]:
    """Suggest camera centering if errors depend on the camera, and the run has features that are not yet centered."""
    has_weak_camera = any("camera" in slice_.column.name.split("_") for slice_ in find_weak_slices(run, attributes))
    if "centre_cameras" in run.metadata.steps or not (has_weak_camera or has_camera_bias(run)):
        return []
    from core.formatting.commands import format_command_with_step  # imports OpenCV and pydantic

    command = format_command_with_step(run, "centre_cameras", workspace_directory)
    description = "Camera centring takes each camera’s average look out of a model’s features, and may help here."
    return [SuggestedCommand(description, command)] if command else []


def build_slice_records(
    run: Run, config: AmbiguityConfig, attributes: Attributes | None, column_name: str | None = None
) -> list[dict[str, Any]]:
    """Return the slices of `column_name`. If it is None, return the weak slices and then all remaining ones."""
    weak_slices, records = find_weak_slices(run, attributes), dict[Slice, dict[str, Any]]()
    error_summaries = {str(summary.error_type): summary for summary in summarize_error_types(run)}
    for column in _select_columns(run, config, attributes, column_name):
        for value, slice_ in compute_slices(run, column).items():
            rank1 = slice_.rank1
            records[slice_] = {
                "column": column.name,
                "value": value,
                "label": format_slice_label(column, value),
                "searches": len(slice_.rows),
                "people": slice_.curve.identity_count,
                "rank1": rank1.value,
                "interval": list(rank1.interval),
                "map": slice_.map,
                "lost": slice_.excess_errors if column.is_testable else None,
                "order": len(records),
                "finding": describe_weak_slice(slice_) if slice_ in weak_slices else None,
            }
            if column.name == "answer_kind" and (summary := error_summaries.get(value)):
                records[slice_] |= {"share_of_wrong": summary.fraction, "chance": summary.chance_fraction}
    leading_records = [records.pop(slice_) for slice_ in weak_slices] if column_name is None else []
    return [*leading_records, *records.values()]


def _select_columns(run: Run, config: AmbiguityConfig, attributes: Attributes | None, name: str | None) -> list[Column]:
    columns = get_columns(run, config, attributes)
    if name is None:
        return list(columns.values())
    casefolded_columns = {key.casefold(): column for key, column in columns.items()}
    if column := columns.get(name) or casefolded_columns.get(name.strip().casefold()):
        return [column]
    raise UserError(
        f"{run.name} has no column named '{name}'.",
        t"Set {Option('by')} to one of: {', '.join(columns)}.",
        t"Add columns with {Option('attributes')}.",
    )


def format_slices(run: Run, config: AmbiguityConfig, attributes: Attributes | None, column_name: str | None) -> str:
    """Return the terminal text: a table of `column_name`, or the findings and a table of all columns."""
    columns = _select_columns(run, config, attributes, column_name)
    lines = format_conditions([run]) + format_fallback_notes([run], config.measure)
    if attributes:
        lines.append(describe_attributes(attributes, run.labels))
    if column_name is not None:
        return "\n".join([*lines, "", _render_slice_table(run, columns)])
    weak_slices = find_weak_slices(run, attributes)
    lines.append(f"{format_slices_headline(run, attributes)} {describe_error_count(run, attributes)}")
    lines += [f"{number}. {describe_weak_slice(slice_)}" for number, slice_ in enumerate(weak_slices, 1)]
    lines += list_same_camera_findings(run) + ([OVERLAP_CAVEAT] if weak_slices else [])
    suggestions = list_suggested_commands(run, attributes, run.path.parent.parent)
    lines += [f"{entry.description}\n  {entry.command}" for entry in suggestions]
    listed_columns = [column for column in columns if 1 < len(column.values) <= _MAX_LISTED_VALUES]
    lines += ["", _render_slice_table(run, listed_columns)]
    for column in columns:
        if (count := len(column.values)) > _MAX_LISTED_VALUES:
            lines.append(f"{column.name} has {count:,} values. See them with {Option('by', quote(column.name))}.")
    return "\n".join(lines)


def _render_slice_table(run: Run, columns: Sequence[Column]) -> str:
    rows = [["Column", "Value", "Searches", "Rank 1", "95% interval", "mAP"]]
    for column in columns:
        for index, (value, slice_) in enumerate(compute_slices(run, column).items()):
            rank1, labels = slice_.rank1, ["" if index else column.name, format_slice_label(column, value)]
            interval = f"{rank1.lower:.0%}-{rank1.upper:.0%}"
            rows.append([*labels, f"{len(slice_.rows):,}", f"{rank1.value:.1%}", interval, f"{slice_.map:.1%}"])
    return render_table(rows, text_columns=2)
