"""Builds a dataset of crops from sequences and their box files."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset
from core.datasets.files import FileTree, normalize_path_text, open_files, read_file
from core.datasets.protocols import build_camera_protocol
from core.datasets.sequences.boxes import assign_boxes, compute_overlaps, iter_frames, label_detections, read_boxes
from core.datasets.sequences.config import (
    BOX_SOURCE_COLUMN,
    DEFAULT_GAP,
    DEFAULT_STRIDE,
    FRAME_COLUMN,
    FRAME_RATE_COLUMN,
    BoxSource,
    IdScope,
    SequenceConfig,
)
from core.datasets.sequences.crops import (
    MAX_OUTSIDE_FRACTION,
    CropFile,
    Crops,
    check_crop_count,
    decode_frame,
    mask_outside,
)
from core.datasets.sequences.discovery import (
    DETECTIONS_PATH,
    GROUND_TRUTH_PATH,
    SequenceFiles,
    find_sequences,
    is_video,
)
from core.datasets.sequences.reassociation import build_reassociation_protocol
from core.datasets.sequences.video import open_video
from core.datasets.source import SYNTHETIC_MARKER, Source
from core.datasets.variants import build_source
from core.errors import Option, UserError
from core.parallel import map_in_threads

LAYOUT = "sequences with boxes"

_DISTRACTOR_ID = "0"
_MAX_MISSING_FRACTION = 0.05
_MAX_OFFSET_LABEL_LENGTH = 24
_MIN_GROUND_TRUTH_AGREEMENT = 0.15
_DETECTOR_SUFFIX = re.compile(r"-(?:DPM|FRCNN|SDP)\Z")
_OTHER_VIDEO_FIX = "Check that the boxes belong to this sequence, and are in pixels of its resolution."

type _BoxFile = tuple[str, Callable[[], bytes]]
"""A file's path for messages, and a function that reads it."""


@dataclass(eq=False)
class _Sequence:
    """boxes: those in the sampled frames. spans: their crops, as `CropFile.write_crops` returns them."""

    paths: SequenceFiles
    box_path: str
    boxes: Array
    spans: Array
    frame_rate: float | None


def load_sequences(files: FileTree, paths: Sequence[str], location: Path, config: SequenceConfig) -> Source:
    """Crop the boxes of every frame that the stride and gaps of `config` need. `paths` are the files to consider."""
    if config.ids is IdScope.GLOBAL:
        config.reject_options("global IDs are matched across cameras", "gap", "detections")
    if config.detections:
        config.reject_options("detections are labeled by the ground truth", "tracks")
    if config.tracks and config.tracks.is_file() and config.tracks.stem != location.stem:
        namesakes = [
            location.parent / config.tracks.stem / "img1",
            location.parent / f"{config.tracks.stem}{location.suffix}",
        ]
        for other in filter(Path.exists, namesakes[: 1 + is_video(location.name)]):
            cause = (
                f"{config.tracks} is named after {other}, so it appears to track another video than {location.name}."
            )
            raise UserError(cause, "Give the right track file, or rename it.")
    notes: list[str] = []
    stride, gaps = config.stride or DEFAULT_STRIDE, config.gap or (DEFAULT_GAP,)
    origin, residues = _select_sampling(location, config, stride, () if config.ids is IdScope.GLOBAL else gaps)
    sequences = []
    box_files = _find_box_files(files, find_sequences(files, paths, notes), config, notes)
    for sequence, box_file in box_files.items():
        boxes = _read_sequence_boxes(files, sequence, box_file, config, notes, stride, residues)
        spans = np.zeros((len(boxes), 2), np.int64)
        sequences.append(_Sequence(sequence, box_file[0], boxes, spans, sequence.read_frame_rate(files)))
    check_crop_count(sum(len(sequence.boxes) for sequence in sequences), str(location), "Increase the stride.")
    crop_file, frame_count = CropFile(), sum(len(np.unique(sequence.boxes["frame"])) for sequence in sequences)
    with config.progress.track_task("Cropping frames", frame_count) as advance:
        for loaded in sequences:
            _crop_sequence(files, loaded, crop_file, advance, notes)
    dataset = _build_dataset(files, sequences, crop_file, _name_dataset(location, config, stride, residues), config)
    if not len(dataset):
        if not any(len(read_boxes(read(), path, BoxSource.TRACKER, [])) for path, read in box_files.values()):
            others = f", and neither have {len(sequences) - 1:,} other files" if len(sequences) > 1 else ""
            raise UserError(f"{sequences[0].box_path} has no boxes{others}.", "Check the program that wrote it.")
        fix = t"Check the box files, or reduce {Option('stride')}."
        raise UserError(f"{location} has no box in a frame whose number is a multiple of {stride:,}.", fix)
    notes = list(map(normalize_path_text, notes))
    if config.ids is not IdScope.GLOBAL:
        return Source(LAYOUT, build_reassociation_protocol(dataset, gaps[0], stride), tuple(notes), origin=origin)
    if not (protocol := build_camera_protocol(dataset)).testable_ids:
        raise UserError(f"No track ID of {location} occurs in two sequences.", t"Set {Option('ids', IdScope.LOCAL)}.")
    source = build_source(LAYOUT, [protocol], notes)
    return Source(LAYOUT, source.protocol, source.notes, source.variants, origin)


def _select_sampling(
    location: Path, config: SequenceConfig, stride: int, gaps: Collection[int]
) -> tuple[str, list[int]]:
    """Return the dataset's origin, and the remainders modulo `stride` of the frame numbers to crop.

    A stored sampling that includes the required frames is preferred, so that the new runs join its dataset.
    """

    def build_sampling(gaps: Collection[int]) -> tuple[str, list[int]]:
        residues = sorted({0, *(gap % stride for gap in gaps)})
        text = f"{location.resolve()}:{config.tracks}:{config.detections}:{config.ids}:{stride}:{set(residues)}"
        return hashlib.sha256(os.fsencode(text)).hexdigest()[:20], residues

    candidates = {origin: build_sampling([*gaps, *stored]) for origin, stored in config.stored_gaps.items()}
    matches = [sampling for origin, sampling in candidates.items() if sampling[0] == origin]
    return min(matches, key=lambda sampling: len(sampling[1]), default=build_sampling(gaps))


def _find_box_files(
    files: FileTree, sequences: Sequence[SequenceFiles], config: SequenceConfig, notes: list[str]
) -> dict[SequenceFiles, _BoxFile]:
    """Select each sequence's ground truth or track file. Sequences without one are left out."""
    if config.tracks is None:
        paths = {sequence: sequence.find_annotation(files, GROUND_TRUTH_PATH) for sequence in sequences}
        box_files = {sequence: _locate_file(files, path) for sequence, path in paths.items() if path}
    else:
        box_files = _find_track_files(config.tracks, sequences, notes)
    expected = f"{GROUND_TRUTH_PATH}" if config.tracks is None else f"track file in {config.tracks}"
    if not box_files:
        subject = f"{sequences[0].name} has no" if len(sequences) == 1 else f"No sequence in {files.location} has a"
        raise UserError(
            f"{subject} {expected}.",
            t"Set {Option('tracks')} to a tracker's output: one file, or a directory with NAME.txt for each sequence.",
        )
    if unlabeled := [sequence.name for sequence in sequences if sequence not in box_files]:
        notes.append(f"Sequences without a {expected} are ignored: {len(unlabeled):,}, such as {unlabeled[0]}.")
    first_copies: dict[tuple[str, int], SequenceFiles] = {}
    for sequence in list(box_files):  # MOT17 lists each sequence once per detector
        first = first_copies.setdefault((_DETECTOR_SUFFIX.sub("", sequence.name), len(sequence.frames)), sequence)
        if first is not sequence:
            del box_files[sequence]
            notes.append(f"{sequence.name} is ignored, because it repeats the frames of {first.name}.")
    return box_files


def _find_track_files(
    tracks: Path, sequences: Sequence[SequenceFiles], notes: list[str]
) -> dict[SequenceFiles, _BoxFile]:
    by_name = {basename(sequence.name).casefold(): sequence for sequence in sequences}
    if len(by_name) < len(sequences):
        raise UserError("Two sequences have the same name, so their track files are ambiguous.", "Rename one.")
    if tracks.is_file() and tracks.suffix.casefold() != ".zip":
        sequence = by_name.get(tracks.stem.casefold(), sequences[0] if len(sequences) == 1 else None)
        if sequence is None:
            raise UserError(
                f"{tracks} is one track file for {len(sequences):,} sequences, and is named after none of them.",
                t"Set {Option('tracks')} to a directory with NAME.txt for each sequence.",
            )
        return {sequence: (str(tracks), lambda: read_file(tracks))}
    files, box_files, unused = open_files(tracks), {}, []
    for path in (path for path in files.paths if path.casefold().endswith((".txt", ".csv"))):
        if (sequence := by_name.get(normalize_path_text(basename(path))[:-4].casefold())) is None:
            unused.append(path)
        elif sequence in box_files:
            raise UserError(f"{tracks} has two track files for {sequence.name}.", "Give one tracker's directory.")
        else:
            box_files[sequence] = _locate_file(files, path)
    if unused:
        notes.append(f"Track files without a sequence are ignored: {len(unused):,}, such as {unused[0]}.")
    return {sequence: box_files[sequence] for sequence in sequences if sequence in box_files}


def _locate_file(files: FileTree, path: str) -> _BoxFile:
    return str(files.location / path), lambda: files.read_file(path)


def _read_sequence_boxes(
    files: FileTree,
    sequence: SequenceFiles,
    box_file: _BoxFile,
    config: SequenceConfig,
    notes: list[str],
    stride: int,
    residues: Sequence[int],
) -> Array:
    """Return the boxes of the frames whose number modulo `stride` is in `residues`."""

    def read_sample(box_file: _BoxFile, source: BoxSource) -> Array:
        boxes = read_boxes(box_file[1](), box_file[0], source, notes)
        return boxes[np.isin(boxes["frame"] % stride, residues)]

    is_ground_truth = Path(box_file[0]).name == basename(GROUND_TRUTH_PATH)
    boxes = read_sample(box_file, BoxSource.GROUND_TRUTH if is_ground_truth else BoxSource.TRACKER)
    if not len(boxes):
        notes.append(f"{box_file[0]} has no box in the sampled frames.")
    elif config.detections:
        if (path := sequence.find_annotation(files, DETECTIONS_PATH)) is None:
            raise UserError(f"{sequence.name} has no {DETECTIONS_PATH}.", t"Add it, or omit {Option('detections')}.")
        return label_detections(read_sample(_locate_file(files, path), BoxSource.DETECTION), boxes)
    elif config.tracks and (path := sequence.find_annotation(files, GROUND_TRUTH_PATH)):
        ground_truth = read_sample(_locate_file(files, path), BoxSource.GROUND_TRUTH)
        comparable = boxes[np.isin(boxes["frame"], ground_truth["frame"])]
        match_count = int((assign_boxes(comparable, ground_truth) >= 0).sum())
        if match_count < _MIN_GROUND_TRUTH_AGREEMENT * min(len(comparable), len(ground_truth)):
            cause = f"Only {match_count:,} of {len(comparable):,} sampled boxes in {box_file[0]} overlap the ground"
            raise UserError(f"{cause} truth of {sequence.name}, so they track another video.", _OTHER_VIDEO_FIX)
    return boxes


def _crop_sequence(
    files: FileTree, sequence: _Sequence, crop_file: CropFile, advance: Callable[[], None], notes: list[str]
) -> None:
    """Fill `sequence.spans`, and remove the boxes without a crop."""
    paths, rows_by_frame = sequence.paths, dict(iter_frames(sequence.boxes))
    is_read, is_outside = np.zeros((2, len(sequence.boxes)), bool)

    def crop_frame(number: int, frame: Array, scale: float = 1.0) -> None:
        rows = rows_by_frame[number]
        boxes = sequence.boxes["box"][rows] * scale
        sequence.spans[rows] = crop_file.write_crops(frame, boxes)
        is_read[rows], is_outside[rows] = True, mask_outside(frame, boxes)
        advance()

    def crop_image(number: int) -> None:
        crop_frame(number, *decode_frame(files.read_file(path := paths.frames[number]), str(files.location / path)))

    if paths.video is None:
        frame_count = max(paths.frames)
        map_in_threads(crop_image, [number for number in rows_by_frame if number in paths.frames])
    else:
        with open_video(files, paths.video) as video:
            for number, frame in zip(rows_by_frame, video.iter_frames(rows_by_frame), strict=False):
                crop_frame(number, frame)
            frame_count = max(video.frame_count, video.decoded_count)
            sequence.frame_rate = sequence.frame_rate or video.frame_rate
    if missing := np.unique(sequence.boxes["frame"][~is_read]).tolist():
        end_clause = f" ends at frame {frame_count:,}, and" if missing[-1] > frame_count else ""
        cause = (
            f"{paths.name}{end_clause} lacks {len(missing):,} of the {len(rows_by_frame):,} "
            f"frames that are needed for {sequence.box_path}, such as frame {missing[0]:,}."
        )
        if len(missing) > _MAX_MISSING_FRACTION * len(rows_by_frame):
            raise UserError(cause, "Add the missing frames, or check that the boxes belong to this sequence.")
        notes.append(f"{cause} Their boxes are ignored.")
    if is_outside.sum() > MAX_OUTSIDE_FRACTION * is_read.sum():
        cause = f"{is_outside.sum():,} of {is_read.sum():,} sampled boxes in {sequence.box_path} are empty or outside"
        raise UserError(f"{cause} the frames of {paths.name}.", _OTHER_VIDEO_FIX)
    if rows_by_frame and 2 * max(rows_by_frame) < frame_count:
        last_frame = f"The last sampled box of {sequence.box_path} is in frame {max(rows_by_frame):,}"
        notes.append(f"{last_frame} of {frame_count:,}. Check that the file belongs to {paths.name}.")
    has_crop = sequence.spans[:, 1] > 0
    if empty_count := int((is_read & ~has_crop).sum()):
        notes.append(f"Boxes of {paths.name} that are empty or outside the frame are ignored: {empty_count:,}.")
    sequence.boxes, sequence.spans = sequence.boxes[has_crop], sequence.spans[has_crop]


def _build_dataset(
    files: FileTree, sequences: Sequence[_Sequence], crop_file: CropFile, name: str, config: SequenceConfig
) -> Dataset:
    boxes = np.concatenate([sequence.boxes for sequence in sequences])
    owners = [sequence for sequence in sequences for _ in range(len(sequence.boxes))]
    cameras, names, person_ids = [owner.paths.name for owner in owners], [], []
    for sequence in sequences:
        prefix = "" if config.ids is IdScope.GLOBAL else f"{sequence.paths.name}:"
        for frame, rows in iter_frames(sequence.boxes):
            for index, box in enumerate(sequence.boxes[rows], 1):
                is_false = box["source"] is BoxSource.FALSE_DETECTION
                names.append(f"{sequence.paths.name}/{frame:06}_{f'false{index}' if is_false else box['track']}.bmp")
                person_ids.append(_DISTRACTOR_ID if is_false else f"{prefix}{box['track']}")
    columns = {
        "sequence": cameras,
        FRAME_COLUMN: list(map(str, boxes["frame"].tolist())),
        FRAME_RATE_COLUMN: [f"{owner.frame_rate:g}" if owner.frame_rate else "" for owner in owners],
        BOX_SOURCE_COLUMN: list(map(str, boxes["source"])),
        "box_height": _format_numbers((boxes["box"][:, 3] - boxes["box"][:, 1]).round()),
        "visibility": _format_numbers(boxes["visibility"]),
        "overlap": _format_numbers(np.concatenate([compute_overlaps(sequence.boxes) for sequence in sequences])),
    }
    images = Crops(crop_file, np.concatenate([sequence.spans for sequence in sequences]))
    is_synthetic = all(sequence.paths.find_annotation(files, SYNTHETIC_MARKER) for sequence in sequences)
    columns = {column: cells for column, cells in columns.items() if any(cells)}
    return Dataset(name, names, person_ids, cameras, images, is_synthetic, columns)


def _format_numbers(values: Array) -> list[str]:
    return ["" if value != value else f"{value:g}" for value in values.round(3).tolist()]


def _name_dataset(location: Path, config: SequenceConfig, stride: int, residues: Sequence[int]) -> str:
    """Such as `MOT15-train` or `lobby-tracks`. Other frames than the default add `-stride20` or `-offset5`."""
    location = location.resolve()
    parts = [location.name if location.is_dir() else location.stem]
    if parts[0].casefold() in ("train", "val", "test"):
        parts.insert(0, location.parent.name)
    if config.detections or (config.tracks and location.is_dir()):
        parts.append("detections" if config.detections else "tracks")
    if stride != DEFAULT_STRIDE:
        parts.append(f"stride{stride}")
    if len(residues) > 1:
        parts.append(f"offset{'+'.join(map(str, residues[1:]))}"[:_MAX_OFFSET_LABEL_LENGTH])
    return normalize_path_text("-".join(parts))
