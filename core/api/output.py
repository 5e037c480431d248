"""Writing the user's output files."""

import os
import shutil
from pathlib import Path

from core.errors import UserError


def write_output(path: Path, content: bytes) -> None:
    """Replace the file atomically, and keep its permissions."""
    try:
        target = path.resolve()
        if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
            raise UserError(f"{path} is read-only.", "Choose another name, or make it writable.")
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            temporary_path.write_bytes(content)
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.", "Choose another path.") from error
