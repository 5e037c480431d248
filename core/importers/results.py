"""Assembly and validation of a result from named arrays: its values, its queries and its gallery."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Array
from core.datasets.delimited_text import resolve_column
from core.datasets.labels import is_unknown_person, normalize_keyword
from core.errors import Option, UserError
from core.importers.bundle import ArrayBundle
from core.importers.features import check_no_metadata_columns, select_column_range
from core.importers.hints import LabelSource, ReadOptions, ResultKind
from core.importers.keys import LABEL_FIELDS, SUBSET_ROLES, check_keys, find_array, find_values, get_only_matrix
from core.importers.lazy_array import LazyArray, format_shape
from core.importers.neighbors import (
    NeighborLists,
    check_rows_are_unsorted,
    find_neighbor_lists,
    normalize_indices,
    unsort_scores,
)
from core.importers.readers.tabular import (
    check_no_label_column,
    check_no_total_row,
    resolve_index_edge,
    select_feature_columns,
)
from core.importers.role_arrays import read_role_arrays
from core.importers.subsets import (
    LabelTable,
    Subset,
    attach_label_list,
    convert_to_string,
    count_listed_images,
    find_listed_rows,
    normalize_image_name,
    read_strings,
)
from core.importers.unused_arrays import attach_unused_columns, check_all_files_are_used, check_no_subset_array
from core.progress import Progress

MAX_IMAGES = 2_000_000
MAX_QUERIES = 200_000
MAX_PAIRS = 20_000_000_000
MAX_FEATURE_VALUES = 2_000_000_000
MAX_LAYERS = 100
TRANSPOSE_FIX = t"If rows and columns are swapped, set {Option('transpose')}."
_TOTAL_LABEL = re.compile("(?:grand|sub)?totals?|sum|mean|average|avg")
_CAMERA_KEY = re.compile(r"[a-z_ /]*cam(s|eras?|ids?)?([_ /][a-z_ ]{2,}|_[qg])?", re.IGNORECASE)

type LabelArrays = dict[str, LazyArray]
"""One subset's name and label vectors, by field."""


@dataclass(frozen=True, eq=False)
class ImportedResult:
    """arrays: the query and gallery features, or one (queries, gallery) matrix per trial, called a layer.

    A top-k result has the kind INDICES and one (queries, k) array, which is padded with -1.
    is_single_table: both subsets are the same rows of one feature table. `roles` may then give each row's role.
    """

    name: str
    kind: ResultKind
    arrays: Sequence[Array]
    queries: Subset
    gallery: Subset
    is_single_table: bool = False
    roles: Sequence[str] | None = None
    top_k: int | None = None

    @property
    def layer_count(self) -> int:
        return 1 if self.kind is ResultKind.FEATURES else len(self.arrays)


def read_result(
    bundle: ArrayBundle, gallery_bundle: ArrayBundle | None, options: ReadOptions, progress: Progress
) -> ImportedResult:
    """With a `gallery_bundle`, `bundle` contains only the query features."""
    name, bundles = bundle.name, [bundle, gallery_bundle or bundle]
    check_keys(options.keys, bundles)
    neighbors = None if gallery_bundle else find_neighbor_lists(bundle, options)
    kind, values = (
        (neighbors.kind, [neighbors.indices, neighbors.scores]) if neighbors else _find_values(bundles, options)
    )
    is_single_table = kind is ResultKind.FEATURES and len(values) == 1
    labels = [_find_labels(bundles, index, options, bool(gallery_bundle or is_single_table)) for index in range(2)]
    role_array = find_array(bundle, options, "role") if is_single_table else None
    if kind is not ResultKind.FEATURES:
        _add_table_labels(bundle, options, labels, has_gallery_columns=neighbors is None)
    if not any("cam" in label_arrays for label_arrays in labels):
        _check_no_unused_cameras(bundles, options)
    used = [*values, *labels[0].values(), *labels[1].values(), *filter(None, [role_array])]
    excluded_keys = {"column_names", *options.ignored, *(() if kind is ResultKind.FEATURES else values[0].headings)}

    if kind is ResultKind.FEATURES:
        arrays, top_k = _read_features(bundles, values, labels, options, progress), None
        sizes = list(map(len, arrays))
    elif options.feature_columns:
        raise UserError(t"{Option('feature_columns')} requires features, but {name} contains {kind}.")
    else:
        kind, arrays, sizes, top_k = _read_matrices(name, kind, values, neighbors, labels, options, progress)

    roles: Sequence[str] | None = None
    if is_single_table and not role_array:
        roles, role_arrays = read_role_arrays(_list_unused(bundle, used, excluded_keys), sizes[0])
        used += role_arrays
    unused = [_list_unused(subset_bundle, used, excluded_keys) for subset_bundle in bundles]
    subsets = list(map(_read_subset, bundles, SUBSET_ROLES, sizes, labels, strict=True))
    attach_unused_columns(subsets, unused, is_single_table)
    for subset_bundle in bundles:
        check_all_files_are_used(subset_bundle, used)

    list_paths = [options.query_labels, options.gallery_labels]
    if is_single_table:  # one list may describe all rows
        list_paths = [list_paths[0] or list_paths[1], list_paths[1] or list_paths[0]]
    for index, path in enumerate(list_paths):
        if path and is_single_table and list_paths[0] != list_paths[1]:  # each list selects its subset's rows
            rows = find_listed_rows(subsets[index], path)
            subsets[index], arrays[index] = subsets[index].select_rows(rows), arrays[index][rows]
        if path:
            subsets[index] = attach_label_list(subsets[index], path, options.ignored, progress)
    is_single_table = is_single_table and list_paths[0] == list_paths[1]
    if is_single_table and role_array:
        _check_lengths(name, values[0], arrays[0].shape, [{"role": role_array}])
        roles = read_strings(role_array, name, list(map(is_unknown_person, subsets[0].person_ids or ())))
    elif is_single_table and (label_list := subsets[0].labels.get(LabelSource.LISTS)):
        roles = next((cells for key, cells in label_list.columns.items() if resolve_column(key) == "role"), roles)
    if is_single_table and roles is None:
        check_no_subset_array(name, unused[0])
    progress.log_info(f"Read {kind} from {' and '.join(map(str, values))}.")
    if unused_keys := list(dict.fromkeys(array.key for array in unused[0] + unused[1])):
        progress.log_info(f"Unused arrays: {', '.join(unused_keys[:20])}{', ...' if len(unused_keys) > 20 else '.'}")
    return ImportedResult(name, kind, arrays, subsets[0], subsets[1], is_single_table, roles, top_k)


def _find_values(bundles: list[ArrayBundle], options: ReadOptions) -> tuple[ResultKind, list[LazyArray]]:
    if bundles[0] is bundles[1]:
        return find_values(bundles[0], options)
    if options.kind not in (None, ResultKind.FEATURES):
        raise UserError(t"{Option('gallery')} requires features, but {Option('kind')} is {options.kind}.")
    return ResultKind.FEATURES, [
        find_array(bundle, options, f"{role}_f", "features", "matrix") or get_only_matrix(bundle)
        for bundle, role in zip(bundles, SUBSET_ROLES, strict=True)
    ]


def _list_unused(bundle: ArrayBundle, used: list[LazyArray], excluded_keys: set[str]) -> list[LazyArray]:
    excluded_keys = {key.casefold() for key in excluded_keys}
    return [array for key, array in bundle.arrays.items() if array not in used and key not in excluded_keys]


def _read_features(
    bundles: list[ArrayBundle],
    values: list[LazyArray],
    labels: list[LabelArrays],
    options: ReadOptions,
    progress: Progress,
) -> list[Array]:
    """Replaces each item of `values` by the table without its index and label columns."""
    for index, table in enumerate(values):
        name, expected_shape = bundles[index].name, [_count_images(labels[index]), None]
        table = resolve_index_edge(name, table, expected_shape[:: -1 if options.transpose else 1], progress)
        check_no_total_row(name, table)
        is_selected = options.transpose or options.feature_columns
        values[index] = table if is_selected else select_feature_columns(name, table, progress)
    arrays = _load_features(bundles[0].name, values, labels, options.transpose)
    names = [
        f"{table.key} of {table.path or bundle.name}"
        for table, bundle in zip((values[0], values[-1]), bundles, strict=True)
    ]
    if columns := options.feature_columns:
        return [select_column_range(name, array, columns) for name, array in zip(names, arrays, strict=True)]
    for name, array in zip(names, arrays, strict=True):
        check_no_metadata_columns(name, array)
    return arrays


def _read_matrices(
    name: str,
    kind: ResultKind,
    values: list[LazyArray],
    neighbors: NeighborLists | None,
    labels: list[LabelArrays],
    options: ReadOptions,
    progress: Progress,
) -> tuple[ResultKind, list[Array], list[int], int | None]:
    """Return the kind, the layers, the subsets' sizes, and k if only each query's top k is listed."""
    counts, axis_step = list(map(_count_images, labels)), -1 if options.transpose else 1
    table = resolve_index_edge(name, values[0], counts[::axis_step], progress)
    shape = table.shape[::axis_step]
    if (neighbors or kind is ResultKind.INDICES) and len(shape) == 2:
        listed_count = options.gallery_labels and count_listed_images(options.gallery_labels, "gallery")
        sizes = [shape[0], counts[1] or listed_count or shape[1]]
        if neighbors or (sizes[1] > shape[1] and counts[0] in (None, shape[0])):
            _check_lengths(name, table, tuple(sizes), labels)
            check_size(name, *sizes)
            loaded = [_load_numbers(name, array) for array in (table, *values[1:])]
            indices, *scores = (array.T if options.transpose else array for array in loaded)
            indices = normalize_indices(name, table, indices, sizes[1])
            if indices.shape[1] < sizes[1] or indices.min() < 0:
                return ResultKind.INDICES, [indices], sizes, indices.shape[1]
            return kind, [unsort_scores(indices, scores[0])], sizes, None
    values[0] = table
    check_no_total_row(name, table)
    check_no_label_column(name, table, is_matrix=True)
    arrays = _load_matrices(name, table, labels, options.transpose)
    if kind in (ResultKind.DISTANCES, ResultKind.SIMILARITIES):
        check_rows_are_unsorted(name, table, arrays[0])
    return kind, arrays, list(arrays[0].shape), None


def check_size(name: str, query_count: int, gallery_size: int, layer_count: int = 1) -> None:
    total_queries = query_count * layer_count
    has_too_many_images = total_queries > MAX_QUERIES or gallery_size * layer_count > MAX_IMAGES
    if has_too_many_images or total_queries * gallery_size > MAX_PAIRS or layer_count > MAX_LAYERS:
        shape = (query_count, gallery_size, layer_count) if layer_count > 1 else (query_count, gallery_size)
        raise UserError(
            f"{name} is too large at {format_shape(shape)}. The limit is {MAX_QUERIES:,} queries, "
            f"{MAX_IMAGES:,} gallery images, {MAX_PAIRS:,} pairs and {MAX_LAYERS} trials.",
            "Import a subset of it.",
        )


def _find_labels(bundles: list[ArrayBundle], index: int, options: ReadOptions, allow_unprefixed: bool) -> LabelArrays:
    """A key with the subset's prefix may be in either bundle; an unprefixed key only in the subset's bundle."""
    labels = {}
    for field in LABEL_FIELDS:
        prefixed_field = f"{SUBSET_ROLES[index]}_{field}"
        fields = [prefixed_field, field] if allow_unprefixed else [prefixed_field]
        array = find_array(bundles[index], options, *fields) or find_array(bundles[1 - index], options, prefixed_field)
        if array:
            labels[field] = array
    return labels


def _add_table_labels(
    bundle: ArrayBundle, options: ReadOptions, labels: list[LabelArrays], has_gallery_columns: bool
) -> None:
    """A table's leading columns label the matrix's rows, and its header names the matrix's columns."""
    row_labels, column_labels = reversed(labels) if options.transpose else labels
    for field in LABEL_FIELDS:
        if field not in row_labels and (array := find_array(bundle, options, field)):
            row_labels[field] = array
    if has_gallery_columns and (names := bundle.arrays.get("column_names")):
        column_labels.setdefault("names", names)


def _check_no_unused_cameras(bundles: Sequence[ArrayBundle], options: ReadOptions) -> None:
    """Ignoring cameras would count same-camera matches, and inflate the metrics."""
    for bundle in bundles:
        for array in bundle.arrays.values():
            for key in [array.key] if array.is_vector and array.length > 1 else array.headings[:20]:
                if _CAMERA_KEY.fullmatch(key) and key not in (*options.keys.values(), *options.ignored):
                    raise UserError(
                        f"{bundle.name} has {key}, which may be cameras of either subset.",
                        "Name the arrays query_cam and gallery_cam, or a table's column camera.",
                        t"Select them with {Option('key', 'query_cam=KEY')} and {Option('key', 'gallery_cam=KEY')}.",
                    )


def _count_images(labels: LabelArrays) -> int | None:
    return next((array.length for array in labels.values()), None)


def _load_features(name: str, values: list[LazyArray], labels: list[LabelArrays], transpose: bool) -> list[Array]:
    tables = values[0], values[-1]
    shapes = [table.shape[::-1] if transpose else table.shape for table in tables]
    for table, shape, label_arrays in zip(tables, shapes, labels, strict=True):
        if len(shape) < 2 or min(shape) < 1 or any(length != 1 for length in shape[2:]):
            raise UserError(f"{table} in {name} must have one row of features per image.")
        _check_lengths(name, table, shape[:2], [label_arrays])
        if shape[0] * shape[1] > MAX_FEATURE_VALUES:
            raise UserError(f"{table} in {name} exceeds the limit of {MAX_FEATURE_VALUES:,} values.")
    if shapes[0][1] != shapes[1][1]:
        cause = f"In {name}, {tables[0]} and {tables[1]} have different feature dimensions."
        raise UserError(cause, "Use the same model for both.", TRANSPOSE_FIX)
    check_size(name, 1, max(shapes[0][0], shapes[1][0]))  # pairs are counted once roles and tracklets are known
    arrays = [_load_numbers(name, table).T if transpose else _load_numbers(name, table) for table in values]
    return [array.reshape(array.shape[:2]) for array in (arrays[0], arrays[-1])]


def _load_matrices(name: str, stack: LazyArray, labels: list[LabelArrays], transpose: bool) -> list[Array]:
    shape = stack.shape
    if len(shape) not in (2, 3) or min(shape) < 1:
        raise UserError(f"{stack} in {name} must have a row per query and a column per gallery image.")
    trial_axis = _find_trial_axis(name, stack, labels, transpose) if len(shape) == 3 else None
    layer_shape = tuple(length for axis, length in enumerate(shape) if axis != trial_axis)[:: -1 if transpose else 1]
    _check_lengths(name, stack, layer_shape, labels)
    check_size(name, layer_shape[0], layer_shape[1], 1 if trial_axis is None else shape[trial_axis])
    array = _load_numbers(name, stack)
    layers = [array] if trial_axis is None else list(np.moveaxis(array, trial_axis, 0))
    return [layer.T if transpose else layer for layer in layers]


def _find_trial_axis(name: str, stack: LazyArray, labels: list[LabelArrays], transpose: bool) -> int:
    """Choose the first axis (NumPy) or the last (MATLAB), so that layers match the labels or else are square."""
    expected_shape = tuple(map(_count_images, labels))[:: -1 if transpose else 1]
    layer_shapes = {0: stack.shape[1:], 2: stack.shape[:2]}
    if None in expected_shape:
        axes = [axis for axis, shape in layer_shapes.items() if shape[0] == shape[1]]
    else:
        axes = [axis for axis, shape in layer_shapes.items() if shape == expected_shape]
    if len(axes) != 1:
        raise UserError(
            f"Cannot determine which axis of {stack} in {name} indexes the trials.",
            "Stack matrices that are square or match the labels on the first or last axis, or import a single trial.",
        )
    return axes[0]


def _check_lengths(name: str, values: LazyArray, shape: tuple[int, ...], labels: list[LabelArrays]) -> None:
    for axis, label_arrays in enumerate(labels):
        for array in label_arrays.values():
            if array.is_vector and array.length != shape[axis]:
                raise UserError(
                    f"{name} has a wrong shape: {array.key} lists {array.length:,} images, but {values} "
                    f"has {shape[axis]:,} {('rows', 'columns')[axis]} for them.",
                    TRANSPOSE_FIX if array.length == shape[1 - axis] else "Save both again.",
                )


def _load_numbers(name: str, values: LazyArray) -> Array:
    array = values.load()
    if array.dtype.kind not in "fiub":
        raise UserError(f"{values} in {name} does not contain real numbers.", "Save it as floats or integers.")
    return array


def _read_subset(bundle: ArrayBundle, role: str, size: int, labels: LabelArrays) -> Subset:
    for array in filter(None, map(labels.get, ("names", "label"))):
        for text in (
            map(convert_to_string, np.ravel(array.load())[[0, -1]]) if array.is_vector and all(array.shape) else ()
        ):
            if _TOTAL_LABEL.fullmatch(normalize_keyword(text)):
                cause = f"{bundle.name} lists '{text}' among its {role} images, but that is a summary row or column."
                raise UserError(cause, "Remove it.")
    columns = {"person": read_strings(labels["label"], bundle.name)} if "label" in labels else {}
    unknown_mask = list(map(is_unknown_person, columns.get("person", ())))
    for field, array in labels.items():
        if field not in ("names", "label"):
            optional_mask = unknown_mask if field == "cam" else [True] * size
            columns[LABEL_FIELDS[field]] = read_strings(array, bundle.name, optional_mask)
    names = list(map(normalize_image_name, read_strings(labels["names"], bundle.name))) if "names" in labels else None
    return Subset(role, size, names, {LabelSource.RESULT: LabelTable.from_raw_columns(bundle.name, columns)})
