"""The lock that serializes writers, leases on datasets in use, and deletion of orphaned files. Readers never lock."""

import errno
import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from core.errors import UserError
from core.workspace.files import TEMPORARY_SUFFIX, delete_file, parse_dataset_key

if TYPE_CHECKING:
    from filelock import BaseFileLock

TOMBSTONE_SUFFIX = ".removed"
# In order of deletion: while the dataset file exists, a repeated `remove` still finds the dataset by name.
_DATASET_DIRECTORIES = ("cache", "descriptors", "parts", "origins", "datasets", "names")
_DATASET_FILE_PATTERN = re.compile(r"([0-9a-f]{20})(-.*)?\.(duckdb|npy)")


class WorkspaceLock:
    """Reentrant, also across the threads that use one instance.

    The operating system releases locks and leases when their process dies.
    """

    def __init__(self, directory: Path) -> None:
        self.directory, self._mutex = directory, threading.Lock()
        self._leased_key: str | None = None
        self._lease: BaseFileLock | None = None

    @cached_property
    def _file_lock(self) -> BaseFileLock:
        return _create_file_lock(self.directory / ".lock")

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Create the workspace directory if needed, and convert OSError to UserError."""
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with ExitStack() as stack:
                with self._mutex:
                    self._file_lock.acquire()
                    stack.callback(self._release_file_lock)
                    if self._leased_key and not self._lease:
                        name = f"{self._leased_key}-{uuid.uuid4().hex}.lease"
                        self._lease = _create_file_lock(self.directory / ".leases" / name)
                        self._lease.acquire()
                yield
        except OSError as error:
            is_full = error.errno in (None, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            raise UserError(
                f"Cannot write to the workspace {self.directory}: {error.strerror or error}. Stored runs are intact.",
                f"{'Free some space or choose' if is_full else 'Choose'} another workspace, then repeat the command.",
            ) from error

    def _release_file_lock(self) -> None:
        with self._mutex:
            self._file_lock.release()

    @contextmanager
    def lease_dataset(self, dataset_key: str) -> Iterator[None]:
        """Prevent other commands from deleting the dataset's files."""
        self._leased_key = dataset_key
        try:
            if self.directory.exists():  # otherwise the first write takes the lease, so invalid input creates nothing
                with self.acquire():
                    self.delete_orphans()
            yield
        finally:
            self._leased_key = None
            if self._lease:
                self._lease.release()
                self._lease = None
                with suppress(UserError), self.acquire():
                    self.delete_orphans(resumable_key=dataset_key)

    def get_leased_keys(self) -> set[str]:
        """Return the keys of the datasets that running commands use, and delete stale leases."""
        keys = set()
        for path in self.directory.glob(".leases/*.lease"):
            try:
                with _create_file_lock(path).acquire(blocking=False):
                    pass
                delete_file(path)
            except TimeoutError:
                keys.add(parse_dataset_key(path))
        return keys

    def delete_orphans(self, resumable_key: str = "") -> None:
        """Delete files that belong to no run and no lease, except the checkpoints and cache of `resumable_key`."""
        used_keys = set(map(parse_dataset_key, self.directory.glob("runs/*.duckdb"))) | self.get_leased_keys()
        for name in ("runs", *_DATASET_DIRECTORIES):
            for path in (self.directory / name).glob(f"*{TEMPORARY_SUFFIX}*" if name == "runs" else "*"):
                match = _DATASET_FILE_PATTERN.fullmatch(path.name)
                is_unused = match and match[1] not in used_keys
                is_resumable = match and match[1] == resumable_key and name in ("parts", "cache")
                # The caller holds the lock, so a temporary file belongs to a dead process.
                if (is_unused and not is_resumable) or TEMPORARY_SUFFIX in path.suffixes:
                    delete_file(path)
        for path in self.directory.glob(f"runs/*{TOMBSTONE_SUFFIX}"):
            delete_file(path)


def _create_file_lock(path: Path) -> BaseFileLock:
    from filelock import FileLock

    return FileLock(path, thread_local=False)
