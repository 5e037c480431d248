"""Alignment of a result with the user's dataset, or with a dataset built from the result's labels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from posixpath import dirname
from typing import Self

import numpy as np

from core.arrays import Array
from core.datasets.accounting import check_result_names
from core.datasets.dataset import JUNK, RULE_COLUMNS, Dataset, Rule
from core.datasets.identities import check_identities, replace_unknown_labels
from core.datasets.labels import make_natural_key, resolve_name
from core.datasets.layouts.pattern import is_pattern
from core.datasets.layouts.registry import LAYOUTS, MANIFEST, resolve_layout_key
from core.datasets.layouts.sysu import infer_sysu_rule
from core.datasets.name_index import NameIndex
from core.datasets.name_parsing import parse_image_names
from core.datasets.path_fields import check_path_fields
from core.datasets.protocols import Protocol
from core.datasets.source import Source
from core.datasets.variants import build_source
from core.errors import Message, Option, UserError
from core.importers.hints import LabelSource, ResultKind
from core.importers.label_dataset import build_label_dataset
from core.importers.reconciliation import LabelReconciler, ReconciledLabels, is_ignored_person
from core.importers.results import TRANSPOSE_FIX, ImportedResult
from core.importers.same_images import infer_same_images
from core.importers.subsets import LabelTable, Subset
from core.importers.unused_arrays import check_unused_columns
from core.progress import Progress

_NAME_FIELDS = "name-fields"
"""The value of the `ignore` option that stands for the directories and fields of the image names."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """layers: for each layer of the result, the dataset index of every row and of every column, or -1.

    source: the dataset to evaluate. input_source: the user's dataset, if any, without the result's added columns.
    """

    source: Source
    layers: list[tuple[Array, Array]]
    input_source: Source | None = None
    is_diagonal: bool = False

    @classmethod
    def from_label_dataset(cls, dataset: Dataset, layers: list[tuple[Array, Array]], rule: Rule | None = None) -> Self:
        """The result's rows are the queries. Identities without a query are distractors."""
        query_mask = np.isin(np.arange(len(dataset)), np.concatenate([rows for rows, _ in layers]))
        protocol = Protocol(dataset, "", "", query_mask, np.ones_like(query_mask), rule or Rule())
        return cls(build_source("imported", [protocol]), layers)

    def get_layer_index(self, trial_number: int) -> int:
        return trial_number - 1 if len(self.layers) > 1 else 0


def align_without_dataset(
    result: ImportedResult,
    name: str,
    layout: str | None,
    camera_source: LabelSource | None,
    progress: Progress,
    unknown_labels: Collection[str] = (),
    ignored: Collection[str] = (),
) -> Alignment:
    """If the result has no image names, `layout` only selects its benchmark's rule."""
    has_names = bool(result.queries.names or result.gallery.names)
    if is_pattern(layout) and not has_names:
        raise UserError(t"{Option('pattern')} needs image names, but {result.name} has none.", "Add them, or omit it.")
    names_layout = layout if has_names and layout and resolve_layout_key(layout) != MANIFEST else None
    labels = LabelReconciler(result, None, progress).merge_sources(names_layout, camera_source)
    labels = replace(labels, person_ids=replace_unknown_labels(labels.person_ids, unknown_labels))
    _check_unused_labels(result, labels.person_ids, labels.columns)
    if result.queries.names and result.gallery.names and not layout and _NAME_FIELDS not in ignored:
        _check_name_fields(result, labels)
    if not (has_names or result.is_single_table) and _has_same_images(result, labels):
        progress.log_info("The queries and the gallery are the same images, and no image matches itself.")
        result = replace(result, is_single_table=True)
    dataset, rows, columns = build_label_dataset(result, labels, name, progress)
    query_ids, gallery_ids = labels.person_ids[: len(rows)], labels.person_ids[len(rows) :]
    check_identities(result.name, dataset.person_ids, query_ids, unknown_labels, gallery_ids)
    if result.queries.names and result.gallery.names and not layout:
        check_result_names(result.name, dataset, rows, columns)
    benchmark = LAYOUTS.get(resolve_layout_key(layout)) if layout else None
    rule = benchmark.rule if benchmark else labels.rule
    cameras = labels.columns.get("camera", ())
    if not (layout or has_names) and (sysu_rule := infer_sysu_rule(cameras[: len(rows)], cameras[len(rows) :])):
        usual = Option("layout", "market-1501")
        progress.log_info(Message(t"The cameras are SYSU-MM01's, so its rule applies. {usual} selects the usual rule."))
        rule = sysu_rule
    if benchmark and rule.colocated_cameras and {"", "0"} & set(dataset.cameras):
        cause = f"The {layout} rule needs cameras numbered from 1, but {result.name} has none or starts at 0."
        raise UserError(cause, "Save them as the dataset numbers them, or add the image names.")
    return Alignment.from_label_dataset(dataset, [(rows, columns)] * result.layer_count, rule)


def align_with_dataset(
    result: ImportedResult,
    source: Source,
    protocol_name: str | None,
    assume_name_order: bool,
    camera_source: LabelSource | None,
    progress: Progress,
) -> Alignment:
    """Join the result to `source`, and add the cameras and columns that only the result has."""
    dataset = source.dataset
    # An unknown name selects the default protocol here: the result's columns may yet enable the named one.
    protocol_name = protocol_name and resolve_name(protocol_name, [protocol.name for protocol in source.protocols])
    join = _DatasetJoin(result, source.select_protocol(protocol_name).protocol, assume_name_order, progress)
    layers = [(join.find_images(result.queries), join.find_images(result.gallery))] * result.layer_count
    images = np.concatenate(layers[0]).tolist()

    columns = {key: dataset.columns[key] for key in RULE_COLUMNS if key in dataset.columns}
    columns["person"] = dataset.person_ids
    if dataset.camera_codes.max() > 0:  # a single camera is only the name of the image directory
        columns["camera"] = dataset.cameras
    for key, values in columns.items():
        missing_value = JUNK if key == "person" else ""
        columns[key] = [values[image] if image >= 0 else missing_value for image in images]
    labels = LabelReconciler(result, LabelTable(dataset.name, columns), progress).merge_sources(None, camera_source)
    roles = {"role": [dataset.columns["role"][image] for image in images]} if "role" in dataset.columns else {}
    _check_unused_labels(result, labels.person_ids, {**roles, **columns, **labels.columns})
    new_columns = {
        key: _build_dataset_column(result.name, dataset, images, key, values)
        for key, values in labels.columns.items()
        if key not in dataset.columns and (key != "camera" or len(set(values)) > 1)
    }
    if not new_columns:
        return Alignment(source, layers, source)
    if "camera" in new_columns:
        progress.log_info(f"Using the {len(set(new_columns['camera']) - {''}):,} cameras of {result.name}.")
    dataset = replace(dataset, cameras=new_columns.pop("camera", dataset.cameras), stored_digest=dataset.digest)
    extended = source.with_dataset(replace(dataset, columns={**dataset.columns, **new_columns}))
    return Alignment(build_source(extended.layout, extended.protocols, extended.notes), layers, source)


def _check_unused_labels(
    result: ImportedResult, person_ids: Sequence[str], columns: Mapping[str, Sequence[str]]
) -> None:
    subsets = [result.queries] if result.is_single_table else [result.queries, result.gallery]
    row_count = sum(subset.size for subset in subsets)
    known = {key: columns[key][:row_count] for key in ("camera", "role", *RULE_COLUMNS) if key in columns}
    check_unused_columns(result.name, subsets, person_ids[:row_count], known)


def _check_name_fields(result: ImportedResult, labels: ReconciledLabels) -> None:
    """A directory or field of names that follow no benchmark may be a camera or, in a single table, a split."""
    subsets = [result.queries] if result.is_single_table else [result.queries, result.gallery]
    names = [name for subset in subsets for name in subset.names or ()]
    known = {key: labels.columns[key][: len(names)] for key in ("camera", *RULE_COLUMNS) if key in labels.columns}
    if (result.is_single_table or len(set(known.get("camera", ()))) < 2) and not parse_image_names(names):
        known["role"] = [subset.role for subset in subsets for _ in range(subset.size)]
        fixes = {"": [t"Set {Option('ignore', _NAME_FIELDS)} if it is irrelevant."]}
        check_path_fields(f"the image names of {result.name}", names, labels.person_ids[: len(names)], known, fixes)


def _has_same_images(result: ImportedResult, labels: ReconciledLabels) -> bool:
    """For a result without names. A camera filter makes it irrelevant, since it excludes a query's own image."""
    if len(set(labels.columns.get("camera", ()))) > 1 or result.kind is ResultKind.INDICES or result.layer_count > 1:
        return False
    query_ids, gallery_ids = labels.person_ids[: result.queries.size], labels.person_ids[result.queries.size :]
    is_same = infer_same_images(result.arrays, query_ids, gallery_ids, result.kind is ResultKind.SIMILARITIES)
    if is_same is None:
        raise UserError(
            f"In {result.name}, the queries appear to be gallery images too, so each would match itself.",
            "Add query_names and gallery_names, which identify the shared images.",
        )
    return is_same


def _build_dataset_column(name: str, dataset: Dataset, images: list[int], key: str, labels: Sequence[str]) -> list[str]:
    values = [""] * len(dataset)
    for image, label in zip(images, labels, strict=True):
        if image >= 0 and label:
            if values[image] not in ("", label):
                raise UserError(
                    f"In {name}, {dataset.names[image]} has the query {key} {values[image]} and gallery {key} {label}.",
                    "Use its true label in both subsets.",
                )
            values[image] = label
    return values


@dataclass
class _DatasetJoin:
    """Joins by name or by name order. `assume_name_order` accepts that order even if no labels confirm it."""

    result: ImportedResult
    protocol: Protocol
    assume_name_order: bool
    progress: Progress

    def __post_init__(self) -> None:
        self._dataset, self._name_index = self.protocol.dataset, NameIndex(self.protocol.dataset.names)

    def find_images(self, subset: Subset) -> Array:
        """Return (subset.size,) dataset indices, with -1 for a junk or unknown image that the dataset lacks."""
        expected_mask = self.protocol.query_mask if subset.role == "query" else self.protocol.gallery_mask
        if self.result.is_single_table:
            expected_mask = np.ones(len(self._dataset), bool)
        if subset.names is None:
            return self._join_by_order(subset, expected_mask)
        return self._join_by_name(subset, subset.names, expected_mask)

    def _join_by_name(self, subset: Subset, names: Sequence[str], expected_mask: Array) -> Array:
        file_name, dataset, person_ids = self.result.name, self._dataset, subset.person_ids
        matches = list(map(self._name_index.match_longest_suffix, names))
        unmatched_rows = [row for row, indices in enumerate(matches) if not indices]
        if missing := [names[row] for row in unmatched_rows if not (person_ids and is_ignored_person(person_ids[row]))]:
            raise UserError(
                f"{len(missing):,} of {len(names):,} {subset.role} names in {file_name} are not in {dataset.name}, "
                f"such as {missing[0]}. The dataset has names such as {dataset.names[0]}.",
                "Use the dataset that the result was computed on.",
            )
        if any(len(indices) > 1 for indices in matches):
            matches = self._resolve_ambiguous_names(names, matches, expected_mask)
        images = np.array([indices[0] if indices else -1 for indices in matches])
        unique_images, counts = np.unique(images[images >= 0], return_counts=True)
        if counts.max(initial=0) > 1:
            duplicate = dataset.names[unique_images[counts.argmax()]]
            raise UserError(f"Two {subset.role} names in {file_name} match {duplicate}.", "List each image once.")
        return images

    def _resolve_ambiguous_names(
        self, names: Sequence[str], matches: list[list[int]], expected_mask: Array
    ) -> list[list[int]]:
        """Prefer the directories of the subset's unambiguous names, and then the images that the protocol expects."""
        paths = self._dataset.names
        directories = {dirname(paths[indices[0]]) for indices in matches if len(indices) == 1}
        resolved = []
        for name, indices in zip(names, matches, strict=True):
            preferred = [index for index in indices if dirname(paths[index]) in directories] or indices
            resolved.append(preferred if len(preferred) < 2 else [index for index in preferred if expected_mask[index]])
            if indices and len(resolved[-1]) != 1:
                cause = f"{name} in {self.result.name} could be {paths[indices[0]]} or {paths[indices[1]]}."
                raise UserError(cause, "Save the names with their directories.")
        row = next(row for row, indices in enumerate(matches) if len(indices) > 1)
        self.progress.log_info(f"Some names match several directories: {names[row]} is {paths[resolved[row][0]]}, etc.")
        return resolved

    def _join_by_order(self, subset: Subset, expected_mask: Array) -> Array:
        dataset, role = self._dataset, subset.role
        if subset.person_ids is not None:
            images = np.flatnonzero(expected_mask & dataset.mask_person_ids(subset.person_ids))
            person_ids = [dataset.person_ids[image] for image in images.tolist()]
            if person_ids == subset.person_ids and self._has_consistent_labels(subset, images):
                self.progress.log_info(f"The {role} labels confirm the name order of {dataset.name}.")
                return images
        preamble, names_fix = f"{self.result.name} has no {role} names, and", f"Add {role}_names to it."
        images = np.flatnonzero(expected_mask)
        if len(images) != subset.size:
            images = np.flatnonzero(expected_mask & ~dataset.mask_person_ids([JUNK]))
        if len(images) != subset.size:
            cause = f"{preamble} a wrong shape: {subset.size:,} {role} images, but {dataset.name} has {len(images):,}."
            raise UserError(cause, names_fix, TRANSPOSE_FIX)
        if not self._has_consistent_labels(subset, images):
            cause = f"{preamble} its labels are not in the name order of {dataset.name}."
            raise UserError(cause, names_fix, "Or import it without a dataset.")
        if not self.assume_name_order:
            order = f"the name order of {dataset.name} ({dataset.names[images[0]]} first)"
            order_fix = t"If the images are in {order}, set {Option('name_order')}."
            raise UserError(f"{preamble} no labels that confirm the order of its images.", names_fix, order_fix)
        return images

    def _has_consistent_labels(self, subset: Subset, images: Array) -> bool:
        """Whether the subset's labels equal the dataset's, up to renumbering."""
        if subset.person_ids is not None:
            person_ids = [self._dataset.person_ids[image] for image in images]
            if person_ids != subset.person_ids and not _is_renumbering(subset.person_ids, person_ids):
                return False
        if subset.cameras is None or self._dataset.camera_codes.max() < 1:
            return True
        pairs = {(label, self._dataset.cameras[image]) for label, image in zip(subset.cameras, images, strict=True)}
        return self._camera_mapping.items() >= pairs if self._camera_mapping else len(pairs) == len(dict(pairs))

    @cached_property
    def _camera_mapping(self) -> dict[str, str]:
        """The result's cameras paired with the dataset's in natural order, or {} if their counts differ."""
        result_cameras = {*(self.result.queries.cameras or ()), *(self.result.gallery.cameras or ())}
        keys, values = (sorted(labels, key=make_natural_key) for labels in (result_cameras, set(self._dataset.cameras)))
        return dict(zip(keys, values, strict=True)) if len(keys) == len(values) else {}


def _is_renumbering(labels: Sequence[str], person_ids: Sequence[str]) -> bool:
    """A bijection between equal label sets is a reordering of the rows, not a renumbering."""
    pairs = set(zip(labels, person_ids, strict=True))
    return len(pairs) == len(set(labels)) == len(set(person_ids)) and set(labels) != set(person_ids)
