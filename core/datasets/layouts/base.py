"""The base class of layouts that are detected by matching image paths against regular expressions."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from core.datasets.dataset import RULE_COLUMNS, Dataset, Rule
from core.datasets.labels import normalize_label
from core.datasets.listing import IMAGE_EXTENSION, ROLES, Annotations, Listing, find_common_directory
from core.datasets.protocols import (
    Protocol,
    build_camera_protocol,
    build_first_image_protocol,
    build_fixed_protocol,
    build_role_protocol,
)
from core.errors import UserError

ROLE_DIRECTORY = f"(?P<role>{'|'.join(ROLES)})/"
_MIN_MATCH_RATE = 0.9
_SAMPLE_SIZE = 500
_MAX_SAMPLE_STRIDE = 101

type Labels = dict[str, str]
"""The normalized values of a pattern's named groups for one image."""


def build_default_protocols(dataset: Dataset, annotations: Annotations) -> list[Protocol]:
    train_mask, test_mask = dataset.mask_role("train"), dataset.mask_role("test")
    if not test_mask.any():
        return [build_role_protocol(dataset) if "role" in dataset.columns else build_camera_protocol(dataset)]
    if (gallery_mask := dataset.mask_role("gallery")).any():
        clause = "the test images search the gallery"
        return [build_fixed_protocol(dataset, train_mask, test_mask, gallery_mask, clause)]
    test_ids = dataset.collect_person_ids(test_mask)
    shared_ids = test_ids & dataset.collect_person_ids(train_mask)
    if not shared_ids:
        return [build_first_image_protocol(dataset)]
    if 2 * len(shared_ids) < len(test_ids):
        raise UserError(
            f"In {annotations.files.location}, only {len(shared_ids):,} of the {len(test_ids):,} test "
            f"identities are also in train, such as '{min(shared_ids)}'.",
            "To match test images against train images, use the roles query and gallery.",
            "Otherwise assign distinct person IDs to distinct identities.",
        )
    clause = "the test images search the train images"
    protocol = build_fixed_protocol(dataset, np.zeros_like(train_mask), test_mask, train_mask, clause)
    return [replace(protocol, name="test-searches-train")]


class Layout:
    """A subclass sets these attributes, and may override `derive_labels` and `build_protocols`.

    name, key: the display name, and the value of the `layout` option.
    patterns: match a path below the dataset root, without its extension. Each has the group `person`, and optionally
        `camera`, `role`, `outfit` and `tracklet`.
    scope: a path prefix pattern. The layout is rejected unless 90% of the images in scope match `patterns`.
    name_patterns: replace `patterns` for the names in imported results, which may lack directories.
    required_file: an annotation file without which the layout is not detected automatically.
    reads_lists: whether `build_protocols` reads the benchmark's list files. If not, an unexpected one is an error.
    irrelevant_files: matches the names of the benchmark's files that have no effect on its protocols.
    rule: the scoring rule for imported results with these names.
    """

    name: str
    key: str
    patterns: tuple[str, ...]
    scope = ROLE_DIRECTORY
    name_patterns: tuple[str, ...] = ()
    required_file: str | None = None
    reads_lists = False
    irrelevant_files = r"\Z"
    rule = Rule()

    def derive_labels(self, labels: Labels) -> Labels:
        """Return labels that add to or replace those captured by the pattern."""
        return {}

    def build_protocols(self, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
        return build_default_protocols(dataset, annotations)

    def find_listings(self, sorted_paths: Sequence[str]) -> list[Listing]:
        """Return one listing per directory that contains a dataset in this layout."""
        if not self._has_any_match(sorted_paths):
            return []
        by_root: dict[str, tuple[list[str], list[Labels]]] = defaultdict(lambda: ([], []))
        for path, labels in zip(sorted_paths, self._iter_labels(self.patterns, sorted_paths), strict=True):
            if labels:
                paths, rows = by_root[labels["root"]]
                paths.append(path)
                rows.append(labels)
        return [
            self._build_listing(find_common_directory(paths), paths, rows)
            for root, (paths, rows) in by_root.items()
            if self._is_dataset_root(root, sorted_paths, rows)
        ]

    def parse_names(self, names: Sequence[str]) -> Listing | None:
        """Parse the image names of an imported result. Return None unless all of them match."""
        rows = list(takewhile(bool, self._iter_labels(self.name_patterns or self.patterns, names)))
        return self._build_listing("", names, rows) if len(rows) == len(names) else None

    def _has_any_match(self, sorted_paths: Sequence[str]) -> bool:
        sample = sorted_paths[:: min(len(sorted_paths) // _SAMPLE_SIZE + 1, _MAX_SAMPLE_STRIDE)]
        return any(self._iter_labels(self.patterns, sample))

    def _iter_labels(self, patterns: Sequence[str], paths: Iterable[str]) -> Iterator[Labels]:
        """Yield each path's labels, or {} for no match. Equal labels share one dict, to save time and memory."""
        full_patterns = (f"(?P<root>(?:[^/]*/)*?){pattern}(?:{IMAGE_EXTENSION})*" for pattern in patterns)
        parsers = [(re.compile(pattern, re.IGNORECASE | re.ASCII), dict[tuple, Labels]()) for pattern in full_patterns]
        for path in paths:
            for regex, cached in parsers:
                if match := regex.fullmatch(path):
                    groups = match.groups()
                    yield cached.get(groups) or cached.setdefault(groups, self._extract_labels(match))
                    break
            else:
                yield {}

    def _extract_labels(self, match: re.Match[str]) -> Labels:
        labels = {group: normalize_label(text) for group, text in match.groupdict("").items()}
        if labels.get("role"):
            labels["role"] = ROLES[labels["role"].casefold()]
        return labels | self.derive_labels(labels) | {"root": match["root"]}

    def _is_dataset_root(self, root: str, sorted_paths: Sequence[str], rows: Sequence[Labels]) -> bool:
        has_role_directories = all(pattern.startswith("(?P<role>") for pattern in self.patterns)
        if has_role_directories and not {labels["role"] for labels in rows} >= {"query", "gallery"}:
            return False
        paths = sorted_paths[bisect_left(sorted_paths, root) : bisect_left(sorted_paths, root + "\U0010ffff")]
        if len(rows) >= _MIN_MATCH_RATE * len(paths):
            return True
        scope = re.compile(self.scope, re.IGNORECASE)
        return len(rows) >= _MIN_MATCH_RATE * (sum(1 for path in paths if scope.match(path, len(root))) - 1)

    def _build_listing(self, root: str, paths: Sequence[str], rows: Sequence[Labels]) -> Listing:
        distinct_rows = dict(zip(map(id, rows), rows, strict=True)).values()
        extra_names = [name for name in ("role", *RULE_COLUMNS) if any(row.get(name) for row in distinct_rows)]
        columns = {name: [row.get(name, "") for row in rows] for name in ("person", "camera", *extra_names)}
        person_ids, cameras = columns.pop("person"), columns.pop("camera")
        relative_paths = [path[len(root) :] for path in paths]
        return Listing(self.name, self.key, root, relative_paths, person_ids, cameras, self.build_protocols, columns)
