"""Figures from papers, read from a table with one row per method and dataset and one column per metric."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from core.analysis.metric import Metric
from core.datasets.delimited_text import DelimitedText
from core.datasets.files import convert_read_errors
from core.errors import UserError
from core.progress import Progress

_MAX_BYTES = 2**20
_NUMBER = re.compile(r"([0-9]+(?:[.,][0-9]+)?|[.,][0-9]+)\s*%?")
_MISSING_VALUES = {"", "-", "--", "–", "—", "n/a", "#n/a", "na", "nan"}
_EXAMPLE = "Start with a header such as method,dataset,rank-1,map."


@dataclass(frozen=True)
class PublishedFigure:
    """`value` is a fraction. `protocol` may be empty."""

    method: str
    dataset: str
    protocol: str
    metric: Metric
    value: float


def normalize_title(text: str) -> str:
    """Ignore case, spacing and punctuation: `Market-1501` equals `market1501`."""
    return re.sub(r"[\W_]", "", text.casefold())


def read_published_figures(path: Path, progress: Progress) -> list[PublishedFigure]:
    """Values are percentages, unless all are at most 1 and none has a percent sign."""
    with convert_read_errors(path), path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise UserError(f"{path} exceeds the limit of {_MAX_BYTES // 2**20} MB for published figures.")
    rows = DelimitedText(content, str(path)).iter_rows()
    header = next((cells for _, cells in rows if {"method", "dataset"} <= set(map(normalize_title, cells))), [])
    headings, metrics = list(map(normalize_title, header)), {}
    for index, heading in enumerate(headings):
        with suppress(UserError):
            metrics[index] = Metric.parse(heading)
    if not metrics:
        raise UserError(f"{path} has no header with the columns method, dataset and a metric.", _EXAMPLE)
    figures, has_percent_sign = [], False
    for line_number, cells in rows:
        location, labels = f"Line {line_number} of {path}", dict(zip(headings, cells, strict=False))
        if len(cells) > len(header):
            raise UserError(f"{location} has more cells than the header.", "Quote each cell that contains a comma.")
        if not (labels.get("method") and labels.get("dataset")):
            raise UserError(f"{location} has no method or no dataset.", "Fill in both on every row.")
        for index, cell in enumerate(cells):
            if index in metrics and cell.casefold() not in _MISSING_VALUES:
                if not (match := _NUMBER.fullmatch(cell)) or (value := float(match[1].replace(",", "."))) > 100:
                    raise UserError(
                        f"{location} has '{cell}' under {header[index]}.", "Use a percentage, such as 94.8."
                    )
                has_percent_sign |= "%" in cell + header[index]
                method, protocol = " ".join(labels["method"].split()), labels.get("protocol", "")
                figures.append(PublishedFigure(method, labels["dataset"], protocol, metrics[index], value))
    if not figures:
        raise UserError(f"{path} has no figures below its header.")
    if not has_percent_sign and all(figure.value <= 1 for figure in figures):
        progress.log_info(f"The figures in {path} are read as fractions, because none exceeds 1.")
        return figures
    return [replace(figure, value=figure.value / 100) for figure in figures]
