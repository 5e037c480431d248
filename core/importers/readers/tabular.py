"""Column detection for CSV and Parquet results: scores or features, label columns, an index, or a list of pairs."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from core.arrays import Array
from core.datasets.delimited_text import resolve_column
from core.errors import UserError
from core.importers.lazy_array import LazyArray
from core.progress import Progress

HEAD_ROW_COUNT = 20
NUMBER = re.compile(r"[-+]?(?:[0-9]*[.,]?[0-9]+(?:e[-+]?[0-9]+)?|[0-9]+\.|inf|infinity|nan)", re.IGNORECASE)
INDEX_HEADING = re.compile(r"|index|level_0|unnamed: ?0(\.[0-9]+)*|__index_level_0__", re.IGNORECASE)  # from pandas
CORNER_HEADINGS = ("query", "probe", "id")
_KEY_BY_COLUMN = {"path": "names", "person": "label", "camera": "cam"}
_NUMBERED_HEADING = re.compile(r"(.*?)([0-9]{1,9})[\])]?")

type ColumnReader = Callable[[list[int], list[int]], tuple[list[list[str]], Array]]
"""Reads the first list of columns as strings, and the second as one (rows, columns) numeric array."""
_MIN_ROWS_FOR_LABEL_CHECK = 6
_MAX_IGNORED_COLUMNS = 12
_FEATURE_HEADER_FIX = "Add a header that names only the features f0, f1, f2 and so on."


def extract_arrays(path: Path, header: list[str] | None, head: list[list[str]], read: ColumnReader) -> list[LazyArray]:
    """`head` is the first rows below the header. The key of the numeric array is the file's stem."""
    if header and (columns := _find_pair_columns(header)):
        return _convert_pairs_to_matrix(path, header[columns[2]].casefold(), *read(columns[:2], columns[2:]))
    keys = _find_label_columns(header, head)
    numeric_columns = [column for column in range(len(header or head[0])) if column not in keys]
    label_columns, values = read(list(keys), numeric_columns)
    headings = [header[column] if header else "" for column in numeric_columns]
    labels = dict(zip(keys.values(), label_columns, strict=True)) | ({"column_names": headings} if header else {})
    arrays = [LazyArray.from_array(path.stem, values, headings)] if numeric_columns else []
    for key, items in labels.items():
        if not (key.endswith("names") and is_default_index(items)):
            arrays.append(LazyArray.from_array(key, np.array(items, object)))
    if series_columns := _find_series_columns(headings):  # integer columns beside the features may be labels
        others = {headings[i].casefold(): i for i in range(len(headings)) if i not in series_columns}
        taken_keys = {"", *(array.key.casefold() for array in arrays)}
        for key, column in others.items() if len(others) <= _MAX_IGNORED_COLUMNS else ():
            if key not in taken_keys and np.array_equal(values[:, column], values[:, column].round(), equal_nan=True):
                arrays.append(LazyArray.from_array(headings[column], values[:, column]))
    return arrays


def is_default_index(names: Sequence[str]) -> bool:
    """Whether `names` are the row or column numbers that pandas and R write by default."""
    styles = ("", 0), ("", 1), ("V", 1)
    return any(all(name == f"{prefix}{i}" for i, name in enumerate(names, start)) for prefix, start in styles)


def _find_series_columns(headings: Sequence[str]) -> set[int]:
    """Find the columns of the longest numbered series, such as `f0, f1, f2`, and of any series of at least 8."""
    numbers_by_prefix: dict[str, dict[int, int]] = defaultdict(dict)
    for column, heading in enumerate(headings):
        if match := _NUMBERED_HEADING.fullmatch(heading):
            numbers_by_prefix[match[1]][column] = int(match[2])
    all_series = [series for series in numbers_by_prefix.values() if len(set(series.values())) == len(series) > 1]
    min_length = min(max(map(len, all_series), default=0), 8)
    return {column for series in all_series if len(series) >= min_length for column in series}


def _find_label_columns(header: Sequence[str] | None, head: Sequence[Sequence[str]]) -> dict[int, str]:
    """Map the index of each column that is not a score or a feature to its array key."""

    def is_text(column: int) -> bool:
        return 2 * sum(bool(NUMBER.fullmatch(cells[column])) for cells in head) < len(head)

    if header is None:
        return {0: "names"} if is_text(0) else {}
    keys: dict[int, str] = {}

    def add_key(column: int, key: str) -> None:
        keys[column] = key if key not in keys.values() else f"{header[column]} [{column + 1}]".strip()

    recognized = {column: name for column, heading in enumerate(header) if (name := resolve_column(heading))}
    for column in sorted(recognized, key=lambda column: header[column].casefold() != recognized[column]):
        add_key(column, _KEY_BY_COLUMN.get(recognized[column], recognized[column]))  # standard names before aliases
    series_columns = _find_series_columns(header)
    remaining = [column for column in range(len(header)) if column not in keys and column not in series_columns]
    index_columns = [i for i in remaining if INDEX_HEADING.fullmatch(header[i]) and (header[i] or i == 0)]
    first_column = next(column for column in range(len(header) + 1) if column not in index_columns)
    if first_column in remaining and (header[first_column].casefold() in CORNER_HEADINGS or is_text(first_column)):
        index_columns.append(first_column)
    for column in sorted(index_columns, key=lambda column: not is_text(column)):
        add_key(column, "row_names" if "names" in keys.values() else "names")
    for column in remaining:
        if series_columns and column not in keys and is_text(column):
            add_key(column, header[column])
    return keys


def _find_pair_columns(header: Sequence[str]) -> list[int] | None:
    """Return the query, gallery and value columns if the table is a list of pairs."""

    def find_columns(pattern: str) -> list[int]:
        return [column for column, heading in enumerate(header) if re.fullmatch(pattern, heading, re.IGNORECASE)]

    matches = [find_columns(role + "[ _]?(name|path|image)?") for role in ("(query|probe)", "gallery")]
    remaining = [column for column in range(len(header)) if column not in chain(*matches)]
    matches.append(remaining if len(remaining) == 1 else find_columns("dist(ances?)?|scores?|similarit(y|ies)|ranks?"))
    return list(chain(*matches)) if all(len(columns) == 1 for columns in matches) else None


def _convert_pairs_to_matrix(path: Path, heading: str, name_columns: list[list[str]], values: Array) -> list[LazyArray]:
    import pandas as pd

    (rows, queries), (columns, gallery) = (pd.factorize(np.array(names, object)) for names in name_columns)
    if len(rows) != len(queries) * len(gallery) or np.bincount(rows * len(gallery) + columns).max() > 1:
        cause = f"{path} has {len(rows):,} rows for {len(queries):,} queries and {len(gallery):,} gallery images."
        raise UserError(cause, "List every pair exactly once.")
    matrix = np.empty((len(queries), len(gallery)), values.dtype)
    matrix[rows, columns] = values[:, 0]
    keys = {"score": "scores", "rank": "ranks"}.get(heading, heading), "query_names", "gallery_names"
    return list(map(LazyArray.from_array, keys, (matrix, queries, gallery), strict=True))


def select_feature_columns(name: str, table: LazyArray, progress: Progress) -> LazyArray:
    """If some headings form a numbered series, only those columns are features."""
    headings = table.headings
    if not (series_columns := _find_series_columns(headings)):
        check_no_label_column(name, table, is_matrix=False)
    elif ignored := [heading for column, heading in enumerate(headings) if column not in series_columns]:
        columns = sorted(series_columns)
        if len(ignored) > max(len(columns), _MAX_IGNORED_COLUMNS):
            raise UserError(f"Cannot determine which columns of {name} are features.", _FEATURE_HEADER_FIX)
        span = f"{headings[columns[0]]} to {headings[columns[-1]]}"
        progress.log_info(f"The features of {name} are the columns {span}. Ignored columns: {', '.join(ignored)}.")
        return LazyArray.from_array(table.key, table.load()[:, columns])
    return table


def check_no_label_column(name: str, table: LazyArray, is_matrix: bool) -> None:
    """Reject an integer column among float columns, which is probably a frame number or a camera."""
    if not table.headings or table.shape[0] < _MIN_ROWS_FOR_LABEL_CHECK:
        return
    sample = table.load()[:: max(1, table.shape[0] // 1000)]
    is_integer = (sample == np.round(sample)).all(axis=0)
    is_label = is_integer & np.isfinite(sample).all(axis=0) & (sample != sample[0]).any(axis=0)
    if not is_matrix:  # in a matrix, a large constant may mask a gallery image
        is_label |= is_integer & (np.abs(sample[0]) >= np.abs(sample[:, ~is_integer]).max(initial=0))
    if not any(table.headings):  # only leading and trailing columns, since sparse features may be integers by chance
        is_label &= np.logical_and.accumulate(is_integer) | np.logical_and.accumulate(is_integer[::-1])[::-1]
    if is_label.any() and 2 * is_integer.sum() < len(is_integer):
        column = table.headings[is_label.argmax()] or f"{is_label.argmax() + 1} of the numeric columns"
        raise UserError(
            f"In {name}, column {column} has integers among floats, so it may be a label.",
            "Remove it, or save the matrix as .npy." if is_matrix else f"Remove it. {_FEATURE_HEADER_FIX}",
        )


def check_no_total_row(name: str, table: LazyArray) -> None:
    """Reject a last row or column that is the sum or mean of the others, whatever its label."""
    if table.headings and min(table.shape) > 3:
        for part, values in ("row", table.load()), ("column", table.load().T):
            body, last = values[:-1, :_MAX_IGNORED_COLUMNS], values[-1, :_MAX_IGNORED_COLUMNS]
            if np.isfinite(body).all() and len(set(last)) > 3:
                tolerance = 1e-3 * body.std(axis=0).min()
                if any(np.allclose(last, total, rtol=0, atol=tolerance) for total in (body.sum(0), body.mean(0))):
                    raise UserError(f"The last {part} of {name} is the total or mean of the others.", "Remove it.")


def resolve_index_edge(name: str, table: LazyArray, expected_shape: list[int | None], progress: Progress) -> LazyArray:
    """Decide whether a first row or column 0, 1, 2, ... is data or an index, by the shape that the labels imply."""
    if table.untrimmed is None:
        return table
    axis = int(table.shape[0] == table.untrimmed.shape[0])
    if expected_shape[axis] == table.untrimmed.shape[axis]:
        return table.untrimmed
    observation = f"The first {('row', 'column')[axis]} of {name} is 0, 1, 2, ..."
    if expected_shape[axis] is None and len(set(table.untrimmed.shape)) == 1:
        fix = "Save the table with both its header and its index, or as .npy."
        raise UserError(f"{observation}, so it may be data or an index.", fix)
    progress.log_info(f"{observation}, so it is read as an index, not as data.")
    return table
