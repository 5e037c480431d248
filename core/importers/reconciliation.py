"""Reconciliation of the labels from the dataset, the image names, the result's arrays and the label lists.

Every list here has one item per query followed by one per gallery image, with "" for unknown. Two sources are
consistent if they induce the same partition of the images, whatever their labels are.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

from core.datasets.dataset import JUNK, Rule
from core.datasets.labels import find_grouping_conflict, is_unknown_person, merge_letter_cases
from core.datasets.layouts.pattern import get_layout_option
from core.datasets.name_parsing import parse_camera_names, parse_image_names
from core.errors import Option, UserError
from core.importers.hints import LabelSource
from core.importers.results import ImportedResult
from core.importers.subsets import LabelTable
from core.progress import Progress

_DATASET, _NAMES, _RESULT, _LISTS = LabelSource.DATASET, LabelSource.NAMES, LabelSource.RESULT, LabelSource.LISTS
_NO_LABELS = LabelTable("", {})

type Labels = Sequence[str]


@dataclass(frozen=True, eq=False)
class ReconciledLabels:
    """columns: `camera` and extra columns, except those from the dataset. rule: that of the names' benchmark."""

    person_ids: Labels
    columns: dict[str, Labels]
    rule: Rule


class LabelReconciler:
    """`dataset_labels` has the dataset's labels for the result's images."""

    def __init__(self, result: ImportedResult, dataset_labels: LabelTable | None, progress: Progress) -> None:
        self._name, self._progress, self._rule = result.name, progress, Rule()
        self._subsets = queries, gallery = result.queries, result.gallery
        self._slices = slice(0, queries.size), slice(queries.size, queries.size + gallery.size)
        self._image_names = self._concatenate_subsets(queries.names, gallery.names)
        self._tables = {} if dataset_labels is None else {_DATASET: dataset_labels}
        for source in (_RESULT, _LISTS):
            first, second = (subset.labels.get(source, _NO_LABELS) for subset in self._subsets)
            keys = dict.fromkeys([*first.columns, *second.columns])
            columns = {key: self._concatenate_subsets(first.columns.get(key), second.columns.get(key)) for key in keys}
            name = " and ".join(filter(None, dict.fromkeys([first.name, second.name])))
            self._tables[source] = LabelTable(name, columns)

    def merge_sources(self, layout: str | None, camera_source: LabelSource | None) -> ReconciledLabels:
        """`camera_source` overrides all other sources of cameras."""
        person_ids = self._resolve_person_ids(layout)
        camera_source, cameras = self._resolve_column("camera", person_ids, [""] * len(person_ids), camera_source)
        resolved = {  # outfits may be numbered per identity, and tracklets per identity and camera
            "camera": (camera_source, cameras),
            "outfit": self._resolve_column("outfit", person_ids, person_ids),
            "tracklet": self._resolve_column("tracklet", person_ids, list(zip(person_ids, cameras, strict=True))),
        }
        columns = {key: labels for key, (source, labels) in resolved.items() if source not in (None, _DATASET)}
        list_columns = self._tables[_LISTS].columns
        columns |= {key: labels for key, labels in list_columns.items() if key not in ("person", "role", *resolved)}
        return ReconciledLabels(person_ids, columns, self._rule if camera_source is _NAMES else Rule())

    def _concatenate_subsets(self, query_labels: Labels | None, gallery_labels: Labels | None) -> list[str]:
        return [*(query_labels or [""] * self._subsets[0].size), *(gallery_labels or [""] * self._subsets[1].size)]

    def _resolve_person_ids(self, layout: str | None) -> list[str]:
        labels, notes = merge_letter_cases(self._concatenate_subsets(*(subset.person_ids for subset in self._subsets)))
        log_warning = self._progress.log_warning
        if dataset := self._tables.get(_DATASET):
            dataset_ids = dataset.columns["person"]
            self._parse_names(dataset_ids, layout)
            if _has_conflict(labels, dataset_ids) and _has_conflict(labels, _strip_prefixes(dataset_ids)):
                log_warning(f"The person IDs of {self._name} contradict those of {dataset.name}, which are used.")
            return list(dataset_ids)
        parsed_ids = self._parse_names(labels, layout)
        for note in notes:
            self._progress.log_info(note)
        if _has_conflict(labels, self._tables[_RESULT].columns.get("person", labels)):
            log_warning(f"The person IDs of {self._name} contradict {self._tables[_LISTS].name}, whose IDs are used.")
        pairs = zip(labels, parsed_ids, strict=True)
        if not _has_conflict(labels, parsed_ids):
            person_ids = [JUNK if parsed_id == JUNK else label or parsed_id for label, parsed_id in pairs]
        elif not _has_conflict(labels, _strip_prefixes(parsed_ids)):
            self._progress.log_info("Some distinct identities share a number, so their image names distinguish them.")
            person_ids = [parsed_id if parsed_id and label != JUNK else label for label, parsed_id in pairs]
        else:
            log_warning(f"The image names in {self._name} contradict its person labels, which are used.")
            person_ids = labels
        for subset, rows in zip(self._subsets, self._slices, strict=True):
            if "" in person_ids[rows]:
                raise UserError(
                    f"{self._name} has no person IDs for the {subset.role} images.",
                    f"Add {subset.role}_label to it.",
                    t"Pass its dataset with {Option('dataset')}.",
                    t"Pass a label list with {Option(f'{subset.role}_labels')}.",
                    t"If the true matches lie on the diagonal, set {Option('diagonal')}.",
                )
        return person_ids

    def _parse_names(self, person_ids: Labels, layout: str | None) -> list[str]:
        """Add the image names as a label source, and return their person IDs. Distractors' names need not parse."""
        query_ids = {label for label in person_ids[self._slices[0]] if not is_ignored_person(label)}
        named_mask = list(map(bool, self._image_names))
        mated_mask = [is_named and label in query_ids for is_named, label in zip(named_mask, person_ids, strict=True)]
        masks = [named_mask] if mated_mask == named_mask else [named_mask, mated_mask]
        for mask in masks:
            parsed = parse_image_names(list(compress(self._image_names, mask)), layout, sum(mask[self._slices[0]]))
            if parsed and (layout or _is_mostly_consistent(list(compress(person_ids, mask)), parsed.person_ids)):
                parsed_columns = {"camera": parsed.cameras, **parsed.columns}
                columns = {key: _expand_masked(labels, mask) for key, labels in parsed_columns.items()}
                self._tables[_NAMES], self._rule = LabelTable(f"the {parsed.layout} image names", columns), parsed.rule
                if "" in person_ids:
                    self._progress.log_info(f"The person IDs are parsed from {self._tables[_NAMES].name}.")
                return _expand_masked(parsed.person_ids, mask)
        if layout:
            raise UserError(t"The image names in {self._name} do not match {get_layout_option(layout)}.")
        if "camera" not in self._tables.get(_DATASET, _NO_LABELS).columns:
            for mask in masks:
                if cameras := parse_camera_names(list(compress(self._image_names, mask))):
                    self._tables[_NAMES] = LabelTable("the image names", {"camera": _expand_masked(cameras, mask)})
                    break
        return [""] * len(person_ids)

    def _resolve_column(
        self, column: str, person_ids: Labels, scopes: Sequence[Hashable], override: LabelSource | None = None
    ) -> tuple[LabelSource | None, Labels]:
        """Select the column's most complete source, and check the others. Labels are comparable within a scope."""
        available = self._collect_sources(column, override)
        if not available:
            return None, [""] * len(person_ids)
        ignored_ids = set(filter(is_ignored_person, set(person_ids)))
        is_valid = [label not in ignored_ids for label in person_ids]
        source = max(available, key=lambda key: (key is _DATASET, sum(map(bool, compress(available[key], is_valid)))))
        labels, source_name = list(available[source]), self._tables[source].name
        for subset, span in zip(self._subsets, self._slices, strict=True):
            if source is not _DATASET and not any(labels[span]):
                labels[span] = next((values[span] for values in available.values() if any(values[span])), labels[span])
                if not any(labels[span]):
                    cause = f"There are {column}s in {source_name}, but none for the {subset.role} images."
                    raise UserError(cause, "Provide them for both subsets, or for neither.")
        for second_source, second_labels in available.items():
            if second_source is source:
                continue
            for span in self._slices if _LISTS in (source, second_source) else [slice(None)]:  # lists number per file
                rows = [row for row in range(len(labels))[span] if is_valid[row] and labels[row] and second_labels[row]]
                partitions = ([(scopes[row], values[row]) for row in rows] for values in (labels, second_labels))
                if conflict := find_grouping_conflict(*partitions):
                    sources = {source: labels, second_source: second_labels}
                    raise self._build_conflict_error(column, sources, [rows[index] for index in conflict])
        if source is _NAMES and len(available) == 1:
            self._progress.log_info(f"The {column}s are parsed from {source_name}.")
        return source, labels

    def _collect_sources(self, column: str, override: LabelSource | None) -> dict[LabelSource, Labels]:
        available = {
            source: labels if source is _DATASET else merge_letter_cases(labels)[0]
            for source in LabelSource
            if any(labels := self._tables.get(source, _NO_LABELS).columns.get(column, ()))
        }
        if override is not None:
            if override not in available:
                choices = ", ".join(available) or "none"
                raise UserError(t"{Option('cameras', override)} has no cameras here. Sources with cameras: {choices}.")
            return {override: available[override]}
        if column != "camera":
            return available
        # Programs write a constant camera when they have no camera labels.
        informative = {key: labels for key, labels in available.items() if key is _DATASET or len(set(labels)) > 1}
        for source in available.keys() - informative.keys() if informative else ():
            self._progress.log_info(f"The camera in {self._tables[source].name} is constant, so it is ignored.")
        return informative or dict(list(available.items())[:1])

    def _build_conflict_error(self, column: str, sources: Mapping[LabelSource, Labels], rows: list[int]) -> UserError:
        def describe_image(row: int) -> str:
            index = int(row >= self._slices[1].start)
            row_number = row - self._slices[index].start + 1
            return self._image_names[row] or f"{self._subsets[index].role} image {row_number:,}"

        claims = [
            f"{labels[rows[0]]} and {labels[rows[1]]} in {self._tables[source].name}"
            for source, labels in sources.items()
        ]
        first, second = (Option("cameras", source) for source in sources)
        return UserError(
            f"Two sources of {column}s for {self._name} contradict each other: "
            f"{' and '.join(map(describe_image, rows))} have the {column}s {claims[0]}, but {claims[1]}.",
            "Correct or remove the wrong labels.",
            *([t"Select a source with {first} or {second}."] if column == "camera" else []),
        )


def is_ignored_person(person_id: str) -> bool:
    return person_id == JUNK or is_unknown_person(person_id)


def _expand_masked(values: Labels, mask: Sequence[bool]) -> list[str]:
    """Invert `itertools.compress`, with "" outside the mask."""
    remaining = iter(values)
    return [next(remaining) if is_selected else "" for is_selected in mask]


def _count_label_pairs(first: Labels, second: Labels) -> Counter[tuple[str, str]]:
    counts = Counter(zip(first, second, strict=True))
    known_pairs = (pair for pair in counts if {"", JUNK}.isdisjoint(pair) and not is_unknown_person(pair[0]))
    return Counter({pair: counts[pair] for pair in known_pairs})


def _has_conflict(first: Labels, second: Labels) -> bool:
    """Whether the known labels fail to correspond one to one."""
    pairs = _count_label_pairs(first, second)
    return not len(pairs) == len({pair[0] for pair in pairs}) == len({pair[1] for pair in pairs})


def _is_mostly_consistent(labels: Labels, parsed_ids: Labels) -> bool:
    """Distinguish a benchmark's names with a few corrected labels from names that only match its pattern."""
    pairs = _count_label_pairs(labels, _strip_prefixes(parsed_ids))
    modal_counts = {label: count for (label, _), count in reversed(pairs.most_common())}
    return not pairs or 3 * sum(modal_counts.values()) > 2 * pairs.total()


def _strip_prefixes(person_ids: Labels) -> list[str]:
    """Recover the numbers in the file names, from IDs such as MSMT17's `train-7` or PRID2011's distractors."""
    return [label if label == JUNK else label.rpartition("-")[2] for label in person_ids]
