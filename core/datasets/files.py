"""Size-limited read access to a directory or a zip file. Zip entries are read in memory, never extracted."""

import errno
import hashlib
import os
import unicodedata
import weakref
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from posixpath import normpath
from typing import IO, BinaryIO

from core.datasets.encoded_images import EncodedImages
from core.errors import UserError

MAX_FILE_COUNT = 2_000_000
MAX_FILE_BYTES = 400 * 2**20
MAX_TOTAL_BYTES = 50 * 2**30
MAX_COMPRESSION_RATIO = 200
_MIN_RATIO_CHECK_BYTES = 256 * 2**20
_STAT_BATCH_SIZE = 10_000
_MAX_CACHED_BYTES = 128 * 2**20

FilePath = str | os.PathLike[str]


class FileTree(ABC):
    """Files addressed by paths relative to `location`, with forward slashes."""

    location: Path

    @property
    @abstractmethod
    def paths(self) -> list[str]:
        """All file paths except hidden and system files, sorted."""

    @abstractmethod
    def has_file(self, path: str) -> bool: ...

    @abstractmethod
    def _get_stat(self, path: str) -> tuple[int, ...]:
        """Return the size in bytes, followed by metadata that changes when the file does."""

    @abstractmethod
    def _read_bytes(self, path: str) -> bytes: ...

    def read_file(self, path: str) -> bytes:
        return self.open_images([path])[0]

    def open_images(self, paths: Sequence[str]) -> EncodedImages:
        """Check the size limits and return a sequence that reads `paths` on demand."""
        hasher, total_bytes = hashlib.sha256(), 0
        for batch in (paths[start : start + _STAT_BATCH_SIZE] for start in range(0, len(paths), _STAT_BATCH_SIZE)):
            stats = list(map(self._get_stat, batch))
            sizes = [stat[0] for stat in stats]
            if max(sizes) > MAX_FILE_BYTES:
                largest = self.location / batch[sizes.index(max(sizes))]
                cause = f"{largest} exceeds {MAX_FILE_BYTES >> 20} MB, the limit for one image or table."
                raise UserError(cause, "Reduce its size or remove it.")
            total_bytes += sum(sizes)
            hasher.update(repr((batch, stats)).encode())
        if total_bytes > MAX_TOTAL_BYTES:
            cause = f"The images in {self.location} exceed {MAX_TOTAL_BYTES >> 30} GB, the limit for one dataset."
            raise UserError(cause, "Crop or downscale them, or use fewer images.")
        return _FileTreeImages(self, paths, hasher.hexdigest())


class _FileTreeImages(EncodedImages):
    """Caches the first `_MAX_CACHED_BYTES`, since a run reads each file to hash, describe, score and store it."""

    def __init__(self, files: FileTree, paths: Sequence[str], fingerprint: str) -> None:
        self._files, self._paths, self.fingerprint = files, paths, fingerprint
        self._cache: dict[int, bytes] = {}
        self._cached_bytes = 0

    def __len__(self) -> int:
        return len(self._paths)

    @property
    def is_snapshot(self) -> bool:
        return len(self._cache) == len(self._paths)

    def read_image(self, index: int) -> bytes:
        if (content := self._cache.get(index)) is None:
            content = self._files._read_bytes(self._paths[index])
            if self._cached_bytes + len(content) <= _MAX_CACHED_BYTES:
                self._cache[index] = content
                self._cached_bytes += len(content)
        return content


class DirectoryTree(FileTree):
    def __init__(self, location: Path) -> None:
        self.location, self._directory = location, str(location)

    @cached_property
    def paths(self) -> list[str]:
        paths: list[str] = []
        with convert_read_errors(self.location):
            self._collect_paths(self._directory, "", [str(self.location.resolve())], paths)
        return sorted(paths)

    def _collect_paths(self, directory: str, prefix: str, ancestors: list[str], paths: list[str]) -> None:
        with convert_read_errors(directory), os.scandir(directory) as scan:
            entries = [entry for entry in scan if not _is_system_file(entry.name)]
        _check_file_count(self._directory, len(paths) + len(entries), MAX_FILE_COUNT)
        for entry in entries:
            if not entry.is_dir():
                paths.append(prefix + entry.name)
                continue
            target = os.path.realpath(entry) if entry.is_symlink() else f"{ancestors[-1]}{os.sep}{entry.name}"
            if target not in ancestors:  # symlinks may form a cycle
                self._collect_paths(entry.path, f"{prefix}{entry.name}/", [*ancestors, target], paths)

    def has_file(self, path: str) -> bool:
        return os.path.isfile(self._join_path(path))  # noqa: PTH113 (avoids constructing a Path per image)

    def _get_stat(self, path: str) -> tuple[int, ...]:
        try:
            stat = os.stat(self._join_path(path))  # noqa: PTH116
        except OSError, ValueError:
            with convert_read_errors(self._join_path(path)):  # entering this for every file would double the time
                raise
        return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino

    def _read_bytes(self, path: str) -> bytes:
        try:
            with open(self._join_path(path), "rb", buffering=0) as stream:  # noqa: PTH123
                return stream.read()
        except OSError, ValueError:
            with convert_read_errors(self._join_path(path)):
                raise

    def _join_path(self, path: str) -> str:
        """Join as strings, because `pathlib` is as slow as the system call. A manifest's paths may be absolute."""
        return path if path[:1] == "/" or path[1:3] == ":/" else f"{self._directory}/{path}"


class ZipTree(FileTree):
    def __init__(self, location: Path, file: BinaryIO) -> None:
        self.location = location
        weakref.finalize(self, file.close)  # images are read lazily for the lifetime of their dataset
        self._archive = open_zip(file, str(location), MAX_FILE_COUNT)
        entries = ((entry.filename.replace("\\", "/"), entry) for entry in self._archive.infolist())
        self._entries = {normpath(name).lstrip("/"): entry for name, entry in entries if not name.endswith("/")}
        uncompressed_bytes = sum(entry.file_size for entry in self._entries.values())
        check_compression_ratio(str(location), uncompressed_bytes, location.stat().st_size)

    @cached_property
    def paths(self) -> list[str]:
        return sorted(path for path in self._entries if not any(map(_is_system_file, path.split("/"))))

    def has_file(self, path: str) -> bool:
        return path in self._entries

    def _get_stat(self, path: str) -> tuple[int, ...]:
        return self._entries[path].file_size, self._entries[path].CRC

    def _read_bytes(self, path: str) -> bytes:
        entry, name = self._entries[path], str(self.location)
        with convert_read_errors(self.location / path), open_zip_entry(self._archive, entry, name) as stream:
            return stream.read(entry.file_size + 1)  # bounded, in case the declared size is wrong


def open_files(location: Path) -> FileTree:
    """Open a directory or a zip file."""
    location = location.expanduser()
    if location.is_dir():
        return DirectoryTree(location)
    with convert_read_errors(location):
        return ZipTree(location, location.open("rb"))


def open_zip(file: BinaryIO, name: str, max_entries: int) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(file, metadata_encoding="utf-8")  # macOS does not set the UTF-8 flag
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(file)
    _check_file_count(name, len(archive.infolist()), max_entries)
    return archive


def open_zip_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, name: str) -> IO[bytes]:
    """Open a stored or deflated entry. `zipfile` cannot bound the output of other compression methods."""
    if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UserError(f"{name} is encrypted or uses an unsupported compression method.", "Extract it first.")
    return archive.open(entry)


def read_file(path: Path) -> bytes:
    """Read a file of at most `MAX_FILE_BYTES`."""
    return DirectoryTree(path.parent.expanduser()).read_file(path.name)


def check_compression_ratio(name: str, uncompressed_bytes: int, compressed_bytes: int) -> None:
    """Reject a decompression bomb. Real images and scores compress by a small factor."""
    if uncompressed_bytes > max(_MIN_RATIO_CHECK_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        cause = f"{name} unpacks to {uncompressed_bytes / 2**20:,.0f} MB, over {MAX_COMPRESSION_RATIO} times its size."
        raise UserError(cause, "If that is correct, store it without compression.")


def normalize_path_text(path: str) -> str:
    """Return `path` as valid NFC Unicode, which is the same on every platform."""
    if path.isascii():
        return path
    return unicodedata.normalize("NFC", os.fsencode(path).decode(errors="backslashreplace"))


@contextmanager
def convert_read_errors(path: Path | str) -> Iterator[None]:
    """Report a failure to read the file or zip entry at `path` as a `UserError`."""
    try:
        yield
    except FileNotFoundError:
        raise UserError(f"{path} does not exist.", "Check the path.") from None
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError from None
        raise UserError(f"{path} cannot be read: {error.strerror or error}.", "Check the path.") from None
    except zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError:
        raise UserError(f"{path} is damaged.", "Copy or download it again.") from None


def _check_file_count(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise UserError(f"{name} contains more than {limit:,} files, which is the limit.", "Remove unneeded files.")


def _is_system_file(name: str) -> bool:
    return name.startswith(".") or name.casefold() in ("__macosx", "thumbs.db", "desktop.ini")
