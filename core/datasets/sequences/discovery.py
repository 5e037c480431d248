"""Finds the sequences in a file tree: MOTChallenge directories, directories of numbered frames, and videos."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from posixpath import basename, dirname, join, splitext

from core.datasets.files import FileTree, normalize_path_text
from core.datasets.listing import IMAGE_EXTENSION, IMAGE_SUFFIX
from core.datasets.sequences.config import VIDEO_SUFFIXES, SequenceConfig
from core.errors import UserError

GROUND_TRUTH_PATH, DETECTIONS_PATH = "gt/gt.txt", "det/det.txt"

_FRAME_DIRECTORY = "img1"
_ANNOTATION = re.compile(rf"(.*/)?(?:{GROUND_TRUTH_PATH}|{DETECTIONS_PATH}|seqinfo\.ini)")
_FRAME_NAME = re.compile(rf"(?:.*\D)?(\d{{1,9}}){IMAGE_EXTENSION}", re.IGNORECASE)
_FRAME_RATE = re.compile(rb"^\s*frameRate\s*=\s*(\d+(?:\.\d+)?)", re.IGNORECASE | re.MULTILINE)


@dataclass(eq=False)
class SequenceFiles:
    """directory: holds the annotations; None for a video without any. frames: paths by frame number, from 1."""

    name: str
    directory: str | None
    frames: dict[int, str] = field(default_factory=dict)
    video: str | None = None

    def find_annotation(self, files: FileTree, name: str) -> str | None:
        path = None if self.directory is None else join(self.directory, name)
        return path if path and files.has_file(path) else None

    def read_frame_rate(self, files: FileTree) -> float | None:
        path = self.find_annotation(files, "seqinfo.ini")
        match = _FRAME_RATE.search(files.read_file(path).replace(b"\0", b"")) if path else None
        return (float(match[1]) or None) if match else None


def is_video(path: str) -> bool:
    return path.casefold().endswith(VIDEO_SUFFIXES)


def has_sequences(paths: Sequence[str], image_paths: Sequence[str], config: SequenceConfig) -> bool:
    """Whether the images among `paths` are frames instead of crops. A manifest at the top level takes precedence."""
    if config.tracks or config.detections:
        return True
    if "manifest.csv" in paths:
        return False
    if any(_ANNOTATION.fullmatch(path) for path in paths if path.endswith((".txt", ".ini"))):
        return True
    if not image_paths:
        return any(map(is_video, paths))
    return all(basename(dirname(path) or "") == _FRAME_DIRECTORY for path in image_paths)


def find_sequences(files: FileTree, paths: Sequence[str], notes: list[str]) -> list[SequenceFiles]:
    """Return the sequences that have frames or a video, sorted by name."""
    root_name = files.location.resolve().name if files.location.is_dir() else files.location.stem
    images: dict[str, list[str]] = defaultdict(list)
    for path in filter(IMAGE_SUFFIX.search, paths):
        images[dirname(path)].append(path)
    directories = {(match[1] or "").rstrip("/") for match in map(_ANNOTATION.fullmatch, paths) if match}
    directories |= {dirname(directory) for directory in images if basename(directory) == _FRAME_DIRECTORY}
    if not directories and not any(map(is_video, paths)):
        directories = set(images)
    sequences = {directory: SequenceFiles(basename(directory) or root_name, directory) for directory in directories}
    for directory, sequence in sorted(sequences.items()):
        candidates = [join(directory, _FRAME_DIRECTORY), directory]
        if len(others := [name for name in images if name and dirname(name) == directory]) == 1:
            candidates += others
        if frame_directory := [name for name in candidates if name in images][:1]:
            sequence.frames = _number_frames(images.pop(frame_directory[0]), notes)
    if unused_images := [path for group in images.values() for path in group]:
        notes.append(f"Images outside a sequence are ignored: {len(unused_images):,}, such as {unused_images[0]}.")

    by_name, unused_videos = {sequence.name: sequence for sequence in sequences.values()}, []
    for path in filter(is_video, paths):
        stem = splitext(basename(path))[0]
        owner = sequences.get(dirname(path)) if stem not in by_name else by_name[stem]
        if owner is None:
            sequences[path] = SequenceFiles(stem, None, video=path)
        elif owner.frames:
            unused_videos.append(path)
        elif owner.video:
            raise UserError(f"Sequence {owner.name} has two videos, {owner.video} and {path}.", "Keep one.")
        else:
            owner.video = path
    if unused_videos:
        count = len(unused_videos)
        notes.append(f"Videos are unused where a sequence has frames: {count:,}, such as {unused_videos[0]}.")
    name_counts = Counter(sequence.name for sequence in sequences.values())
    for path, sequence in sequences.items():
        sequence.name = normalize_path_text(path if name_counts[sequence.name] > 1 and path else sequence.name)
        if not (sequence.frames or sequence.video):
            raise UserError(
                f"Sequence {sequence.name} has neither frames nor a video.",
                f"Add {join(path, _FRAME_DIRECTORY)}/000001.jpg and so on, or a video file in its directory.",
            )
    return sorted(sequences.values(), key=lambda sequence: sequence.name)


def _number_frames(paths: Sequence[str], notes: list[str]) -> dict[int, str]:
    frames: dict[int, str] = {}
    for path in paths:
        if not (match := _FRAME_NAME.fullmatch(basename(path))):
            notes.append(f"{path} is ignored, because its name does not end in a frame number.")
        elif (other := frames.setdefault(int(match[1]), path)) != path:
            raise UserError(f"{other} and {path} have the same frame number.", "Keep one image per frame.")
    if 0 not in frames:
        return frames
    notes.append(f"{frames[0]} is read as frame 1, and so on.")
    return {number + 1: path for number, path in frames.items()}
