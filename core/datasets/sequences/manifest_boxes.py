"""Manifests whose rows are boxes within larger images. Their coordinates start at 0, as in COCO."""

import math
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from core.datasets.dataset import Dataset
from core.datasets.delimited_text import Table
from core.datasets.labels import normalize_keyword
from core.errors import UserError

BOX_COLUMN = "bbox"

_LIST_HEADINGS = ("bbox", "box", "boundingbox", "xywh", "bboxxywh")
_SIZE_HEADINGS = ("x y w h", "x y width height", "left top width height", "xmin ymin width height", "x1 y1 w h")
_CORNER_HEADINGS = ("x1 y1 x2 y2", "xmin ymin xmax ymax", "left top right bottom", "xtl ytl xbr ybr")
_SEPARATOR = re.compile(r"[\s,;()\[\]]+")
_RENAME_FIX = "If the images are crops already, remove or rename the box columns."


def extract_boxes(table: Table, columns: dict[str, list[str]]) -> list[str]:
    """Replace any box columns in `columns` with BOX_COLUMN, and return its cells: `x,y,w,h`, or "" for no box."""
    headings = {normalize_keyword(heading): heading for heading in columns}
    candidates = [([name], False) for name in _LIST_HEADINGS] + [
        ([prefix + name for name in names.split()], names in _CORNER_HEADINGS)
        for names in (*_SIZE_HEADINGS, *_CORNER_HEADINGS)
        for prefix in ("", "bbox", "box", "bb")
    ]
    names, is_corners = next((item for item in candidates if set(item[0]) <= set(headings)), ([], False))
    if not names:
        return [""] * len(table.line_numbers)
    boxes = []
    for row, cells in enumerate(zip(*(columns.pop(headings[name]) for name in names), strict=True)):
        text = cells[0] if len(cells) == 1 else " ".join(cells).replace(",", ".")
        try:
            boxes.append(_normalize_box(text, is_corners))
        except ValueError:
            cause = f"{table.format_location(row)} has the invalid box '{text:.80}'."
            raise UserError(cause, "Give four numbers in pixels: x, y, width and height.", _RENAME_FIX) from None
    columns[BOX_COLUMN] = boxes
    return boxes


def _normalize_box(text: str, is_corners: bool) -> str:
    if not (numbers := [float(token) for token in _SEPARATOR.split(text) if token]):
        return ""
    left, top, width, height = numbers
    if not math.isfinite(sum(numbers)):
        raise ValueError
    return ",".join(f"{value:g}" for value in (left, top, width - is_corners * left, height - is_corners * top))


def crop_boxes(dataset: Dataset) -> Dataset:
    """Replace each image that has a box with its crop, named `PATH#x,y,w,h`. Each image is decoded once."""
    if BOX_COLUMN not in dataset.columns or (images := dataset.encoded_images) is None:
        return dataset
    from core.datasets.sequences.crops import MAX_OUTSIDE_FRACTION, CropFile, Crops, decode_frame, mask_outside
    from core.parallel import map_in_threads

    columns, rows_by_name = dict(dataset.columns), defaultdict(list)
    cells, crop_file = columns.pop(BOX_COLUMN), CropFile()
    for row, name in enumerate(dataset.names):
        rows_by_name[name].append(row)
    boxes = np.array([cell.split(",") if cell else [np.nan] * 4 for cell in cells], float)
    columns.setdefault("box_height", [cell.rpartition(",")[2] for cell in cells])
    boxes[:, 2:] += boxes[:, :2]
    spans, is_outside = np.zeros((len(dataset), 2), np.int64), np.zeros(len(dataset), bool)

    def crop_image(rows: list[int]) -> None:
        frame, scale = decode_frame(images[rows[0]], dataset.names[rows[0]])
        scaled = np.where(np.isnan(boxes[rows]), [0, 0, *frame.shape[1::-1]], boxes[rows] * scale)
        spans[rows], is_outside[rows] = crop_file.write_crops(frame, scaled), mask_outside(frame, scaled)

    map_in_threads(crop_image, rows_by_name.values())
    is_invalid = (spans[:, 1] == 0) | (is_outside & (is_outside.mean() > MAX_OUTSIDE_FRACTION))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise UserError(
            f"The box {cells[row]} is empty or outside {dataset.names[row]} ({is_invalid.sum():,} such rows).",
            "Give x, y, width and height in pixels, or remove the rows.",
            _RENAME_FIX,
        )
    names = [f"{name}#{cell}" if cell else name for name, cell in zip(dataset.names, cells, strict=True)]
    return replace(dataset, names=names, encoded_images=Crops(crop_file, spans), columns=columns)
