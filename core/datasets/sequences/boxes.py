"""Box files in the MOTChallenge format, and box geometry. A box is (left, top, right, bottom) in pixels from 0."""

import re
from array import array
from collections.abc import Iterator

import numpy as np

from core.arrays import Array
from core.datasets.delimited_text import SAMPLE_ROW_COUNT, DelimitedText
from core.datasets.sequences.config import MAX_FRAME, BoxSource
from core.errors import Option, UserError

MIN_IOU = 0.5
BOX_DTYPE = np.dtype([("frame", "i8"), ("track", "i8"), ("box", "f8", 4), ("visibility", "f8"), ("source", "O")])

_COLUMN_COUNT = 10
_PEDESTRIAN_CLASS = 1
_FORMAT_FIX = "Use the MOTChallenge format: frame, id, left, top, width, height, confidence."
_HEADER = re.compile(
    r"\W*f[^,]*,[^,]*(?:id|track|person|object)[^,]*,[^,]*,[^,]*,(?:\w+[_ ])?w[^,]*,(?:\w+[_ ])?h.*", re.IGNORECASE
)


def read_boxes(content: bytes, name: str, source: BoxSource, notes: list[str]) -> Array:
    """Return BOX_DTYPE records, sorted by frame and track, without the rows that the format marks as ignored."""
    rows = _parse_rows(content, name)
    if len(rows) and rows[:, 0].min() == 0:
        rows[:, 0] += 1
        notes.append(f"{name} numbers its frames from 0, so its frame 0 is read as frame 1.")
    visibility = np.full(len(rows), np.nan)
    if source is BoxSource.GROUND_TRUTH:
        is_used = rows[:, 6] != 0
        classes, fractions = rows[:, 7], rows[:, 8]
        # MOT15 has world coordinates or -1 in columns 8 to 10.
        if ((classes >= 1) & (classes % 1 == 0) & (fractions <= 1) & ~(rows[:, 9] > -1)).all():
            visibility = np.where(fractions >= 0, fractions, np.nan)
            if len(np.unique(classes)) > 1:
                is_used &= classes == _PEDESTRIAN_CLASS
        rows, visibility = rows[is_used], visibility[is_used]
    boxes = np.empty(len(rows), BOX_DTYPE)
    boxes["frame"], boxes["track"], boxes["visibility"], boxes["source"] = rows[:, 0], rows[:, 1], visibility, source
    boxes["box"] = np.column_stack([rows[:, 2:4] - 1, rows[:, 2:4] - 1 + rows[:, 4:6]])
    if source is BoxSource.DETECTION:
        return boxes[np.lexsort((*boxes["box"].T, boxes["frame"]))]
    if untracked_count := int((boxes["track"] < 0).sum()):
        if untracked_count == len(boxes):
            fix = t"Give a tracker's output, or set {Option('detections')} for a sequence with ground truth."
            raise UserError(f"{name} has detections without track IDs.", fix)
        notes.append(f"Boxes without a track ID in {name} are ignored: {untracked_count:,}.")
    return _sort_tracks(boxes[boxes["track"] >= 0], name)


def _parse_rows(content: bytes, name: str) -> Array:
    """Return a (rows, _COLUMN_COUNT) array in which absent optional columns are NaN."""
    values, padding = array("d"), [np.nan] * _COLUMN_COUNT
    if not content.strip():
        return np.empty((0, _COLUMN_COUNT))
    for line_number, cells in DelimitedText(content, name).iter_rows():
        try:
            row = [float(cell.replace(",", ".") or "nan") for cell in cells[:_COLUMN_COUNT]]
        except ValueError:
            is_title = not values and len(cells) < 6 and line_number < SAMPLE_ROW_COUNT
            if is_title or _HEADER.fullmatch(",".join(cell.replace(",", "") for cell in cells)):
                continue
            row = []
        is_valid = len(row) >= 6 and 0 <= row[0] <= MAX_FRAME and abs(row[1]) < 2**53 and row[0] % 1 == row[1] % 1 == 0
        if not (is_valid and sum(map(abs, row[2:6])) < MAX_FRAME):
            raise UserError(f"{name}, line {line_number} is not a box: {', '.join(cells):.80}.", _FORMAT_FIX)
        values.extend(row + padding[len(row) :])
    return np.frombuffer(values).reshape(-1, _COLUMN_COUNT)


def _sort_tracks(boxes: Array, name: str) -> Array:
    """Identical rows are merged."""
    boxes = boxes[np.lexsort((boxes["track"], boxes["frame"]))]
    repeats = np.flatnonzero((np.diff(boxes["frame"]) == 0) & (np.diff(boxes["track"]) == 0)) + 1
    for box in boxes[repeats[(boxes["box"][repeats] != boxes["box"][repeats - 1]).any(axis=1)]][:1]:
        cause = f"{name} has two boxes for track {box['track']} in frame {box['frame']}."
        raise UserError(cause, "Use one file per sequence, with one box per track and frame.")
    return np.delete(boxes, repeats)


def iter_frames(boxes: Array) -> Iterator[tuple[int, slice]]:
    """Yield each frame number with its rows in `boxes`, which is sorted by frame."""
    frames, starts, counts = np.unique(boxes["frame"], return_index=True, return_counts=True)
    return zip(frames.tolist(), map(slice, starts.tolist(), (starts + counts).tolist(), strict=True), strict=True)


def compute_ious(first: Array, second: Array) -> Array:
    """The (first, second) matrix of intersection over union."""
    sizes = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    intersections = sizes.clip(0).prod(axis=2)
    first_areas, second_areas = ((boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1) for boxes in (first, second))
    return intersections / np.maximum(first_areas[:, None] + second_areas - intersections, 1e-9)


def compute_overlaps(boxes: Array) -> Array:
    """Each box's highest IoU with another box of its frame."""
    overlaps = np.zeros(len(boxes))
    for _, rows in iter_frames(boxes):
        ious = compute_ious(boxes["box"][rows], boxes["box"][rows])
        np.fill_diagonal(ious, 0)
        overlaps[rows] = ious[:, boxes["source"][rows] != BoxSource.MISSED].max(axis=1, initial=0)
    return overlaps


def assign_boxes(boxes: Array, ground_truth: Array) -> Array:
    """Each box's row in `ground_truth`, or -1, by a one-to-one assignment within each frame at MIN_IOU or more."""
    from scipy.optimize import linear_sum_assignment

    assigned, truth_rows = np.full(len(boxes), -1), dict(iter_frames(ground_truth))
    for frame, rows in iter_frames(boxes):
        if frame in truth_rows:
            ious = compute_ious(boxes["box"][rows], ground_truth["box"][truth_rows[frame]])
            first, second = linear_sum_assignment(np.where(ious >= MIN_IOU, ious, 0), maximize=True)
            is_match = ious[first, second] >= MIN_IOU
            assigned[rows.start + first[is_match]] = truth_rows[frame].start + second[is_match]
    return assigned


def label_detections(detections: Array, ground_truth: Array) -> Array:
    """Return `detections` with the tracks of their assigned boxes, followed in each frame by the missed boxes."""
    assigned, labeled = assign_boxes(detections, ground_truth), detections.copy()
    is_true = assigned >= 0
    for name in ("track", "visibility"):
        labeled[name][is_true] = ground_truth[name][assigned[is_true]]
    labeled["source"][~is_true] = BoxSource.FALSE_DETECTION
    missed = np.delete(ground_truth, assigned[is_true])
    missed["source"] = BoxSource.MISSED
    boxes = np.concatenate([labeled, missed])
    return boxes[np.argsort(boxes["frame"], kind="stable")]
