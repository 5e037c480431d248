"""The re-association protocol: each box searches the boxes of its own sequence a fixed number of frames later."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Rule, Trial
from core.datasets.protocols import Protocol
from core.datasets.sequences.config import (
    BOX_SOURCE_COLUMN,
    FRAME_COLUMN,
    FRAME_RATE_COLUMN,
    REASSOCIATION,
    BoxSource,
    SequenceConfig,
)
from core.datasets.source import Source
from core.errors import Option, UserError

TRACKER_CAVEAT = (
    "The tracks are a tracker's output and end where matching is hard, so the run can rank models but not state "
    "their accuracy"
)

_FRAME_BITS = 32


@lru_cache(maxsize=4)
def get_frame_keys(dataset: Dataset) -> Array:
    """(images,) int64: the frame number plus an offset per sequence, so that a gap never reaches another sequence."""
    frames = np.array(dataset.columns[FRAME_COLUMN], np.int64)
    return frames + ((dataset.camera_codes.astype(np.int64) + 1) << _FRAME_BITS)


def get_gallery_keys(dataset: Dataset, trial: Trial) -> tuple[Array, Array] | None:
    """Return (images,) keys as a query and as a gallery image, if a query searches only the images with its key."""
    if trial.rule.frame_gap:
        return get_frame_keys(dataset) + trial.rule.frame_gap, get_frame_keys(dataset)
    return (dataset.camera_codes, dataset.camera_codes) if trial.rule.within_camera else None


def count_gallery_images(dataset: Dataset, trial: Trial, images: Array) -> Array:
    """(queries,) how many of the gallery `images` each query searches, under a rule with `get_gallery_keys`."""
    keys = get_gallery_keys(dataset, trial)
    assert keys is not None
    query_keys, gallery_keys = keys[0][trial.queries], np.sort(keys[1][images])
    return np.searchsorted(gallery_keys, query_keys, "right") - np.searchsorted(gallery_keys, query_keys)


def mask_box_sources(dataset: Dataset, *sources: BoxSource) -> Array:
    return np.isin(dataset.columns.get(BOX_SOURCE_COLUMN, [""] * len(dataset)), sources)


def get_frame_rate(dataset: Dataset) -> float | None:
    """The frame rate that all sequences share, if it is known."""
    first, *others = set(dataset.columns.get(FRAME_RATE_COLUMN, [""]))
    return float(first) if first.replace(".", "", 1).isdecimal() and not others else None


def find_pairs(dataset: Dataset, mask: Array, gap: int, stride: int, min_gallery_size: int = 2) -> tuple[Array, Array]:
    """Return the indices of the scored queries among the boxes in `mask`, and of each one's true match."""
    indices = np.flatnonzero(mask & (dataset.person_codes >= 0))
    keys, codes = get_frame_keys(dataset)[indices], dataset.person_codes[indices].astype(np.int64)
    frame_keys, frame_codes, box_counts = np.unique(keys, return_inverse=True, return_counts=True)
    later_codes = np.searchsorted(frame_keys, keys + gap).clip(max=len(frame_keys) - 1)
    is_query = (keys % 2**_FRAME_BITS % stride == 0) & (frame_keys[later_codes] == keys + gap)
    is_query &= box_counts[later_codes] >= min_gallery_size
    is_query &= ~mask_box_sources(dataset, BoxSource.FALSE_DETECTION)[indices]
    pair_keys, later_pair_keys = frame_codes << 32 | codes, later_codes << 32 | codes
    order = np.argsort(pair_keys)
    matches = order[np.searchsorted(pair_keys, later_pair_keys, sorter=order).clip(max=len(order) - 1)]
    is_query &= pair_keys[matches] == later_pair_keys
    return indices[is_query], indices[matches[is_query]]


def build_reassociation_protocol(dataset: Dataset, gap: int, stride: int) -> Protocol:
    """Nothing is held out for training, because a person may recur under another track ID."""
    box_mask, keys = ~mask_box_sources(dataset, BoxSource.MISSED), get_frame_keys(dataset)
    queries = find_pairs(dataset, box_mask, gap, stride)[0]
    if not len(queries):
        raise UserError(
            f"{dataset.name} has no query at a gap of {gap:,} frames and a stride of {stride:,}: no track is among "
            "two or more boxes that many frames later.",
            t"Reduce {Option('gap')} or {Option('stride')}.",
        )
    query_mask, gallery_mask = np.isin(np.arange(len(dataset)), queries), box_mask & np.isin(keys, keys[queries] + gap)
    frame_rate, track_count = get_frame_rate(dataset), len(np.unique(dataset.person_codes[queries]))
    seconds = f" ({gap / frame_rate:.3g} s)" if frame_rate else ""
    split_clause = f"{len(queries):,} queries of {track_count:,} tracks at a stride of {stride:,} frames, no training"
    query_clause = f"each searches the boxes of its own sequence {gap:,} frames{seconds} later"
    if mask_box_sources(dataset, BoxSource.TRACKER).any():
        query_clause += f". {TRACKER_CAVEAT}"
    rule, train_mask = Rule(frame_gap=gap, frame_stride=stride), np.zeros(len(dataset), bool)
    return Protocol(dataset, split_clause, query_clause, query_mask, gallery_mask, rule, train_mask, name=REASSOCIATION)


def iter_gap_sources(source: Source, config: SequenceConfig) -> Iterator[Source]:
    """Yield `source` with the protocol of each requested gap, or unchanged if neither gap nor stride is set."""
    rule, dataset = source.protocol.rule, source.dataset
    if not rule.frame_gap:
        config.reject_options(f"{dataset.name} is not evaluated by re-association of tracks", "gap", "stride")
    if not (config.gap or config.stride):
        yield source
        return
    stride, stored_stride = config.stride or rule.frame_stride, rule.frame_stride
    residues = set(np.unique(get_frame_keys(dataset) % 2**_FRAME_BITS % stored_stride).tolist())
    for gap in config.gap or (rule.frame_gap,):
        step = int(np.gcd(stride, stored_stride))
        is_stored = all({frame, (frame + gap) % stored_stride} <= residues for frame in range(0, stored_stride, step))
        if not (is_stored or source.origin):
            raise UserError(
                f"{dataset.name} was stored at a stride of {stored_stride:,}, without the frames for a gap of {gap:,} "
                f"and a stride of {stride:,}.",
                t"Set {Option('gap')} and {Option('stride')} to multiples of {stored_stride}.",
                "Or give the directory of its sequences.",
            )
        yield replace(source, protocol=build_reassociation_protocol(dataset, gap, stride))
