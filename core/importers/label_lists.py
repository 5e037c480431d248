"""Recognizes label lists among the result files, such as `queryInfo.txt` beside two feature files."""

import os
from collections.abc import Collection
from itertools import dropwhile, islice
from pathlib import Path

from core.datasets.delimited_text import DelimitedText, resolve_column
from core.errors import UserError
from core.importers.bundle import TABLE_SUFFIXES, ResultInput, infer_role
from core.importers.keys import resolve_field
from core.importers.readers.tabular import HEAD_ROW_COUNT, NUMBER

_MAX_COLUMNS = 16
_MAX_LIST_BYTES = 2**28
_MAX_HEADERLESS_COLUMNS = 3  # name, person and camera


def find_label_lists(results: ResultInput, explicit_keys: Collection[str]) -> dict[str, Path]:
    """Return the label list of each role that has exactly one, unless that would leave no result file."""
    if not isinstance(results, list | tuple) or not all(isinstance(file, str | os.PathLike) for file in results):
        return {}
    paths = [Path(file).expanduser() for file in results]
    tables = [path for path in paths if path.suffix.casefold() in TABLE_SUFFIXES and path.stem not in explicit_keys]
    lists = [(role, path) for path in tables if len(paths) > 1 and (role := infer_role(path)) and _is_label_list(path)]
    return dict(lists) if len(dict(lists)) == len(lists) < len(paths) else {}


def is_non_integer_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and not cell.lstrip("-").isdecimal()


def _is_label_list(path: Path) -> bool:
    """A single column is an array, as are columns whose headings name their role."""
    try:
        if path.stat().st_size > _MAX_LIST_BYTES:
            return False
        rows = [cells for _, cells in islice(DelimitedText(path.read_bytes(), str(path)).iter_rows(), HEAD_ROW_COUNT)]
    except OSError, UserError:  # the file's reader reports it
        return False
    rows = list(dropwhile(lambda cells: len(cells) == 1, rows))  # title rows
    if not rows or any((resolve_field(cell) or "").count("_") for cell in rows[0]):
        return False
    if any(is_non_integer_number(cell) for cells in rows for cell in cells):
        return False  # features or scores
    if "person" in map(resolve_column, rows[0]):
        return len(rows[0]) <= _MAX_COLUMNS
    return all(len(cells) <= _MAX_HEADERLESS_COLUMNS and not all(map(NUMBER.fullmatch, cells)) for cells in rows)
