"""Collects what a dataset's reader left unused, and passes it to `check_unused_parts`."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from core.arrays import Array
from core.datasets.dataset import RULE_COLUMNS, Dataset
from core.datasets.files import FileTree
from core.datasets.layouts.generic import DIRECTORY_PARSERS, QueryGallery
from core.datasets.layouts.market import Market1501, MarketFileNames
from core.datasets.layouts.pattern import is_pattern
from core.datasets.layouts.registry import LAYOUTS, MANIFEST
from core.datasets.listing import IMAGE_SUFFIX, Listing
from core.datasets.manifest import is_corrected_manifest
from core.datasets.name_parsing import parse_image_names
from core.datasets.path_fields import check_path_fields
from core.datasets.source import SYNTHETIC_MARKER
from core.datasets.unused_files import find_list_files, find_omitted_images, find_undecodable_images
from core.datasets.unused_parts import UnusedPart, check_unused_parts
from core.errors import Option

_DIRECTORY_LAYOUTS = (*DIRECTORY_PARSERS, QueryGallery.key)
_GENERIC_LAYOUTS = (*_DIRECTORY_LAYOUTS, Market1501.key, MarketFileNames.key)
_NAME_SAMPLE_SIZE = 5_000
_KNOWN_COLUMNS = ("role", *RULE_COLUMNS)


def check_dataset_inputs(
    files: FileTree,
    listing: Listing,
    dataset: Dataset,
    omitted_paths: Sequence[str],
    is_layout_explicit: bool,
    input_paths: Collection[Path],
) -> None:
    """Stop if an unused file, path field or column could change the metrics.

    omitted_paths: the images in `files` that `listing` lacks.
    is_layout_explicit: the user confirmed the layout, so only images that cannot be decoded stop the command.
    input_paths: files that other options use.
    """
    key = listing.layout_key
    known = {"camera": dataset.cameras} | {
        name: dataset.columns[name] for name in _KNOWN_COLUMNS if name in dataset.columns
    }
    if key == MANIFEST:
        if not is_layout_explicit:
            _check_manifest(listing, dataset, known)
        return
    if key not in DIRECTORY_PARSERS and key not in LAYOUTS and not is_pattern(key):
        return
    other_paths = [path for path in files.paths if not IMAGE_SUFFIX.search(path, len(path) - 5)]
    if not IMAGE_SUFFIX.search(key):  # a pattern with an extension selects its files
        check_unused_parts(find_undecodable_images(files, listing, other_paths), dataset.person_ids, known)
    if is_layout_explicit:
        return

    fix = t"To read it as detected anyway, set {Option('layout', key)}."
    irrelevant = re.compile(LAYOUTS[key].irrelevant_files if key in LAYOUTS else r"\Z", re.IGNORECASE)
    omitted_paths = [path for path in omitted_paths if not irrelevant.match(path.rpartition("/")[2])]
    fixes = [t"Describe all paths with {Option('pattern')}.", fix]
    parts = find_omitted_images(files, listing, omitted_paths, key not in _GENERIC_LAYOUTS, fixes)
    check_unused_parts(parts, dataset.person_ids, known)
    if key not in LAYOUTS or not LAYOUTS[key].reads_lists:
        used = {path.resolve() for path in input_paths}
        unread_paths = [
            path
            for path in other_paths
            if not irrelevant.match(path.rpartition("/")[2]) and not path.endswith(SYNTHETIC_MARKER)
            if not is_corrected_manifest(path)
            if not (used and (files.location / path).resolve() in used)
        ]
        check_unused_parts(find_list_files(files, dataset, unread_paths, fix), dataset.person_ids, known)
    if key in _GENERIC_LAYOUTS:
        check_path_fields(
            str(files.location),
            dataset.names,
            dataset.person_ids,
            known,
            {"": [fix]},
            has_identity_directories=key in _DIRECTORY_LAYOUTS,
        )


def _check_manifest(listing: Listing, dataset: Dataset, known: dict[str, Sequence[str]]) -> None:
    fix = t"If it is irrelevant to the metrics, set {Option('layout', MANIFEST)}."
    labels = {"camera": "cameras", "role": "train, query and gallery", "tracklet": "tracklets"}

    def iter_columns() -> Iterator[UnusedPart]:
        fixes = {label: [f"If it holds {plural}, name it {label}."] for label, plural in labels.items()}
        for name, values in dataset.columns.items():
            if name not in _KNOWN_COLUMNS:
                yield UnusedPart(f"The column '{name}' of {listing.manifest}", {**fixes, "": [fix]}, values, name)

    check_unused_parts(iter_columns(), dataset.person_ids, known)
    fixes = {label: [f"If it holds {plural}, add a {label} column."] for label, plural in labels.items()}
    if not _are_benchmark_names(paths := dataset.names):
        check_path_fields(
            listing.manifest, paths, dataset.person_ids, known, {**fixes, "": [fix]}, accepts_pattern=False
        )


def _are_benchmark_names(paths: Sequence[str]) -> bool:
    """Whether a benchmark's layout accounts for every field of `paths`."""
    parsed = parse_image_names(paths[:: len(paths) // _NAME_SAMPLE_SIZE + 1])
    return parsed is not None and parsed.layout_key not in _GENERIC_LAYOUTS


def check_result_names(name: str, dataset: Dataset, queries: Array, gallery: Array) -> None:
    """Check the image names of a result without a dataset. `queries` and `gallery` are indices into `dataset`."""
    paths = [path.replace("\\", "/") for path in dataset.names]
    if _are_benchmark_names(paths):
        return
    indices = np.arange(len(dataset))
    roles = list(map(str, np.isin(indices, queries) + 2 * np.isin(indices, gallery)))
    known = {key: dataset.columns[key] for key in RULE_COLUMNS if key in dataset.columns}
    known |= {"camera": dataset.cameras, "role": roles}
    fix = t"If it is irrelevant to the metrics, set {Option('layout', MANIFEST)}."
    check_path_fields(name, paths, dataset.person_ids, known, {"": [fix]})
