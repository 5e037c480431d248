"""Cropping boxes from frames into a temporary file, so that memory use is independent of the number of crops."""

import io
import math
import tempfile
import threading
import weakref
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from core.arrays import Array
from core.datasets.decoding import MAX_DECODED_PIXELS, decode_image
from core.datasets.encoded_images import EncodedImages
from core.errors import UserError

MAX_CROP_COUNT = 2_000_000
MAX_OUTSIDE_FRACTION = 0.25
"""If more boxes than this are empty or centered outside their frame, they belong to other images."""
_MAX_SNAPSHOT_BYTES = 512 * 2**20


class CropFile:
    """A thread-safe, append-only file of crops, without a name on disk.

    They are BMP. Even fine JPEG changes ranks, and PNG, at half the size, takes 30 times as long to write and read.
    """

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write_crops(self, frame: Array, boxes: Array) -> Array:
        """Return each box's (offset, size) in the file. The size is 0 if the box has no pixel in `frame`."""
        spans = np.zeros((len(boxes), 2), np.int64)
        corners = boxes.round().clip(0, np.tile(frame.shape[1::-1], 2)).astype(int)
        for span, (left, top, right, bottom) in zip(spans, corners, strict=True):
            if left < right and top < bottom:
                content = cv2.imencode(".bmp", frame[top:bottom, left:right])[1]
                with self._lock:
                    span[:] = self._file.seek(0, io.SEEK_END), self._file.write(content.tobytes())
        return spans

    def read_crop(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


class Crops(EncodedImages):
    """The crops at `spans`, as `CropFile.write_crops` returns them."""

    def __init__(self, file: CropFile, spans: Sequence[Array] | Array) -> None:
        self._file, self._spans = file, spans

    def __len__(self) -> int:
        return len(self._spans)

    @property
    def is_snapshot(self) -> bool:
        return bool(np.reshape(self._spans, (-1, 2))[:, 1].sum() <= _MAX_SNAPSHOT_BYTES)

    def read_image(self, index: int) -> bytes:
        return self._file.read_crop(*self._spans[index].tolist())

    @staticmethod
    def decode_image(content: bytes, name: str) -> Array | None:
        """`Images` uses this. OpenCV wrote the file, so it needs none of the checks of a user's image."""
        return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)


def decode_frame(content: bytes, name: str) -> tuple[Array, float]:
    """Return the image and the factor by which `decode_image` scaled it."""
    frame = decode_image(content, name)
    pixel_count = frame.shape[0] * frame.shape[1]
    if pixel_count < MAX_DECODED_PIXELS // 32:
        return frame, 1.0
    try:
        return frame, math.sqrt(pixel_count / math.prod(Image.open(io.BytesIO(content)).size))
    except OSError:  # a TIFF that only OpenCV reads
        return frame, 1.0


def mask_outside(frame: Array, boxes: Array) -> Array:
    """Mask the boxes that are smaller than a pixel, or centered outside `frame`."""
    centers, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    return ((centers < 0) | (centers > frame.shape[1::-1]) | (sizes <= 1)).any(axis=1)


def check_crop_count(count: int, name: str, fix: str) -> None:
    if count > MAX_CROP_COUNT:
        raise UserError(f"{name} has {count:,} boxes to crop; the limit is {MAX_CROP_COUNT:,}.", fix)
