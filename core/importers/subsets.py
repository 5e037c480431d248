"""The image names and labels of a result's queries or gallery, from its arrays or from a separate label list."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from core.datasets.delimited_text import SAMPLE_ROW_COUNT, DelimitedText, Table, read_table, resolve_column
from core.datasets.files import read_file
from core.datasets.identities import replace_unknown_labels
from core.datasets.labels import normalize_label
from core.datasets.listing import IMAGE_SUFFIX
from core.datasets.name_index import NameIndex
from core.errors import UserError
from core.importers.hints import LabelSource
from core.importers.lazy_array import LazyArray
from core.progress import Progress

_CAMERA_PREFIX = re.compile(r"\A(?:cam(?:era)?[_ -]?(?=[0-9]+\Z)|cam(?:era)?[_ -](?=\w\Z)|c[_ -]?(?=[0-9]+\Z))", re.I)
_LIST_COLUMNS = ("path", "person", "camera")


@dataclass(frozen=True)
class LabelTable:
    """One source's labels by column, such as `person` or `camera`, with "" for unknown. `name` appears in messages."""

    name: str
    columns: Mapping[str, Sequence[str]]

    @classmethod
    def from_raw_columns(cls, name: str, columns: Mapping[str, Sequence[str]]) -> Self:
        """Normalize the labels: `007` is person 7, and `c1`, `cam_1` and `01` are camera 1."""
        normalizers = dict.fromkeys(["person", "outfit", "tracklet"], cache(normalize_label))
        normalizers["camera"] = cache(lambda text: normalize_label(_CAMERA_PREFIX.sub("", text)))
        return cls(name, {key: list(map(normalizers.get(key, str), values)) for key, values in columns.items()})

    def select_rows(self, rows: Sequence[int]) -> LabelTable:
        return LabelTable(self.name, {key: [values[row] for row in rows] for key, values in self.columns.items()})


class UnusedKeys(NamedTuple):
    """The keys of one unused array, or of a query and gallery pair, and the index of a column in it."""

    keys: tuple[str, ...]
    column: int


@dataclass(frozen=True)
class Subset:
    """`role` is "query" or "gallery". `names` and every label column have `size` items, in file order."""

    role: str
    size: int
    names: Sequence[str] | None
    labels: Mapping[LabelSource, LabelTable]
    unused_columns: Mapping[UnusedKeys, Sequence[str]] = field(default_factory=dict)

    @property
    def person_ids(self) -> Sequence[str] | None:
        return self._get_column("person")

    @property
    def cameras(self) -> Sequence[str] | None:
        return self._get_column("camera")

    def _get_column(self, column: str) -> Sequence[str] | None:
        """A label list takes precedence over the result's arrays."""
        tables = filter(None, map(self.labels.get, (LabelSource.LISTS, LabelSource.RESULT)))
        return next((table.columns[column] for table in tables if column in table.columns), None)

    def select_rows(self, rows: Sequence[int]) -> Subset:
        labels = {source: table.select_rows(rows) for source, table in self.labels.items()}
        unused = {keys: [values[row] for row in rows] for keys, values in self.unused_columns.items()}
        return Subset(self.role, len(rows), self.names and [self.names[row] for row in rows], labels, unused)

    def with_unknown_labels(self, unknown_labels: Collection[str]) -> Subset:
        labels = dict(self.labels)
        for source, table in labels.items():
            if "person" in table.columns:
                person_ids = replace_unknown_labels(table.columns["person"], unknown_labels)
                labels[source] = LabelTable(table.name, {**table.columns, "person": person_ids})
        return replace(self, labels=labels)

    def check_unique_names(self, file_name: str) -> None:
        for name, count in Counter(self.names or ()).most_common(1):
            if count > 1:
                fix = "List each image once, with enough of its path to be unique."
                raise UserError(f"{file_name} has the {self.role} name {name} {count} times.", fix)


def read_strings(array: LazyArray, file_name: str, optional_mask: Sequence[bool] | None = None) -> list[str]:
    """Read a vector of names or labels as stripped strings. Only the items in `optional_mask` may be empty."""
    if not array.is_vector:
        raise UserError(f"{array} in {file_name} must be a vector with one item per image.")
    values = np.asarray(array.load()).ravel()
    strings = list(map(str if values.dtype.kind in "iu" else convert_to_string, values.tolist()))
    for index, string in enumerate(strings):
        if not string and not (optional_mask and optional_mask[index]):
            cause = f"Item {index + 1:,} of {array.key} in {file_name} is empty, or neither a string nor an integer."
            raise UserError(cause, "Provide a value for every image.")
    return strings


def normalize_image_name(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./")


def convert_to_string(item: Any) -> str:
    """Return "" for a value that cannot be a name or a label."""
    if isinstance(item, str) and item.isascii():
        return item.replace("\0", "").strip()
    if isinstance(item, np.ndarray | np.generic) and item.size == 1:
        item = item.item()
    if isinstance(item, int) or (isinstance(item, float) and item.is_integer()):
        return str(int(item))
    if isinstance(item, bytes):
        item = item.decode(errors="backslashreplace")
    if not isinstance(item, str | os.PathLike):
        return ""
    valid_unicode = os.fspath(item).encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", valid_unicode.replace("\0", "").strip())


def attach_label_list(subset: Subset, path: Path, ignored: Collection[str], progress: Progress) -> Subset:
    """Join the list's rows by name if both have names, and otherwise by position."""
    table = _read_label_list(path, subset)
    names = list(map(normalize_image_name, table.columns.pop("path", ())))
    extra = {key: cells for key, cells in table.extra_columns.items() if resolve_column(key) not in _LIST_COLUMNS}
    extra = {key: cells for key, cells in extra.items() if key.casefold() not in map(str.casefold, ignored)}
    labels = LabelTable.from_raw_columns(str(path), table.columns | extra)
    if subset.names is None or not names:
        if (row_count := len(table.line_numbers)) != subset.size:
            raise UserError(
                f"{path} has {row_count:,} rows for {subset.size:,} {subset.role} images, and no names to join on.",
                "List exactly those images, in the result's order.",
            )
        progress.log_info(f"There are no names to join on, so the {subset.role} images follow the order of {path}.")
        return replace(subset, names=subset.names or names or None, labels={**subset.labels, LabelSource.LISTS: labels})

    name_index, rows, full_names = NameIndex(names), [], []
    label_columns = [labels.columns[column] for column in _LIST_COLUMNS if column in labels.columns]
    for name in subset.names:
        matches = name_index.match_longest_suffix(name)
        if not matches:
            raise UserError(f"{path} does not list the {subset.role} image {name}.", "Add it, or check the file.")
        if any(column[row] != column[matches[0]] for row in matches[1:] for column in label_columns):
            raise UserError(f"{table.format_location(matches[-1])} repeats {name} with different labels.", "Keep one.")
        rows.append(matches[0])
        full_names.append(max(name, names[matches[0]], key=lambda text: text.count("/")))  # may name the camera
    return replace(subset, names=full_names, labels={**subset.labels, LabelSource.LISTS: labels.select_rows(rows)})


def count_listed_images(path: Path, role: str) -> int:
    return len(_read_label_list(path, Subset(role, 0, None, {})).line_numbers)


def find_listed_rows(all_images: Subset, path: Path) -> list[int]:
    """Return the rows of a single feature table that the label list at `path` names."""
    names = _read_label_list(path, all_images).columns.get("path")
    if all_images.names is None or names is None:
        raise UserError(f"{path} can select rows of a single feature table only by name.", "Add names to both.")
    name_index, rows = NameIndex(all_images.names), set()
    for name in names:
        if len(matches := name_index.match_longest_suffix(normalize_image_name(name))) != 1:
            raise UserError(f"{path} lists {name}, which matches {len(matches)} feature rows.", "Check the names.")
        rows.add(matches[0])
    return sorted(rows)


def _read_label_list(path: Path, subset: Subset) -> Table:
    """Read a table with names, person IDs or both, with or without a header."""
    data, name = read_file(path), str(path)
    head = [cells for _, cells in islice(DelimitedText(data, name).iter_rows(), SAMPLE_ROW_COUNT)]
    is_single_column = bool(head) and len(head[-1]) == 1
    for cells in head:
        recognized = {"person" if cell.casefold() == "id" else resolve_column(cell) for cell in cells} - {None}
        required = [column for column in ("path", "person") if column in recognized]
        if required and (len(recognized) > 1 or (is_single_column and len(cells) == 1)):
            return read_table(data, name, required, ["camera"])
    if is_single_column:
        is_path = IMAGE_SUFFIX.search(head[-1][0]) or "/" in normalize_image_name(head[-1][0])
        return read_table(data, name, ["path" if is_path else "person"], require_header=False)
    table = read_table(data, name, ["path", "person"], ["camera"], require_header=False)
    if _is_person_first(table.columns["path"], table.columns["person"], subset):
        table.columns.update(path=table.columns["person"], person=table.columns["path"])
    return table


def _is_person_first(first_column: list[str], second_column: list[str], subset: Subset) -> bool:
    """Detect the column order of a list that has neither a header nor file extensions."""
    if subset.names is None:
        is_second_unique = len(set(first_column)) < len(set(second_column)) == len(second_column)
        return is_second_unique and not IMAGE_SUFFIX.search(first_column[0])
    matches = [NameIndex(column).match_longest_suffix(subset.names[0]) for column in (first_column, second_column)]
    return bool(matches[1]) and not matches[0]
