"""Parquet files: the same tables as in CSV, or a table with a list column of features."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from core.arrays import Array
from core.errors import UserError
from core.importers.lazy_array import LazyArray, check_loaded_size, convert_parser_errors
from core.importers.readers.tabular import HEAD_ROW_COUNT, extract_arrays

_LIST_TYPES = pa.ListType | pa.LargeListType | pa.FixedSizeListType


def read_parquet(path: Path) -> list[LazyArray]:
    with convert_parser_errors(str(path), "a Parquet file"), parquet.ParquetFile(path) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        value_count = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        byte_count = max(4 * value_count, sum(group.total_byte_size for group in groups))
        check_loaded_size(str(path), byte_count, path.stat().st_size)
        table = file.read()
        if not table.num_rows:
            raise UserError(f"{path} has no rows.", "Save it again.")
        if any(isinstance(column_type, _LIST_TYPES) for column_type in table.schema.types):
            keys = ["names" if heading == "__index_level_0__" else heading for heading in table.column_names]
            return [
                LazyArray(key, _get_shape(column), partial(_load_array, path, key, column))
                for key, column in zip(keys, table.columns, strict=True)
                if not (key == "names" and pa.types.is_integer(column.type))
            ]
        head = list(map(list, zip(*map(_read_strings, table.slice(0, HEAD_ROW_COUNT).columns), strict=True)))
        return extract_arrays(path, table.column_names, head, partial(_read_columns, path, table))


def _get_shape(column: pa.ChunkedArray) -> tuple[int, ...]:
    return (len(column), len(column[0].values or ())) if isinstance(column.type, _LIST_TYPES) else (len(column),)


def _load_array(path: Path, key: str, column: pa.ChunkedArray) -> Array:
    if not isinstance(column.type, _LIST_TYPES):
        return np.array(column.to_pylist(), object)
    shape = _get_shape(column)
    if any((chunk.value_lengths().to_numpy(zero_copy_only=False) != shape[1]).any() for chunk in column.chunks):
        raise UserError(f"The rows of {key} in {path} differ in length.", "Use one feature dimension for all images.")
    return np.concatenate([chunk.flatten().to_numpy(zero_copy_only=False) for chunk in column.chunks]).reshape(shape)


def _read_strings(column: pa.ChunkedArray) -> list[str]:
    items = column.to_pylist()
    return ["" if item is None else item.decode() if isinstance(item, bytes) else str(item) for item in items]


def _read_columns(
    path: Path, table: pa.Table, text_columns: list[int], numeric_columns: list[int]
) -> tuple[list[list[str]], Array]:
    arrays = [table.column(index).to_numpy() for index in numeric_columns]
    for index, array in zip(numeric_columns, arrays, strict=True):
        if array.dtype.kind not in "fiub":
            raise UserError(f"The column {table.column_names[index]} of {path} is not numeric.", "Remove it.")
    values = np.column_stack(arrays) if arrays else np.empty((table.num_rows, 0))
    return [_read_strings(table.column(index)) for index in text_columns], values
