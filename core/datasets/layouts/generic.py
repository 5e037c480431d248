"""Layouts for custom datasets: query and gallery directories, or one directory per camera or per person."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from itertools import groupby, takewhile
from posixpath import basename, dirname

from core.datasets.labels import normalize_label
from core.datasets.layouts.base import ROLE_DIRECTORY, Layout, build_default_protocols
from core.datasets.listing import IMAGE_SUFFIX, ROLES, Listing, find_common_directory

_CAMERA_NAME = re.compile(r"(?:cam|camera|view|c)[_ -]?(?:\d+|[a-z])", re.IGNORECASE)
_PERSON_NAME = re.compile(r"(?:person|people|subject|identity|track|pid|id|p)[_ -]?\d+|0\d\d+", re.IGNORECASE)
_CAMERA_WORDS = "cam camera door gate hall lobby entrance exit yard street left right front back north south east west"
_SUBSET_WORDS = "train training test val valid validation query gallery probe detected labeled labelled"
_TOKEN_SEPARATOR = re.compile(r"_|(?<=.)[-. ]+(?=\(?\d)")
_PHOTO_NAME = re.compile(  # a device's default name: a prefix and a counter, or a date and further numbers
    r"(?:(?:img|dsc\w?|pxl)_\d+|[a-z _-]*(?:20\d\d-\d\d-\d\d|\d\d[-.]\d\d[-.]20\d\d)(?: at |t)?[\d ._()-]*)\.\w+",
    re.IGNORECASE,
)
_DATE_LENGTH = 8
_MIN_IDENTITY_COUNT = 4
_CHANCE_RECURRENCE_RATE = 0.1


class QueryGallery(Layout):
    name, key = "query and gallery folders", "query-gallery"
    patterns = (ROLE_DIRECTORY + r"(?!cam(?:era)?[_ -]?(?:\d+|[a-d])/)(?P<person>[^/]+)/.+",)


def parse_camera_directories(image_paths: Sequence[str]) -> Listing | None:
    """Parse `CAMERA/PERSON/*`, or `CAMERA/PERSON_*` after any prefix that all file names in a directory share."""
    root = find_common_directory(image_paths)
    if _CAMERA_NAME.fullmatch(basename(root[:-1])):  # a single camera
        root = find_common_directory([root[:-1]])
    paths, cameras = _split_top_directories(image_paths, root)
    prefix_length, normalize = _count_common_tokens(paths), cache(normalize_label)
    person_ids = [
        normalize(components[1] if len(components) > 2 else _split_tokens(components[1])[prefix_length])
        for components in (path.split("/") for path in paths)
    ]
    if not paths or "" in person_ids:
        return None
    note = f"{paths[0]} is read as person '{person_ids[0]}' in camera '{cameras[0]}', and so on."
    layout = "one folder per camera", "camera-folders"
    return Listing(*layout, root, paths, person_ids, cameras, build_default_protocols, notes=(note,))


def parse_person_directories(image_paths: Sequence[str]) -> Listing | None:
    root = find_common_directory(image_paths)
    paths, person_ids = _split_top_directories(image_paths, root)
    if not paths or "" in person_ids:
        return None
    note = f"{paths[0]} is read as person '{person_ids[0]}', and so on."
    layout = "one folder per person", "person-folders"
    return Listing(*layout, root, paths, person_ids, [""] * len(paths), build_default_protocols, notes=(note,))


DIRECTORY_PARSERS = {"camera-folders": parse_camera_directories, "person-folders": parse_person_directories}


def infer_directory_layout(image_paths: Sequence[str]) -> tuple[Listing | None, list[Listing]]:
    """Return the unambiguous listing, if any, and all candidate listings."""
    by_camera = parse_camera_directories(image_paths)
    if by_camera and all(map(_CAMERA_NAME.fullmatch, set(by_camera.cameras))):
        return by_camera, [by_camera]
    by_person = parse_person_directories(image_paths)
    if by_person is None or any(directory.casefold() in ROLES for directory in set(by_person.person_ids)):
        return None, []
    if by_camera is None:
        return None, [by_person]
    return _resolve_ambiguity(by_camera, by_person), [by_camera, by_person]


def _resolve_ambiguity(by_camera: Listing, by_person: Listing) -> Listing | None:
    """Select a listing by naming heuristics, or return None if both are plausible.

    The second-level `labels` are person IDs in `by_camera`, and shot numbers, frames or cameras in `by_person`.
    """
    directories = {path.partition("/")[0] for path in by_person.paths}
    if _count_with_word(directories, _SUBSET_WORDS) > 1:
        return None
    pairs = set(zip(by_camera.person_ids, by_camera.cameras, strict=True))
    labels = Counter(label for label, _ in pairs)
    recurrence_rate = sum(count > 1 for count in labels.values()) / len(labels)
    is_nested = any(path.count("/") > 1 for path in by_person.paths)
    is_counter = not is_nested and _is_counter_or_date(labels, is_unique=len(pairs) == len(by_camera.paths))
    is_counter = is_counter or all(_PHOTO_NAME.fullmatch(path.partition("/")[2]) for path in by_person.paths)
    has_person_names = all(map(_PERSON_NAME.fullmatch, directories))
    has_location_names = 2 * _count_with_word(directories, _CAMERA_WORDS) > len(directories)

    if all(map(_CAMERA_NAME.fullmatch, labels)):
        return by_person if len(directories) >= _MIN_IDENTITY_COUNT else None
    if len(directories) >= _MIN_IDENTITY_COUNT and not is_nested and not has_location_names:
        suggests_shots = has_person_names or recurrence_rate < _CHANCE_RECURRENCE_RATE or len(labels) < len(directories)
        if (is_counter and suggests_shots) or not recurrence_rate:
            return by_person
    if is_counter and not has_location_names and (len(directories) > 2 or all(map(str.isdigit, directories))):
        return None
    return by_camera if recurrence_rate and len(labels) > len(directories) and not has_person_names else None


def _is_counter_or_date(labels: Collection[str], is_unique: bool) -> bool:
    """Whether `labels` resemble `7`, `street7` or `20240131`. `is_unique`: no directory repeats a label."""
    if len({label.rstrip("0123456789)") for label in labels}) > 1 or all(map(_PERSON_NAME.fullmatch, labels)):
        return False
    return is_unique or min(map(len, labels)) >= _DATE_LENGTH


def _count_with_word(directories: Collection[str], words: str) -> int:
    return sum(not set(re.findall("[a-z]+", name.casefold())).isdisjoint(words.split()) for name in directories)


def _split_top_directories(image_paths: Sequence[str], root: str) -> tuple[list[str], list[str]]:
    """Return the relative paths in subdirectories of `root`, and the normalized first component of each."""
    paths = [relative_path for path in image_paths if "/" in (relative_path := path[len(root) :])]
    normalize = cache(normalize_label)
    return paths, [normalize(path.partition("/")[0]) for path in paths]


def _split_tokens(file_name: str) -> list[str]:
    return _TOKEN_SEPARATOR.split(IMAGE_SUFFIX.sub("", file_name))


def _count_common_tokens(paths: Sequence[str]) -> int:
    """Count the leading tokens, such as `img` or `cam1`, that all file names within each directory share."""
    counts = []
    for _, group in groupby(sorted(path for path in paths if path.count("/") == 1), dirname):
        columns = zip(*(_split_tokens(basename(path).casefold())[:-1] for path in group), strict=False)
        counts.append(len(list(takewhile(lambda tokens: len(set(tokens)) == 1, columns))))
    return min(counts, default=0)
