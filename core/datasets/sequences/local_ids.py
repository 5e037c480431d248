"""Datasets of crops whose person IDs are local to a camera, as a tracker assigns them."""

from dataclasses import replace
from functools import partial

import numpy as np

from core.datasets.dataset import JUNK, Dataset, Rule
from core.datasets.labels import is_unknown_person, make_natural_key, normalize_label
from core.datasets.listing import Annotations, Listing
from core.datasets.protocols import Protocol, build_fixed_protocol
from core.datasets.sequences.config import (
    DEFAULT_GAP,
    DEFAULT_STRIDE,
    FRAME_COLUMN,
    MAX_FRAME,
    WITHIN_CAMERA,
    IdScope,
    SequenceConfig,
)
from core.datasets.sequences.reassociation import build_reassociation_protocol
from core.errors import Option, UserError


def apply_id_scope(listing: Listing, config: SequenceConfig, location: str) -> Listing:
    """Qualify local IDs by their camera. Raises UserError if `config.ids` is unset and the scope is ambiguous."""
    config.reject_options(f"{location} is not read as sequences", "tracks", "detections")
    if config.ids is None and _has_numeric_directories(listing):
        raise UserError(
            f"The numeric directories of {location}, as in {listing.paths[0]}, may be person IDs or track IDs.",
            t"Set {Option('ids', IdScope.GLOBAL)} if a number is the same person in every camera.",
            t"Set {Option('ids', IdScope.LOCAL)} if each camera numbers its own tracks.",
        )
    if config.ids is not IdScope.LOCAL:
        return listing
    person_ids = [
        f"{camera}:{person_id.removeprefix(f'{camera}:')}"  # a corrected manifest has qualified IDs
        if camera and person_id != JUNK and not is_unknown_person(person_id)
        else person_id
        for camera, person_id in zip(listing.cameras, listing.person_ids, strict=True)
    ]
    columns = dict(listing.columns)
    if heading := next((heading for heading in columns if heading.casefold() == FRAME_COLUMN), None):
        columns[FRAME_COLUMN] = frames = list(map(normalize_label, columns.pop(heading)))
        if invalid := [frame for frame in frames if not (frame.isdecimal() and int(frame) <= MAX_FRAME)]:
            raise UserError(f"{location} has the invalid frame number '{invalid[0]:.80}'.", "Use integers from 0.")
    return replace(listing, person_ids=person_ids, columns=columns, build_protocols=partial(_build_protocols, config))


def _has_numeric_directories(listing: Listing) -> bool:
    if listing.layout_key != "camera-folders" or len(set(listing.cameras)) < 2:
        return False
    components = (path.split("/") for path in listing.paths)
    return all(len(parts) > 2 and parts[1].isdecimal() for parts in components if parts[1] not in (JUNK, "unknown"))


def _build_protocols(config: SequenceConfig, dataset: Dataset, annotations: Annotations) -> list[Protocol]:
    """Nothing is held out for training, because a person may recur under another ID."""
    if FRAME_COLUMN in dataset.columns:
        gap = config.gap[0] if config.gap else DEFAULT_GAP
        return [build_reassociation_protocol(dataset, gap, config.stride or DEFAULT_STRIDE)]
    query_mask, gallery_mask = dataset.mask_role("query"), dataset.mask_role("gallery")
    clause = "the queries search the gallery of their own camera"
    if not query_mask.any():
        clause = "each track's first image searches the later half of every track in its own camera"
        codes = dataset.person_codes
        order = np.array(sorted(range(len(dataset)), key=lambda i: (codes[i], make_natural_key(dataset.names[i]))))
        gallery_mask = np.zeros_like(query_mask)
        for track in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            query_mask[track[0]], gallery_mask[track[len(track) // 2 :]] = len(track) > 1, True
    protocol = build_fixed_protocol(dataset, np.zeros_like(query_mask), query_mask, gallery_mask, clause)
    return [replace(protocol, rule=Rule(within_camera=True), name=WITHIN_CAMERA)]
