"""Loading of a dataset and its protocols from a directory, zip file or manifest."""

import hashlib
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise, starmap
from operator import le
from pathlib import Path
from posixpath import dirname, join, normpath

from core.datasets.accounting import check_dataset_inputs
from core.datasets.dataset import JUNK, Dataset
from core.datasets.files import DirectoryTree, FileTree, normalize_path_text, open_files
from core.datasets.identities import check_identities, replace_unknown_labels
from core.datasets.labels import merge_letter_cases
from core.datasets.layout_detection import add_labels_from_names, detect_layout
from core.datasets.layouts.registry import MANIFEST, resolve_layout_key
from core.datasets.listing import IMAGE_SUFFIX, Annotations, Listing
from core.datasets.manifest import is_corrected_manifest, read_manifest
from core.datasets.protocols import Protocol
from core.datasets.sequences.config import DEFAULT_CONFIG, IdScope, SequenceConfig
from core.datasets.sequences.discovery import has_sequences, is_video
from core.datasets.sequences.local_ids import apply_id_scope
from core.datasets.sequences.manifest_boxes import crop_boxes
from core.datasets.source import SYNTHETIC_MARKER, SYNTHETIC_NAME, Source
from core.datasets.variants import build_source
from core.errors import Option, UserError

_MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
_GENERIC_NAME = re.compile("|campus|single_shot|multi_shot|images|manifest|metadata|rgb|test|bbox_test")


def load_dataset(
    path: Path | str,
    layout: str | None = None,
    unknown_labels: Collection[str] = (),
    input_paths: Collection[Path] = (),
    sequence_config: SequenceConfig = DEFAULT_CONFIG,
) -> Source:
    """List and label the images at `path` without reading them. The layout is detected unless `layout` is set.

    layout: a layout's key or a path template. input_paths: files that other options use.
    """
    path, layout_key = Path(path).expanduser(), None if layout is None else resolve_layout_key(layout)
    files: FileTree
    if not path.is_dir() and path.suffix.casefold() in _MANIFEST_SUFFIXES:
        files, image_paths = DirectoryTree(path.parent), []
        if layout_key not in (None, MANIFEST) and not is_corrected_manifest(path.name):  # it has the layout's labels
            raise UserError(f"{path} is a manifest, so no layout applies.", t"Omit {Option('layout')}.")
        listing = read_manifest(files, path.name, unknown_labels)
    elif path.is_file() and is_video(path.name):
        return _load_sequences(DirectoryTree(path.parent), [path.name], path, sequence_config)
    elif path.is_file() and path.suffix.casefold() != ".zip":
        raise UserError(f"{path} is not a dataset.", "Provide a directory, a .zip file, a .csv manifest or a video.")
    else:
        files = open_files(path)
        image_paths = list(filter(IMAGE_SUFFIX.search, files.paths))
        if layout_key is None and has_sequences(files.paths, image_paths, sequence_config):
            return _load_sequences(files, files.paths, path, sequence_config)
        listing = detect_layout(files, image_paths, layout_key, unknown_labels)
        unused_paths = [] if is_corrected_manifest(listing.manifest) else files.paths
        if unused_path := next(filter(is_corrected_manifest, unused_paths), None):
            note = f"The corrections in {unused_path} are not applied. To apply them, give that file as the dataset."
            listing = replace(listing, notes=(*listing.notes, note))
    layout_key = MANIFEST if listing.has_layout_column else layout_key
    if layout_key != MANIFEST:
        listing = add_labels_from_names(listing, str(path))
    if unknown_labels:
        listing = replace(listing, person_ids=replace_unknown_labels(listing.person_ids, unknown_labels))
    scope = f":{IdScope.LOCAL}" if sequence_config.ids is IdScope.LOCAL else ""
    origin = hashlib.sha256(os.fsencode(f"{listing.layout_key}:{path.resolve()}{scope}")).hexdigest()[:20]
    source, omitted_paths = _load_listing(files, apply_id_scope(listing, sequence_config, str(path)), path, image_paths)
    check_dataset_inputs(files, listing, source.dataset, omitted_paths, layout_key is not None, input_paths)
    check_identities(str(path), source.dataset.person_ids, source.protocol.testable_ids, unknown_labels)
    return replace(source, origin=origin, manifest_text=listing.manifest_text)


def _load_sequences(files: FileTree, paths: Sequence[str], location: Path, config: SequenceConfig) -> Source:
    from core.datasets.sequences.loading import load_sequences  # imports OpenCV and Numba

    return load_sequences(files, paths, location, config)


def _load_listing(
    files: FileTree, listing: Listing, location: Path, image_paths: Sequence[str]
) -> tuple[Source, list[str]]:
    """Return the source, and those of `image_paths`, the discovered images, that `listing` omits."""
    names = list(map(normalize_path_text, listing.paths))
    if not all(starmap(le, pairwise(names))):
        listing = listing.select_rows(sorted(range(len(names)), key=names.__getitem__))
        names.sort()
    paths = [normpath(join(listing.root, path)) for path in listing.paths] if listing.root else listing.paths
    person_ids, person_notes = merge_letter_cases(list(map(cache(normalize_path_text), listing.person_ids)))
    cameras, camera_notes = merge_letter_cases(list(map(cache(normalize_path_text), listing.cameras)))
    has_marker = cache(lambda directory: files.has_file(join(directory, SYNTHETIC_MARKER)))
    is_synthetic = all(has_marker(dirname(dirname(path))) for path in paths)
    name = SYNTHETIC_NAME if is_synthetic and listing.layout_key != MANIFEST else _infer_name(location, listing.root)
    dataset = Dataset(name, names, person_ids, cameras, files.open_images(paths), is_synthetic, listing.columns)
    dataset = crop_boxes(dataset)

    protocols = listing.build_protocols(dataset, Annotations(files, listing.root))
    protocols = [protocol for protocol in protocols if protocol.testable_ids]
    if not protocols:
        cause = f"In {location} (layout: {listing.layout}), no identity has both a query and a gallery image."
        raise UserError(cause, "Provide at least two images with the same person ID.")
    ignored_paths = [] if image_paths == paths else sorted(set(image_paths).difference(paths))
    notes = [*listing.notes, *person_notes, *camera_notes, *_collect_notes(protocols[0], ignored_paths)]
    return build_source(listing.layout, protocols, list(map(normalize_path_text, notes))), ignored_paths


def _infer_name(location: Path, root: str) -> str:
    """Return the last path component that is specific enough to identify a dataset."""
    location = location.resolve()
    components = [*location.parent.parts, location.name if location.is_dir() else location.stem, *root.split("/")]
    return normalize_path_text(next(name for name in components[::-1] if not _GENERIC_NAME.fullmatch(name.casefold())))


def _collect_notes(protocol: Protocol, ignored_paths: Sequence[str]) -> list[str]:
    dataset, notes = protocol.dataset, []
    if ignored_paths:
        notes.append(f"Image files outside the layout are ignored: {len(ignored_paths):,}, such as {ignored_paths[0]}.")
    if not any(dataset.cameras):
        notes.append("There are no cameras, so any other image of a person counts as a match.")
    if count := dataset.mask_unknown_person().sum():
        notes.append(f"Images labeled 'unknown' are excluded from queries and training: {count:,}.")
    junk_mask = dataset.mask_person_ids([JUNK])
    if count := junk_mask.sum():
        notes.append(f"Junk images (person -1) are ignored: {count:,}.")
    if protocol.fixed_train_mask is None:
        if count := (~(junk_mask | protocol.distractor_mask | dataset.mask_person_ids(protocol.testable_ids))).sum():
            notes.append(f"Images of identities with no match in the gallery are not used: {count:,}.")
    elif count := (dataset.mask_role("train") & ~(protocol.fixed_train_mask | protocol.gallery_mask | junk_mask)).sum():
        notes.append(f"Training images of query or gallery identities are excluded from training: {count:,}.")
    if count := dataset.mask_role("val").sum():
        notes.append(f"Validation images are not used: {count:,}.")
    return notes
