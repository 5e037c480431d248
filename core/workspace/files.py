"""Atomic file operations. Windows refuses to replace or delete an open file, so they retry."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from core.errors import UserError

TEMPORARY_SUFFIX = ".unfinished"
_OPEN_FILE_TIMEOUT_SECONDS = 10.0


def parse_dataset_key(path: Path | str) -> str:
    """The name of every workspace file starts with its dataset's key."""
    return os.path.basename(path).partition(".")[0].partition("-")[0]  # noqa: PTH119 (called for every file)


def move_file(source: Path, target: Path) -> None:
    _retry_while_open(lambda: source.replace(target), target if target.exists() else source)


def delete_file(path: Path) -> None:
    _retry_while_open(lambda: path.unlink(missing_ok=True), path)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and move its file to `path` on success. The caller holds the workspace lock."""
    path.parent.mkdir(exist_ok=True)
    temporary_path = path.with_suffix(TEMPORARY_SUFFIX)
    try:
        yield temporary_path
        move_file(temporary_path, path)
    finally:
        delete_file(temporary_path)


def _retry_while_open(operation: Callable[[], object], path: Path) -> None:
    """Readers close their file after each query, so a short wait suffices."""
    deadline = time.monotonic() + _OPEN_FILE_TIMEOUT_SECONDS
    while True:
        try:
            operation()
            return
        except PermissionError as error:
            if not os.access(path.parent, os.W_OK):
                raise
            if time.monotonic() >= deadline:
                raise UserError(
                    f"{path} is open in another program, or is write-protected.", "Close it, then repeat the command."
                ) from error
            time.sleep(0.02)
