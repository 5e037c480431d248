"""Accounts for the files, arrays and columns of a result that no field uses."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from core.datasets.delimited_text import resolve_column
from core.datasets.labels import split_words
from core.datasets.unused_parts import UnusedPart, check_unused_parts
from core.errors import Option, UserError
from core.importers.bundle import ArrayBundle
from core.importers.hints import LabelSource
from core.importers.keys import SUBSET_ROLES, iter_role_prefixes
from core.importers.lazy_array import LazyArray
from core.importers.subsets import Subset, UnusedKeys, convert_to_string

_MAX_LABEL_COLUMNS = 16  # a wider array holds features or scores
_SUBSET_WORD = re.compile("quer(?:y|ies)|probes?|gallery|test|val|[qg]")
_UNREADABLE = "\0"


def check_all_files_are_used(bundle: ArrayBundle, used: Collection[LazyArray]) -> None:
    used_paths = {array.path for array in used}
    for path in bundle.paths:
        if path not in used_paths:
            contents = ", ".join(str(array) for array in bundle.arrays.values() if array.path == path) or "no arrays"
            raise UserError(
                f"{path} would be ignored, because no part of the result is read from it. It contains: {contents}.",
                t"Say what it contains, as in {Option('key', f'query_names={path.stem}')}.",
                "Omit the file.",
            )


def check_no_subset_array(name: str, unused: Sequence[LazyArray]) -> None:
    """For a single table without roles. A list of test images or identities would change the queries."""
    for array in unused:
        if array.is_vector and array.length > 1 and any(map(_SUBSET_WORD.fullmatch, split_words(array.key))):
            raise UserError(
                f"{array} in {name} is not used, but its name says that it selects a subset of the images.",
                "Save an array named role, with train, query or gallery for each row.",
                t"Set {Option('ignore', array.key)} if it does not.",
            )


def attach_unused_columns(subsets: list[Subset], unused: Sequence[Sequence[LazyArray]], is_single_table: bool) -> None:
    """Give each subset the unused arrays that have an item per image. `unused` has one list per subset's bundle."""
    columns: dict[tuple[str, int], dict[int, tuple[str, list[str]]]] = defaultdict(dict)
    for index, (subset, arrays) in enumerate(zip(subsets, unused, strict=True)):
        for array in arrays:
            stems = dict(reversed(list(iter_role_prefixes(array.key))))  # the first match of each role takes precedence
            if not is_single_table and array.is_vector and array.length == subsets[0].size + subsets[1].size:
                for values in _read_columns(array, array.length):  # the queries, followed by the gallery
                    columns[array.key, 0][index] = array.key, values[index * subsets[0].size :][: subset.size]
                continue
            if subsets[0].size == subsets[1].size and not is_single_table and stems.keys() == {SUBSET_ROLES[1 - index]}:
                continue
            for column, values in enumerate(_read_columns(array, subset.size)):
                columns[stems.get(subset.role, array.key), column][index] = array.key, values
    for (_, column), entries in columns.items():
        keys = UnusedKeys(tuple(dict.fromkeys(key for key, _ in entries.values())), column)
        for index, (_, values) in entries.items():
            subsets[index] = replace(subsets[index], unused_columns={**subsets[index].unused_columns, keys: values})


def _read_columns(array: LazyArray, size: int) -> list[list[str]]:
    """Return the columns that could be labels of `size` images."""
    if size not in array.shape or np.prod(array.shape) > size * _MAX_LABEL_COLUMNS:
        return []
    try:
        table = np.moveaxis(np.asarray(array.load()), array.shape.index(size), 0).reshape(size, -1)
    except UserError:  # such as a pickled object array
        return [[_UNREADABLE] * size]
    columns = table.T.tolist()
    if table.dtype.names:
        columns = list(map(list, zip(*columns[0], strict=True)))
    elif table.dtype.kind == "f":
        columns = table.T[~(table % 1 > 0).any(axis=0) if np.isfinite(table).all() else slice(None)].tolist()
    return [list(map(convert_to_string, values)) for values in columns]


def check_unused_columns(
    name: str,
    subsets: Sequence[Subset],
    person_ids: Sequence[str],
    known: Mapping[str, Sequence[str]],
) -> None:
    """`subsets` has one item for a single table. `person_ids` and `known` cover the images of `subsets` in order."""
    roles = [subset.role for subset in subsets for _ in range(subset.size)]
    for part in _iter_parts(name, subsets):
        assert part.values is not None
        if _UNREADABLE in part.values and len(set(known.get("camera", ()))) < 2:
            part = replace(part, description=f"{part.description} cannot be read, and may be cameras", values=None)
        splits_subset = len(set(zip(roles, part.values or roles, strict=True))) > len(subsets)
        is_split = splits_subset and resolve_column(part.name) == "role"
        check_unused_parts([part], person_ids, known if is_split or len(subsets) == 1 else {**known, "role": roles})


def _iter_parts(name: str, subsets: Sequence[Subset]) -> Iterator[UnusedPart]:
    def concatenate(columns: Sequence[Sequence[str] | None]) -> list[str]:
        return [item for subset, values in zip(subsets, columns, strict=True) for item in values or [""] * subset.size]

    for entry in dict.fromkeys(entry for subset in subsets for entry in subset.unused_columns):
        fixes = {"": [t"Set {Option('ignore', ','.join(entry.keys))} if it is irrelevant."]}
        for grouping, field in ("camera", "cam"), ("tracklet", "tracklet"), ("role", "role"):
            if len(subsets) > 1 and len(entry.keys) == 1 and all(entry in s.unused_columns for s in subsets):
                if grouping != "role":
                    fixes[grouping] = [t"Save it as query_{field} and gallery_{field} to use it as such."]
            elif len(subsets) == 1 or (grouping != "role" and len(entry.keys) == 1):
                fixes[grouping] = [t"Set {Option('key', f'{field}={entry.keys[0]}')} to use it as such."]
            elif grouping != "role":
                first, second = (Option("key", f"{s.role}_{field}={k}") for s, k in zip(subsets, entry.keys))  # noqa: B905
                fixes[grouping] = [t"Set {first} {second} to use it as such."]
        words = [word for word in split_words(entry.keys[0]) if len(subsets) == 1 or not _SUBSET_WORD.fullmatch(word)]
        subject = f"Column {entry.column + 1} of the array" if entry.column else "The array"
        description = f"{subject} {' with '.join(entry.keys)} in {name}"
        yield UnusedPart(
            description, fixes, concatenate([s.unused_columns.get(entry) for s in subsets]), "_".join(words)
        )

    tables = [subset.labels.get(LabelSource.LISTS) for subset in subsets]
    for heading, table in {key: other for other in tables if other for key in other.columns}.items():
        if not resolve_column(heading):
            fixes = {
                grouping: [t"Name the column {grouping} to use it."] for grouping in ("camera", "tracklet", "role")
            }
            fixes[""] = [t"Set {Option('ignore', heading)} if it is irrelevant."]
            values = concatenate([other.columns.get(heading) if other else None for other in tables])
            yield UnusedPart(f"The column '{heading}' of {table.name}", fixes, values, heading)
