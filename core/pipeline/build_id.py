"""Identifies the code and versions, which must be equal on every machine of a cluster."""

import hashlib
import sys
from importlib.metadata import version
from pathlib import Path

import core

_SOURCE_PATHS = sorted(Path(core.__file__).parent.rglob("*.py"), key=Path.as_posix)
_SOURCE_HASH = hashlib.sha256("".join(path.read_text("utf-8") for path in _SOURCE_PATHS).encode()).hexdigest()[:8]

BUILD_ID = "ReID Lens {} (code {}) with Python {}.{} and Dask {}".format(
    core.__version__, _SOURCE_HASH, *sys.version_info[:2], version("distributed")
)
