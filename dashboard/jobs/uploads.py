"""Uploaded files. They stay in memory, and are on disk only while a preview or a job reads them."""

import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from core.datasets.files import open_files
from core.errors import UserError

_DIRECTORY_PREFIX = "reidlens-upload-"
_PARENT_NAME = "Uploaded pictures"  # becomes the dataset's name if the zip's name is generic


@dataclass(frozen=True)
class Upload:
    """Uploads of one `group` are saved in one directory, as a model and its weights must be.

    `manifest` is a table to insert into this zip.
    """

    name: str
    file_id: str
    content: bytes = field(compare=False, repr=False)
    group: str = "files"
    manifest: Upload | None = None

    def save_to(self, directory: Path) -> Path:
        """Keep the original file name, which messages and default run names use."""
        path = directory / self.group / _PARENT_NAME / re.split(r"[/\\:]", self.name)[-1]
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.content)
            if self.manifest:
                _insert_manifest(path, self.manifest.content)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot save the upload {self.name}: {getattr(error, 'strerror', error)}.") from error
        return path


def _insert_manifest(zip_path: Path, manifest: bytes) -> None:
    """Write into the zip's single top-level directory, or into its root if the manifest's paths name that directory."""
    paths = open_files(zip_path).paths
    if any(path.casefold().rpartition("/")[2] == "manifest.csv" for path in paths):
        raise UserError(f"{zip_path} already contains a manifest.csv.", "Remove one of the two manifests.")
    top_directories = {path.partition("/")[0] if "/" in path else "" for path in paths}
    directory = top_directories.pop() if len(top_directories) == 1 else ""
    pattern = re.escape(directory.encode(errors="replace")) + rb"[/\\]"
    is_in_root = not directory or re.search(pattern, manifest.replace(b"\0", b""), re.IGNORECASE)
    with zipfile.ZipFile(zip_path, "a") as archive:
        archive.writestr("manifest.csv" if is_in_root else f"{directory}/manifest.csv", manifest)


@contextmanager
def create_upload_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=f"{_DIRECTORY_PREFIX}{os.getpid()}-", ignore_cleanup_errors=True) as path:
        yield Path(path)


def strip_upload_directories(text: str) -> str:
    """Shorten the temporary path of each upload in `text` to the file's name."""
    roots = "|".join(re.escape(root) for root in (os.path.realpath(tempfile.gettempdir()), tempfile.gettempdir()))
    return re.sub(rf"(?:{roots}).{_DIRECTORY_PREFIX}\w+-\w+(?:.[\w-]+.{_PARENT_NAME}.)?", "", text)


def remove_orphaned_uploads() -> None:
    """Delete the directories of servers that were killed together with their job."""
    for directory in Path(tempfile.gettempdir()).glob(f"{_DIRECTORY_PREFIX}*"):
        pid = directory.name.removeprefix(_DIRECTORY_PREFIX).partition("-")[0]
        if pid.isdecimal() and not psutil.pid_exists(int(pid)):
            shutil.rmtree(directory, ignore_errors=True)
