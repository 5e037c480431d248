"""Numba's on-disk kernel cache: its directory and its invalidation."""

import os
import re
import stat
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

_IMPORT_PATTERN = rb"(?m)^(?:from|import) (core\b[\w.]*)(?: import (\([^)]*\)|.*))?"


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(nogil=True, cache=True, **options)`, recompiled when any module that the kernel can inline changes.

    Numba itself checks only the file that defines the kernel.
    """
    from numba import config, njit

    def decorate_kernel(function: Callable[..., Any]) -> Any:
        kernel: Any = njit(nogil=True, cache=True, no_cfunc_wrapper=True, **options)(function)
        if not config.DISABLE_JIT:  # type: ignore[attr-defined]
            kernel._cache._cache_file._source_stamp = _hash_sources(function.__module__)
        return kernel

    return decorate_kernel


@cache
def _hash_sources(module: str) -> bytes:
    """Hash `module` and the `core` modules that it transitively imports at top level."""
    import hashlib

    digest, modules = hashlib.sha256(), [module]
    for name in modules:
        source, imports = _read_module(name)
        digest.update(source)
        modules += [imported for imported in imports if imported not in modules]
    return digest.digest()


@cache
def _read_module(module: str) -> tuple[bytes, list[str]]:
    """Return the source and the imported dotted names. Both are empty if `module` is not a module."""
    path = Path(__file__).parent.parent.joinpath(*module.split("."))
    for file in path.with_suffix(".py"), path / "__init__.py":
        if file.is_file():
            source, imports = file.read_bytes(), []
            for parent, names in re.findall(_IMPORT_PATTERN, source):
                imports += [parent, *(parent + b"." + name for name in re.findall(rb"\w+", names))]
            return source, [name.decode() for name in imports]
    return b"", []


def ensure_kernel_cache() -> None:
    """Numba fails on import with a read-only install and no writable home. Use a private temporary directory then."""
    home_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path's raises)
    default_directories = [os.environ.get("NUMBA_CACHE_DIR"), Path(__file__).parent / "ranking" / "__pycache__"]
    if any(path and _is_writable(Path(path)) for path in default_directories):
        return
    if sys.platform != "linux" or (Path(home_cache).is_absolute() and _is_writable(Path(home_cache, "numba"))):
        return
    directory = os.environ["NUMBA_CACHE_DIR"] = _create_private_directory()
    if "numba" in sys.modules:
        sys.modules["numba"].config.CACHE_DIR = directory


def _is_writable(directory: Path) -> bool:
    """Return whether `directory` is writable or can be created."""
    existing_ancestor = next(path for path in (directory, *directory.absolute().parents) if os.access(path, os.F_OK))
    return existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK | os.X_OK)


def _create_private_directory() -> str:
    """Cached kernels are executable code, so never use a directory that another user owns or can write to."""
    import tempfile

    directory = Path(tempfile.gettempdir(), f"reidlens-kernels-{os.getuid()}")
    try:
        directory.mkdir(0o700, exist_ok=True)
        status = directory.lstat()
        if status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700:
            return str(directory)
    except OSError:
        pass
    return tempfile.mkdtemp(prefix="reidlens-kernels-")
