"""Results as delimited text: a table of numbers, or a single column of labels."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, dropwhile, islice
from pathlib import Path

import numpy as np
import pandas as pd

from core.arrays import Array
from core.datasets.delimited_text import DelimitedText, resolve_column
from core.datasets.files import convert_read_errors
from core.datasets.listing import IMAGE_SUFFIX
from core.errors import UserError
from core.importers.lazy_array import LazyArray, check_loaded_size, convert_parser_errors
from core.importers.readers.tabular import (
    CORNER_HEADINGS,
    HEAD_ROW_COUNT,
    INDEX_HEADING,
    NUMBER,
    extract_arrays,
    is_default_index,
)

MAX_CSV_BYTES = 2 * 2**30
_UNAMBIGUOUS_DECIMAL_COMMA = r"(?:^|[^0-9])(?:0?|[0-9]{4,}),|,(?:[0-9]{0,2}$|[0-9]{4}|[0-9]*[eE])"
_AMBIGUOUS_POINT = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_SHORT_INTEGER = re.compile("-?[1-9][0-9]{1,2}")


def read_csv(path: Path) -> list[LazyArray]:
    with convert_read_errors(path):
        if path.stat().st_size > MAX_CSV_BYTES:
            raise UserError(f"{path} exceeds the limit of {MAX_CSV_BYTES >> 30} GB for text.", "Save it as .npy.")
        text = DelimitedText(path.read_bytes(), str(path))
    rows = text.iter_rows()
    head = list(islice(rows, HEAD_ROW_COUNT))
    if not head:
        raise UserError(f"{path} is empty.", "Save it again.")
    if all(len(cells) == 1 for _, cells in head):
        items = [" ".join(cells) for _, cells in chain(head, rows)]
        return [LazyArray.from_array(path.stem, np.array(items[1:] if resolve_column(items[0]) else items, object))]

    head = list(dropwhile(lambda row: len(row[1]) == 1, head))  # title rows
    header = head.pop(0)[1] if _is_header(head[0][1], [cells for _, cells in head[1:]]) else None
    if not head:
        raise UserError(f"{path} has a header but no rows.", "Save it again.")
    if header and len(header) == len(head[0][1]) - 1:  # R omits the corner cell
        header = ["", *header]
    width = len(header or head[0][1])
    sample = [cells + [""] * (width - len(cells)) for _, cells in head]

    def read_columns(text_columns: list[int], numeric_columns: list[int]) -> tuple[list[list[str]], Array]:
        _check_decimal_points(path, [cells[column] for cells in sample for column in numeric_columns[-100:]])
        return _parse_body(text, head[0][0], width, text_columns, numeric_columns)

    arrays = extract_arrays(path, header, sample, read_columns)
    return [_trim_default_index(arrays[0])] if header is None and len(arrays) == 1 else arrays


def _is_header(cells: Sequence[str], next_rows: Sequence[Sequence[str]]) -> bool:
    words = [cell for cell in cells if not NUMBER.fullmatch(cell)]
    numbers = [cell for cell in cells if cell not in words] if len(words) < 100 else []
    if any(map(resolve_column, words)) or not any(map(NUMBER.fullmatch, cells[-2:])):
        return True
    if not all(map(str.isdigit, numbers)) or len(set(numbers)) < len(numbers) or any(map(IMAGE_SUFFIX.search, words)):
        return False
    # Distinct integers may be pandas' column numbers, or gallery names.
    if words and (INDEX_HEADING.fullmatch(cells[0]) or cells[0].casefold() in CORNER_HEADINGS):
        return True
    values = [cell for row in next_rows for cell in row[-HEAD_ROW_COUNT:] if NUMBER.fullmatch(cell)]
    has_float_body = 10 * sum(not cell.lstrip("-").isdigit() for cell in values) > 7 * len(values)
    if is_default_index(numbers) and len(numbers) > 1:
        pairs = zip(cells, next_rows[0] if next_rows else (), strict=False)
        return has_float_body or any(cell in words and NUMBER.fullmatch(cell_below) for cell, cell_below in pairs)
    return has_float_body and len(numbers) > 4


def _check_decimal_points(path: Path, cells: Sequence[str]) -> None:
    """If all numbers look like 846 or 1.244, the point may be a thousands separator."""
    decimals = [cell for cell in cells if "." in cell and NUMBER.fullmatch(cell)]
    is_ambiguous = len(decimals) > 2 and all(map(_AMBIGUOUS_POINT.fullmatch, decimals))
    if is_ambiguous and any(map(_SHORT_INTEGER.fullmatch, cells)):
        cause = f"In {path}, the point in '{decimals[0]}' may separate decimals or thousands."
        raise UserError(cause, "Save the numbers without grouping, or all with decimals.")


def _trim_default_index(table: LazyArray) -> LazyArray:
    """Remove a first row or column 0, 1, 2, ..., which pandas writes and which resembles integer data."""
    values = table.load()
    head, edges = values[:HEAD_ROW_COUNT], (values[0], values[:, 0])
    has_header, has_index = (len(edge) > 2 and np.array_equal(edge, np.arange(len(edge))) for edge in edges)
    if has_header == has_index or (has_index and (np.sort(head) == np.arange(values.shape[1])).all()):
        return table  # in permutation rows, the first column is data
    first_row, first_column = int(has_header), int(has_index)
    trimmed = LazyArray.from_array(table.key, values[first_row:, first_column:], table.headings[first_column:])
    return replace(trimmed, untrimmed=table if (head % 1 == 0).all() else None)


def _parse_body(
    text: DelimitedText, first_line_number: int, width: int, text_columns: list[int], numeric_columns: list[int]
) -> tuple[list[list[str]], Array]:
    """Parse with pandas for speed, and repeat row by row only to locate an error."""
    body, line_numbers = io.BytesIO(), []
    for line_number, line in text.iter_lines(first_line_number):
        body.write(line.encode() + b"\n")
        line_numbers.append(line_number)
    check_loaded_size(text.name, 8 * width * len(line_numbers))
    body.seek(0)
    with convert_parser_errors(text.name, "a table"):
        try:
            frame = pd.read_csv(
                body,
                sep=text.delimiter,
                names=range(width),
                dtype=dict.fromkeys(text_columns, str),
                skipinitialspace=True,
                na_filter=False,
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            if "memory" in str(error):  # pandas has no separate exception type for this
                raise
            frame = pd.DataFrame()
    is_rectangular = len(frame) == len(line_numbers) and isinstance(frame.index, pd.RangeIndex)
    values = _parse_numbers(text.name, frame[numeric_columns], line_numbers) if is_rectangular else None
    if values is None:
        raise _find_first_error(text, first_line_number, width, numeric_columns)
    return [frame[column].str.strip().tolist() for column in text_columns], values


def _parse_numbers(name: str, frame: pd.DataFrame, line_numbers: Sequence[int]) -> Array | None:
    """Return None if a cell is not a number. Decimal commas are accepted if they are unambiguous."""
    dtype_kinds = np.array([dtype.kind for dtype in frame.dtypes])
    is_text = ~np.isin(dtype_kinds, list("fiu"))
    if not is_text.any():
        return frame.to_numpy(np.float64)
    cells = pd.Series(frame.loc[:, is_text].to_numpy(object).ravel(), dtype=str).str.strip()
    values = np.empty(frame.shape)
    values[:, ~is_text] = frame.loc[:, ~is_text].to_numpy(np.float64)
    try:
        values[:, is_text] = cells.str.replace(",", ".").to_numpy(np.float64).reshape(len(frame), -1)
    except ValueError:
        return None
    has_comma = cells.str.contains(",", regex=False)
    has_point = "f" in dtype_kinds or cells.str.contains(".", regex=False).any()
    if has_comma.any() and (has_point or not cells.str.contains(_UNAMBIGUOUS_DECIMAL_COMMA).any()):
        cell, line_number = cells[has_comma.argmax()], line_numbers[has_comma.argmax() // is_text.sum()]
        cause = f"{name}, line {line_number}: the comma in '{cell}' may separate decimals or thousands."
        raise UserError(cause, "Save the numbers with a decimal point and no grouping.")
    return values


def _find_first_error(text: DelimitedText, first_line_number: int, width: int, numeric_columns: list[int]) -> UserError:
    for line_number, cells in dropwhile(lambda row: row[0] < first_line_number, text.iter_rows()):
        location = f"{text.name}, line {line_number}"
        if not max(numeric_columns, default=0) < len(cells) <= width:
            return UserError(f"{location} has {len(cells):,} values, not {width:,}.", "Complete or remove it.")
        for column in numeric_columns:
            if not NUMBER.fullmatch(cells[column]):
                fix = "Write numbers as in -1234.5, and put names in the first column."
                return UserError(f"{location}: '{cells[column]}' is not a number.", fix)
    return UserError(f"{text.name} has a cell that spans several lines.", "Put each row on one line.")
