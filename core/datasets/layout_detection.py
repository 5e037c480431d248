"""Layout detection for a directory or zip file. An ambiguous layout is an error that lists the candidates."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from posixpath import basename
from string.templatelib import Template

from core.datasets.dataset import RULE_COLUMNS
from core.datasets.delimited_text import MissingHeaderError
from core.datasets.files import FileTree, normalize_path_text
from core.datasets.labels import find_grouping_conflict
from core.datasets.layouts.base import Layout
from core.datasets.layouts.generic import DIRECTORY_PARSERS, infer_directory_layout
from core.datasets.layouts.msmt17 import MSMT17, qualify_person_id
from core.datasets.layouts.pattern import get_layout_option
from core.datasets.layouts.registry import DETECTION_TIERS, LAYOUTS, MANIFEST, find_layout
from core.datasets.listing import Annotations, Listing
from core.datasets.manifest import is_corrected_manifest, read_manifest
from core.datasets.name_parsing import parse_camera_names, parse_image_names
from core.datasets.path_fields import check_path_fields, propose_pattern
from core.datasets.unused_files import find_unsupported_images
from core.datasets.unused_parts import check_unused_parts
from core.errors import AmbiguousLayoutError, Option, UserError

_MAX_REPORTED_DATASETS = 5
_MAX_CAMERA_DIRECTORY_COUNT = 6
_MANIFEST_FIX = "Alternatively, provide a manifest: a CSV file with the columns path, person, camera."
_find_listings = lru_cache(len(LAYOUTS))(Layout.find_listings)  # training scripts reload a dataset at each checkpoint


def detect_layout(
    files: FileTree, image_paths: Sequence[str], layout_key: str | None, unknown_labels: Collection[str] = ()
) -> Listing:
    """List `image_paths`, the images in `files`, with the requested layout or else the detected one."""
    csv_paths = [path for path in files.paths if path[-4:].casefold() == ".csv"]
    original_paths = [path for path in csv_paths if not is_corrected_manifest(path)]
    csv_paths = original_paths or (csv_paths if layout_key == MANIFEST else [])
    manifest_paths = [path for path in csv_paths if basename(path).casefold() == "manifest.csv"]
    if layout_key == MANIFEST and not csv_paths:
        raise UserError(f"{files.location} contains no manifest.", "Name it manifest.csv, or provide its path.")
    if layout_key == MANIFEST or (manifest_paths and layout_key is None):
        return _select_outermost(
            files, [read_manifest(files, path, unknown_labels) for path in manifest_paths or csv_paths]
        )
    if not image_paths:
        check_unused_parts(find_unsupported_images(files, files.paths), (), {})
        raise UserError(f"{files.location} contains no images.", "Provide the directory or zip file with the images.")
    if layout_key is not None:
        return _apply_layout(files, image_paths, layout_key)
    for tier in DETECTION_TIERS:
        listings = [
            listing
            for layout in tier
            for listing in _find_listings(layout, tuple(image_paths))
            if layout.required_file is None or Annotations(files, listing.root).find_file(layout.required_file)
        ]
        if listings:
            return _select_outermost(files, listings)
    return _detect_generic_layout(files, image_paths, csv_paths, unknown_labels)


def _apply_layout(files: FileTree, image_paths: Sequence[str], key: str) -> Listing:
    if key in DIRECTORY_PARSERS:
        listings = list(filter(None, [DIRECTORY_PARSERS[key](image_paths)]))
    else:
        listings = (find_layout(key) or LAYOUTS[key]).find_listings(image_paths)
    if not listings:
        example = normalize_path_text(image_paths[0])
        cause = f"{files.location} does not match the layout {key}: it has paths such as {example}."
        raise UserError(cause, t"Change or omit {get_layout_option(key, with_value=False)}.")
    return _select_outermost(files, listings)


def _detect_generic_layout(
    files: FileTree, image_paths: Sequence[str], csv_paths: Sequence[str], unknown_labels: Collection[str]
) -> Listing:
    inferred, candidates = infer_directory_layout(image_paths)
    if len(csv_paths) == 1 and not (inferred and inferred.layout_key == "camera-folders"):
        try:
            return read_manifest(files, csv_paths[0], unknown_labels)
        except MissingHeaderError:
            if not candidates:
                raise
    if inferred:
        return inferred
    if candidates:
        descriptions = {
            listing.layout_key: f"{listing.format_counts()}. {normalize_path_text(listing.notes[0])}"
            for listing in candidates
        }
        fixes = [*_propose_field_pattern(candidates, str(files.location)), _MANIFEST_FIX]
        raise _make_ambiguity_error(f"The layout of {files.location} is ambiguous.", descriptions, *fixes)
    raise UserError(
        f"The layout of {files.location} cannot be detected from paths such as {normalize_path_text(image_paths[0])}.",
        propose_pattern(image_paths),
        "Use one directory per camera (cam1/PERSON_1.jpg) or per person, or query/PERSON/ and gallery/PERSON/.",
        _MANIFEST_FIX,
    )


def _propose_field_pattern(candidates: Sequence[Listing], location: str) -> list[str | Template]:
    """Name a path field that the last candidate, one directory per person, leaves unused, and propose its pattern.

    An explicit layout would skip that check. With few identities, the directories are more likely to be cameras.
    """
    listing = candidates[-1]
    if len(set(listing.person_ids)) <= max(_MAX_CAMERA_DIRECTORY_COUNT, len(set(candidates[0].person_ids))):
        return []
    known = {"camera": add_labels_from_names(listing, location).cameras}
    try:
        check_path_fields(location, listing.paths, listing.person_ids, known, {}, has_identity_directories=True)
    except UserError as error:
        if any(option.value for option in error.options):
            return [f"With {listing.layout}: {error.cause}", *error.fixes]
    return []


def _select_outermost(files: FileTree, listings: Iterable[Listing]) -> Listing:
    """Return the only top-level listing. Nested listings, such as rearranged copies of a dataset, are ignored."""
    outermost: list[Listing] = []
    for listing in sorted(listings, key=lambda listing: listing.root):
        if not outermost or not listing.root.startswith(outermost[-1].root):
            outermost.append(listing)
    if len(outermost) == 1:
        return outermost[0]
    summaries = [
        (listing.layout_key, f"{normalize_path_text(listing.root)} ({listing.layout}), {listing.format_counts()}.")
        for listing in outermost[:_MAX_REPORTED_DATASETS]
    ]
    cause, fix = f"{files.location} contains several datasets", "Provide the directory of one dataset."
    if len(dict(summaries)) == len(outermost):
        raise _make_ambiguity_error(f"{cause}.", dict(summaries), fix)
    raise UserError(f"{cause}: {' '.join(summary for _, summary in summaries)}", fix)


def _make_ambiguity_error(
    cause: str, candidates: dict[str, str], *alternative_fixes: str | Template
) -> AmbiguousLayoutError:
    fixes = [t"Set {Option('layout', key)} for {description}" for key, description in candidates.items()]
    return AmbiguousLayoutError(cause, *fixes, *alternative_fixes, candidates=candidates)


def add_labels_from_names(listing: Listing, location: str) -> Listing:
    """Add the cameras, outfits and tracklets that file names encode, if the layout did not parse them."""
    if any(listing.cameras) and listing.layout_key != MANIFEST:
        return listing
    parsed = parse_image_names(listing.paths)
    if parsed is not None:
        parsed_columns = {column: parsed.columns[column] for column in RULE_COLUMNS if column in parsed.columns}
        listing = replace(listing, columns={**parsed_columns, **listing.columns})
        if parsed.layout == MSMT17.name and (roles := listing.columns.get("role") or parsed.columns.get("role")):
            listing = replace(listing, person_ids=list(map(qualify_person_id, listing.person_ids, roles, strict=True)))
    if any(listing.cameras):
        if parsed is not None:
            _check_cameras(listing, parsed.cameras, location)
        return listing
    cameras = parsed.cameras if parsed else parse_camera_names(listing.paths)
    if cameras is None:
        return listing
    note = f"The cameras are read from the names: {listing.paths[0]} is in camera '{cameras[0]}', and so on."
    return replace(listing, cameras=cameras, notes=(*listing.notes, note))


def _check_cameras(listing: Listing, parsed_cameras: Sequence[str], location: str) -> None:
    """Require a manifest's cameras to group the images as `parsed_cameras` do. The labels themselves may differ."""
    cameras = [camera.casefold() for camera in listing.cameras]
    if conflict := find_grouping_conflict(cameras, parsed_cameras):
        first, second = conflict
        listed, parsed = ("one camera", "two") if cameras[first] == cameras[second] else ("two cameras", "one")
        raise UserError(
            f"The manifest of {location} assigns {listing.paths[first]} and {listing.paths[second]} to {listed}, but "
            f"their names indicate {parsed}.",
            "Correct or remove the camera column.",
            t"Set {Option('layout', MANIFEST)} if the column is correct.",
        )
