"""Lookup of image names that another program or a user wrote with a different directory prefix or extension."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from core.datasets.listing import IMAGE_SUFFIX

_MAX_DEPTH = 8


class NameIndex:
    """Matches are indices into `names`. An exact match wins; otherwise letter case and extension are ignored."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._indices_by_name = defaultdict(list)
        for index, name in enumerate(names):
            self._indices_by_name[name].append(index)

    @cached_property
    def _paths(self) -> list[tuple[str, ...]]:
        return list(map(_split_path, self._names))

    @cached_property
    def _indices_by_suffix(self) -> dict[tuple[str, ...], list[int]]:
        indices_by_suffix = defaultdict(list)
        for index, path in enumerate(self._paths):
            for start in range(len(path)):
                indices_by_suffix[path[start:]].append(index)
        return indices_by_suffix

    @cached_property
    def _directories(self) -> set[str]:
        return {directory for path in self._paths for directory in path[:-1]}

    @cached_property
    def _path_set(self) -> set[tuple[str, ...]]:
        return set(self._paths)

    def match_longest_suffix(self, name: str) -> list[int]:
        """Match the names that share the most trailing path components with `name`."""
        if name in self._indices_by_name:
            return self._indices_by_name[name]
        path = _split_path(name)
        for start in range(len(path)):
            if indices := self._indices_by_suffix.get(suffix := path[start:]):
                if start and (parent := path[start - 1]) in self._directories:  # cam_a/7.png is not cam_b/7.png
                    return [i for i in indices if self._paths[i] == suffix or parent in self._paths[i][:-1]]
                return indices
        return []

    def match_nested_path(self, name: str) -> list[int]:
        """Match the longest name that is a path suffix of `name`, or else the names that end in all of `name`."""
        if name in self._indices_by_name:
            return self._indices_by_name[name]
        path = _split_path(name)
        for start in range(len(path)):
            if (suffix := path[start:]) in self._path_set:
                return [index for index in self._indices_by_suffix[suffix] if self._paths[index] == suffix]
        return self._indices_by_suffix.get(path, [])


def _split_path(name: str) -> tuple[str, ...]:
    stem = IMAGE_SUFFIX.sub("", unicodedata.normalize("NFC", name)).casefold()
    return tuple(stem.replace("\\", "/").split("/")[-_MAX_DEPTH:])
