"""Sequential decoding of video files."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2

from core.arrays import Array
from core.datasets.files import FileTree
from core.errors import UserError

_FFMPEG_QUIET = "-8"


class Video:
    """frame_count: as the container declares it, which may be an estimate; 0 if unknown."""

    def __init__(self, capture: cv2.VideoCapture, name: str) -> None:
        self._capture, self._name = capture, name
        self.frame_count = max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        frame_rate = capture.get(cv2.CAP_PROP_FPS)
        self.frame_rate = frame_rate if 0 < frame_rate < 1000 else None
        self.decoded_count = 0

    def iter_frames(self, numbers: Iterable[int]) -> Iterator[Array]:
        """Yield the BGR frames with the ascending `numbers`, from 1, until the video ends. Seeking is inexact."""
        for number in numbers:
            while self.decoded_count < number:
                if not self._capture.grab():
                    if self.decoded_count < 0.99 * self.frame_count - 1 or not self.decoded_count:
                        raise self._make_truncation_error()
                    return
                self.decoded_count += 1
            is_decoded, frame = self._capture.retrieve()
            if not is_decoded:
                raise self._make_truncation_error()
            yield frame

    def _make_truncation_error(self) -> UserError:
        return UserError(
            f"{self._name} is truncated or damaged: only {self.decoded_count:,} of its {self.frame_count:,} frames "
            "can be decoded.",
            "Copy or encode it again.",
        )


@contextmanager
def open_video(files: FileTree, path: str) -> Iterator[Video]:
    """A video in a zip file is extracted to a temporary directory, because the decoder needs a file."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", _FFMPEG_QUIET)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    name = file = files.location / path
    with ExitStack() as stack:
        if not files.location.is_dir():
            file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / f"video{name.suffix}"
            file.write_bytes(files.read_file(path))
        # With a stream instead of a path, FFmpeg cannot treat the file as a playlist of other files or URLs.
        stream = stack.enter_context(file.open("rb"))
        capture = cv2.VideoCapture(stream, cv2.CAP_FFMPEG, [])  # type: ignore[call-overload]
        stack.callback(capture.release)
        if not capture.isOpened():
            raise UserError(f"{name} is truncated, or is not a readable video.", "Copy it again, or convert it to MP4.")
        yield Video(capture, str(name))
