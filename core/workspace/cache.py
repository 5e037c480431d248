"""Arrays on disk that can be recomputed from a dataset's images. A file is .npy followed by a CRC-32 of it."""

import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from core.array_cache import ArrayCache
from core.arrays import Array
from core.workspace.files import replace_atomically
from core.workspace.formats import format1
from core.workspace.locking import WorkspaceLock

_CHECKSUM_FORMAT = b"crc32:%08x"
_CHECKSUM_BYTES = len(_CHECKSUM_FORMAT % 0)
_CHUNK_BYTES = 2**20


class DiskCache(ArrayCache):
    """One dataset's arrays. Each name becomes part of a file name."""

    def __init__(self, lock: WorkspaceLock, dataset_key: str) -> None:
        self._lock, self._dataset_key = lock, dataset_key

    def _get_path(self, name: str) -> Path:
        return self._lock.directory / "cache" / f"{self._dataset_key}-{name}.npy"

    def __contains__(self, name: str) -> bool:
        with suppress(OSError), self._get_path(name).open("rb") as file:
            return _verify_checksum(file)
        return False

    def get(self, name: str) -> Array | None:
        with suppress(OSError, ValueError), self._get_path(name).open("rb") as file:
            if _verify_checksum(file):
                file.seek(0)
                return np.load(file)
        return format1.read_cached_array(self._lock.directory, self._dataset_key, name)

    def put(self, name: str, values: Array) -> None:
        with self._lock.acquire(), replace_atomically(self._get_path(name)) as temporary_path:
            with temporary_path.open("wb") as file:
                np.save(file, values)
            with temporary_path.open("rb+") as file:
                checksum = _compute_checksum(file, temporary_path.stat().st_size)
                file.seek(0, os.SEEK_END)
                file.write(checksum)


def _compute_checksum(file: BinaryIO, byte_count: int) -> bytes:
    checksum = 0
    for offset in range(0, byte_count, _CHUNK_BYTES):
        checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, byte_count - offset)), checksum)
    return _CHECKSUM_FORMAT % checksum


def _verify_checksum(file: BinaryIO) -> bool:
    return _compute_checksum(file, os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES) == file.read()
