"""A user-supplied table of attributes per image or identity, joined to a dataset after its runs are stored."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self
from unicodedata import normalize

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset
from core.datasets.delimited_text import SAMPLE_ROW_COUNT, DelimitedText, Table, build_table, resolve_column
from core.datasets.labels import normalize_keyword, normalize_label
from core.datasets.listing import IMAGE_SUFFIX
from core.datasets.name_index import NameIndex
from core.errors import Option, UserError
from core.workspace.run import Run

MAX_BYTES = 200_000_000
MAX_COLUMNS = 500

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?")
_COMMA_GROUPED_NUMBER = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?")
_GROUPING_POINT = re.compile(r"(?<=[0-9])(?<!^0)\.(?=[0-9]{3}(?:[.,]|$))")
_MISSING_VALUES = {"", "-", "?", "na", "none", "null", "unknown"}


class _Key(NamedTuple):
    """A column that may identify the rows, as image paths or as person IDs."""

    heading: str
    is_path: bool


@dataclass(frozen=True, eq=False)
class Attributes:
    """`table` has all columns as extra ones. The first of `keys` that matches a dataset joins the others to it."""

    table: Table
    keys: Sequence[_Key]

    @classmethod
    def load(cls, path: Path | None, runs: Sequence[Run]) -> Self | None:
        """Read `path` and validate it against the datasets of `runs`. Return None if `path` is None."""
        if path is None:
            return None
        try:
            with path.open("rb") as file:
                attributes = cls.from_bytes(file.read(MAX_BYTES + 1), str(path))
        except OSError as error:
            raise UserError(f"Cannot read the attributes file {path}: {error.strerror}.") from error
        attributes.validate(list(dict.fromkeys(run.dataset.labels for run in runs)))
        return attributes

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Self:
        if len(data) > MAX_BYTES:
            raise UserError(f"{name} exceeds {MAX_BYTES // 10**6} MB.", "Keep only the rows of query images.")
        rows = DelimitedText(data, name).iter_rows()
        head = (cells for _, cells in islice(rows, SAMPLE_ROW_COUNT))
        if (header := next((cells for cells in head if any(map(_get_key_kind, cells))), None)) is None:
            raise UserError(f"{name} has no header row with a column called name or person.", "Add that column.")
        if len(header) > MAX_COLUMNS + 1:
            raise UserError(f"{name} has more than {MAX_COLUMNS} columns.", "Keep only the columns to slice by.")
        table = build_table(name, header, [""] * len(header), (row for row in rows if row[1] != header))
        if not (keys := _list_keys(table.extra_columns)):
            raise UserError(f"The name or person column of {name} is empty.", "Fill it in.")
        if len(table.extra_columns) < 2:
            raise UserError(f"{name} has no attributes.", "Add a column with a heading, such as bag or age.")
        return cls(table, keys)

    def validate(self, datasets: Sequence[Dataset]) -> None:
        """Require a match in exactly one dataset, because equal IDs in two datasets are different identities."""
        titles = {dataset.title for dataset in datasets if self.count_matched_images(dataset)}
        if not titles:
            dataset, keys = datasets[0], self.table.extra_columns[self.keys[0].heading]
            example = dataset.names[-1] if self.keys[0].is_path else dataset.person_ids[-1]
            raise UserError(
                f"No row of {self.table.name} matches {dataset.title}: the file has '{keys[0]}', and the dataset "
                f"has, for example, '{example}'.",
                "Use the dataset's file names or person IDs.",
            )
        if len(titles) > 1:
            raise UserError(
                f"{self.table.name} matches several datasets: {', '.join(sorted(titles))}.",
                t"Select the runs of one dataset with {Option('runs')}.",
            )
        if not any(self.count_matched_images(dataset) and self.get_columns(dataset) for dataset in datasets):
            cause = f"{self.table.name} has no attributes besides the dataset's own labels."
            raise UserError(cause, "Add a column with a heading, such as bag or age.")

    def count_matched_images(self, dataset: Dataset) -> int:
        return int((_match_rows(self, dataset)[1] >= 0).sum())

    def get_columns(self, dataset: Dataset) -> dict[str, Sequence[str]]:
        """Return one value per image for each heading. Images without a row get an empty string.

        A person or camera column is omitted if it only repeats the dataset's labels.
        """
        (key_heading, rows), columns = _match_rows(self, dataset), dict[str, Sequence[str]]()
        for heading, cells in self.table.extra_columns.items():
            if heading != key_heading:
                values = np.array([*(normalize("NFKC", cell) for cell in cells), ""], object)[rows].tolist()
                labels = {"person": dataset.person_ids, "camera": dataset.cameras}.get(resolve_column(heading) or "")
                pairs = {(value, label) for value, label in zip(values, labels, strict=True) if value} if labels else ()
                if not pairs or any(normalize_label(value) != label for value, label in pairs):
                    columns[heading] = values
        return columns


def _get_key_kind(heading: str) -> str | None:
    """Return "path", "person", "ambiguous" for a heading that may also be a row number or an attribute, or None."""
    if normalize_keyword(heading) in ("id", "label", "labels"):
        return "ambiguous"
    return column if (column := resolve_column(heading)) in ("path", "person") else None


def _list_keys(columns: Mapping[str, Sequence[str]]) -> list[_Key]:
    """File names are the only key if there are any. Otherwise a `name` may be an image's or a person's."""
    headings = sorted(columns, key=lambda heading: normalize_keyword(heading) not in ("path", "person", "id"))
    paths, persons, ambiguous = (
        [h for h in headings if _get_key_kind(h) == k] for k in ("path", "person", "ambiguous")
    )
    if file_names := [heading for heading in paths if any(map(IMAGE_SUFFIX.search, columns[heading]))]:
        return [_Key(heading, True) for heading in file_names]
    person_headings = [*persons[:1], *paths] if persons else [*paths, *ambiguous[:1]]
    keys = [_Key(heading, True) for heading in paths] + [_Key(heading, False) for heading in person_headings]
    return sorted(keys, key=lambda key: bool(persons) and normalize_keyword(key.heading) == "name")


@lru_cache(maxsize=8)
def _match_rows(attributes: Attributes, dataset: Dataset) -> tuple[str, Array]:
    """Return the key's heading, and each image's table row or -1.

    A key with conflicting rows, such as a person with several images, is an error only if no later key is valid.
    """
    table, errors = attributes.table, []
    for heading, is_path in attributes.keys:
        keys, rows = table.extra_columns[heading], np.full(len(dataset), -1)
        columns = [cells for other, cells in table.extra_columns.items() if other != heading]
        try:
            for row, images in _match_paths(table, keys, dataset) if is_path else _match_person_ids(keys, dataset):
                if (previous_row := rows[images[0]]) >= 0 and any(
                    cells[previous_row] != cells[row] for cells in columns
                ):
                    cause = f"{table.format_location(row)} repeats {keys[row]} with different values."
                    raise UserError(cause, "Keep one row.")
                rows[images] = row
        except UserError as error:
            errors.append(error)
            continue
        if (rows >= 0).any():
            if "" in keys:
                cause = f"{table.format_location(keys.index(''))} has no {heading}."
                raise UserError(cause, "Add it, or remove the line.")
            return heading, rows
    if errors:
        raise errors[0]
    return attributes.keys[0].heading, np.full(len(dataset), -1)


def _match_person_ids(keys: Sequence[str], dataset: Dataset) -> Iterator[tuple[int, list[int]]]:
    images_by_id = defaultdict(list)
    for image, person_id in enumerate(dataset.person_ids):
        images_by_id[person_id.casefold()].append(image)
    for row, key in enumerate(keys):
        if images := images_by_id.get(normalize_label(key).casefold()):
            yield row, images


def _match_paths(table: Table, paths: Sequence[str], dataset: Dataset) -> Iterator[tuple[int, list[int]]]:
    name_index = NameIndex(dataset.names)
    for row, path in enumerate(paths):
        if len(images := name_index.match_nested_path(path)) > 1:
            first, second = (dataset.names[image] for image in images[:2])
            location = table.format_location(row)
            raise UserError(f"{location}: {path} matches both {first} and {second}.", "Use the full path.")
        if images:
            yield row, images


def parse_numbers(texts: Sequence[str]) -> Array | None:
    """Parse numbers with a decimal point or comma. Missing values become NaN. Return None if any is not numeric."""
    cells = {text: re.sub(r"[\s'%]", "", text.casefold()).replace("−", "-") for text in set(texts)}
    cells = {text: cell for text, cell in cells.items() if cell not in _MISSING_VALUES}
    has_decimal_comma = not all(_COMMA_GROUPED_NUMBER.fullmatch(cell) for cell in cells.values() if "," in cell)
    for text, cell in cells.items():
        cells[text] = _GROUPING_POINT.sub("", cell).replace(",", ".") if has_decimal_comma else cell.replace(",", "")
    if not cells or not all(map(_NUMBER.fullmatch, cells.values())):
        return None
    return np.array([float(cells.get(text, "nan")) for text in texts])
