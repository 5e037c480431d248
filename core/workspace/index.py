"""A cache of each workspace file's metadata, so that listing a workspace opens only the files that changed.

A line of the index file is `file state <tab> JSON record <tab> CRC-32`.
"""

import json
import os
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from core.errors import UserError
from core.workspace import dataset_file
from core.workspace.database import FORMAT_VERSION, open_database, read_first_row
from core.workspace.files import delete_file, replace_atomically
from core.workspace.formats import open_with_adapter

INDEX_PATH = f"cache/index-{FORMAT_VERSION}.txt"


class FileState(NamedTuple):
    """`path` is relative to the workspace."""

    path: str
    size: int
    mtime_ns: int


def list_file_states(directory: Path) -> tuple[FileState, ...]:
    """Sorted by path. The result changes whenever the workspace's content does."""
    states = []
    for kind in ("runs", "datasets", "names", "origins"):  # runs are written last, so their datasets are listed too
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(directory / kind) as entries:
            for entry in entries:
                if entry.name.endswith(".duckdb") and not entry.name.startswith("."):
                    with suppress(FileNotFoundError):  # deleted since the listing
                        status = entry.stat()
                        states.append(FileState(f"{kind}/{entry.name}", status.st_size, status.st_mtime_ns))
    return tuple(sorted(states))


class Index:
    def __init__(self, directory: Path) -> None:
        self._directory, self._known_lines = directory, _get_known_lines(directory)
        self._current_lines: list[str] = []
        self._has_read_file = False

    def get_record_json(self, state: FileState) -> str:
        key = f"{state.path} {state.size} {state.mtime_ns}"
        if key not in self._known_lines and not self._has_read_file:
            self._has_read_file = True
            with suppress(OSError):
                for line in (self._directory / INDEX_PATH).read_text("ascii", "replace").split("\n"):
                    if line == _append_checksum(line.rpartition("\t")[0]):
                        self._known_lines[line.partition("\t")[0]] = line
        if key not in self._known_lines:
            record = _read_record(self._directory / state.path)
            self._known_lines[key] = _append_checksum(f"{key}\t{json.dumps(record)}")
        self._current_lines.append(self._known_lines[key])
        return self._known_lines[key].split("\t")[1]

    def write_file(self) -> None:
        """The caller holds the workspace lock. A failure only makes the next command slower."""
        path = self._directory / INDEX_PATH
        content = "".join(f"{line}\n" for line in self._current_lines).encode(errors="replace")
        with suppress(OSError, UserError):
            if not content:
                delete_file(path)
            elif not path.exists() or path.read_bytes() != content:
                with replace_atomically(path) as temporary_path:
                    temporary_path.write_bytes(content)


def _read_record(path: Path) -> Any:
    if path.parent.name == "runs":
        with open_with_adapter(path) as (database, adapter):
            return adapter.read_header(database, path)
    if path.parent.name == "datasets":
        dataset = dataset_file.read_metadata(path)
        return {
            "key": dataset.key,
            "name": dataset.name,
            "synthetic": dataset.is_synthetic,
            "has_pictures": dataset.has_images,
        }
    table, column = ("origin", "read_at") if path.parent.name == "origins" else ("dataset", "name")
    with open_database(path) as database:
        return read_first_row(database, table)[column]


@lru_cache(maxsize=16)
def _get_known_lines(directory: Path) -> dict[str, str]:
    """The index lines that this process has read, by file state."""
    return {}


def _append_checksum(text: str) -> str:
    return f"{text}\t{zlib.crc32(text.encode(errors='replace'))}"
