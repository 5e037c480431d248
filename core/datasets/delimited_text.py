"""The reader of all delimited text: manifests, splits, attributes, label lists and result tables."""

import csv
import re
import sys
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, islice

from charset_normalizer import from_bytes

from core.datasets.dataset import RULE_COLUMNS
from core.datasets.formula_escape import unescape_formula
from core.datasets.labels import is_unknown_person, normalize_keyword
from core.datasets.listing import IMAGE_SUFFIX
from core.errors import UserError

SAMPLE_ROW_COUNT = 50
_COLUMN_ALIASES = {
    "path": "path paths name names file filename filepath image imagename imagepath img imgname imgpath",
    "person": "person personid pid label labels identity",
    "camera": "camera cameraid camerano cameranumber cameraindex cam camid camno camnum camidx view",
    "role": "role split set subset",
    "trial": "trial",
    "outfit": "outfit outfitid clothes clothesid clothid",
    "tracklet": "tracklet trackletid",
}
_COLUMN_BY_ALIAS = {alias: column for column, aliases in _COLUMN_ALIASES.items() for alias in aliases.split()}
_SECONDARY_ALIASES = {
    "camera": "cameraname camname cameralabel camlabel cameracode cameranum cameraidx camindex viewid viewname",
    "role": "splitname subsetname partition datasplit datasetsplit",
    "tracklet": "track trackid trackletname trackletindex",
}
"""These name a column only if no heading in `_COLUMN_ALIASES` does."""
_COLUMN_BY_SECONDARY_ALIAS = {alias: column for column, text in _SECONDARY_ALIASES.items() for alias in text.split()}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LINE = re.compile(r"[^\r\n]+(?:\r\n|\r|\n)?|\r\n|\r|\n")
_MISSING_VALUE = re.compile(r"#[A-Z/0]+[!?]|#?N/A|n/a|NaN")  # as spreadsheets write them
_PATH_SEPARATOR = re.compile(r"[/\\]")

type Row = tuple[int, list[str]]
"""A line number and the row's cells."""


class MissingHeaderError(UserError):
    """No row has headings for all required columns."""


class DelimitedText:
    """Decoded text and its detected delimiter. `name` identifies the file in error messages."""

    def __init__(self, data: bytes, name: str) -> None:
        self.name, self.text = name, decode_text(data, name)
        self.delimiter = _detect_delimiter(self.text)

    def iter_rows(self, include_blank: bool = False) -> Iterator[Row]:
        """Strip every cell and drop trailing empty ones. Skip blank rows and `#` comments, unless `include_blank`."""
        lines = (line[0].rstrip(" \r\n") + "\n" for line in _LINE.finditer(self.text))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                cells = list(map(str.strip, row))
                while cells and not cells[-1]:
                    cells.pop()
                if len(cells) > 1 or (cells and not cells[0].startswith("#")) or include_blank:
                    yield reader.line_num, cells
        except csv.Error as error:
            raise UserError(f"{self.name} is not a valid table ({error}).", "Check its quotation marks.") from None

    def iter_lines(self, first_line_number: int) -> Iterator[tuple[int, str]]:
        """Yield the rows as numbered, unsplit lines, for a bulk parser."""
        text, padding = self.text.replace("\r\n", "\n").replace("\r", "\n"), f" \t{self.delimiter}"
        for line_number, line in enumerate(text.split("\n")[first_line_number - 1 :], first_line_number):
            line = line.rstrip(padding).lstrip(" ")
            is_comment = line.startswith("#") and self.delimiter not in line.replace(" ", "")
            if line.strip(padding + '"') and not is_comment:
                yield line_number, line


@dataclass(frozen=True)
class Table:
    """columns: the requested columns, with empty cells only in rows whose person is `unknown`.

    extra_columns: all other non-empty columns, by heading (`outfit` and `tracklet` by those names). "" is missing.
    header_columns: for each column of the file, its standard name if it was requested, or "".
    """

    name: str
    line_numbers: Sequence[int]
    columns: dict[str, list[str]]
    extra_columns: dict[str, list[str]]
    header_columns: Sequence[str] = ()

    def format_location(self, row: int) -> str:
        return f"{self.name}, line {self.line_numbers[row]}"


def read_table(
    data: bytes, name: str, required: Sequence[str], optional: Sequence[str] = (), *, require_header: bool = True
) -> Table:
    """Read the named columns. Without a header, their order is `required` and then `optional`."""
    rows = DelimitedText(data, name).iter_rows()
    head, requested = list(islice(rows, SAMPLE_ROW_COUNT)), [*required, *optional]
    for body_start, (_, header) in enumerate(head, 1):
        columns = _resolve_header(header, [*requested, *RULE_COLUMNS])
        if set(required) <= set(columns):
            body: Iterable[Row] = (row for row in chain(head[body_start:], rows) if row[1] != header)
            break
    else:
        if require_header:
            raise MissingHeaderError(f"{name} needs a header row with the columns {', '.join(required)}.", "Add one.")
        body = list(dropwhile(lambda row: len(row[1]) < len(required), chain(head, rows)))  # title rows
        if not body:
            raise UserError(f"{name} has no rows of {', '.join(required)}.", "List one image per line.")
        header = columns = _move_path_column(body, requested[: max(len(body[-1][1]), len(required))])
    if duplicates := [column for column in columns if column and columns.count(column) > 1]:
        raise UserError(f"{name} has more than one {duplicates[0]} column.", "Keep one.")
    return build_table(name, header, columns, body, required, optional)


def build_table(
    name: str,
    header: Sequence[str],
    columns: Sequence[str],
    body: Iterable[Row],
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
) -> Table:
    """`columns` has the standard name of each heading, or "" for an extra column."""
    line_numbers, column_cells = _split_columns(body, len(header), name)
    table = Table(name, line_numbers, {}, {}, columns)
    for number, (heading, column, cells) in enumerate(zip(header, columns, column_cells, strict=True), 1):
        distinct_cells = set(cells)
        replacements = dict.fromkeys(filter(_MISSING_VALUE.fullmatch, distinct_cells), "")
        replacements |= {cell: unescape_formula(cell) for cell in distinct_cells if cell[:1] == "'"}
        values = [replacements.get(cell, cell) for cell in cells] if replacements else cells
        if column in required or (column in optional and any(cells)):
            table.columns[column] = values
        elif any(values) and (heading or len(set(values)) < len(values)):  # an unnamed index has no repeats
            key = column or unescape_formula(heading) or "column"
            table.extra_columns[key if heading and key not in table.extra_columns else f"{key} {number}"] = values
    person_ids = table.columns.get("person")
    for column, values in table.columns.items():
        for row, value in enumerate(values):
            if not value and not (person_ids and is_unknown_person(person_ids[row])):
                raise UserError(f"{table.format_location(row)} has no {column}.", "Add it, or remove the line.")
    return table


def decode_text(data: bytes, name: str) -> str:
    """Use the first valid encoding. Sampling one byte disables the language heuristics, which misread short files."""
    ranked = from_bytes(data, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    if (match := ranked.best()) is None or "\0" in str(match):
        raise UserError(f"{name} is not a text table.", "Save it as CSV in UTF-8.")
    return str(match)


def resolve_column(heading: str) -> str | None:
    """Map a heading such as `Person ID` to its standard column name."""
    keyword = normalize_keyword(heading)
    return _COLUMN_BY_ALIAS.get(keyword) or _COLUMN_BY_SECONDARY_ALIAS.get(keyword)


def _detect_delimiter(text: str) -> str:
    """Choose the delimiter that gives the most rows an equal cell count, or a space if it occurs in too few rows."""
    head = islice((line[0] for line in _LINE.finditer(text) if line[0].strip()), SAMPLE_ROW_COUNT)
    lines = [re.sub(r'"[^"]*"', "", line) for line in head]

    def count_consistent_rows(delimiter: str) -> int:
        return max(Counter(line.count(delimiter) for line in lines if delimiter in line).values(), default=0)

    delimiter = max("\t;,|", key=count_consistent_rows)
    delimited_count = sum(delimiter in line for line in lines)
    return delimiter if 2 * delimited_count >= sum(" " in line.strip() for line in lines) else " "


def _resolve_header(header: Sequence[str], requested: Sequence[str]) -> list[str]:
    """Map each heading to a requested column, or to "". A standard name takes precedence over its aliases."""
    headings = list(map(normalize_keyword, header))
    primary_columns = set(map(_COLUMN_BY_ALIAS.get, headings))
    aliases = _COLUMN_BY_ALIAS | {k: v for k, v in _COLUMN_BY_SECONDARY_ALIAS.items() if v not in primary_columns}
    if "person" not in map(aliases.get, headings):  # beside a person column, `id` is a row number
        aliases = aliases | {"id": "person"}
    pairs = ((heading, aliases.get(heading, "")) for heading in headings)
    return [name if name in requested and (name == heading or name not in headings) else "" for heading, name in pairs]


def _move_path_column(body: Sequence[Row], columns: list[str]) -> list[str]:
    """In a table without a header, locate the path by its extension or its directory separator."""
    sample = [cells for _, cells in body[-SAMPLE_ROW_COUNT:]]
    for pattern in (IMAGE_SUFFIX, _PATH_SEPARATOR) if "path" in columns else ():
        matches = ({index for index, cell in enumerate(cells) if pattern.search(cell)} for cells in sample)
        if indices := set.intersection(*matches):
            columns.insert(min(indices), columns.pop(columns.index("path")))
            break
    return columns


def _split_columns(body: Iterable[Row], width: int, name: str) -> tuple[Sequence[int], list[list[str]]]:
    """Return the line numbers and each column's cells, interned because most columns have few distinct values."""
    line_numbers = array("q")
    cells: list[str] = []
    for line_number, row in body:
        if len(row) > width:
            raise UserError(
                f"{name}, line {line_number} has {len(row)} values for {width} columns.",
                "Name every column in a header row, and quote values that contain the delimiter.",
            )
        line_numbers.append(line_number)
        cells += map(sys.intern, row)
        cells += [""] * (width - len(row))
    if not line_numbers:
        raise UserError(f"{name} has a header but no rows.", "Add them below it.")
    return line_numbers, [cells[index::width] for index in range(width)]
