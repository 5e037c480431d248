"""Arrays whose shapes are known before they are loaded, so that size limits can be checked first."""

import errno
import math
import mmap
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from core.arrays import Array
from core.datasets.files import check_compression_ratio
from core.errors import UserError

MAX_LOADED_BYTES = 4 * 2**30
MAX_ARRAY_COUNT = 1000
_OUT_OF_MEMORY = re.compile(r"allocat\w* (memory|failed)|out of memory|not enough memory|Error -4 ", re.IGNORECASE)
_MAPPING_ADVICE = "Save it with np.save or np.savez, whose files are memory-mapped."


@dataclass(frozen=True, eq=False)
class LazyArray:
    """key: the array's name as spelled in its file.

    headings: for a table's numeric columns, their headings, or "" each if the table has no header.
    untrimmed: the same table including a first row or column 0, 1, 2, ..., if that could also be data.
    path: the file that contains it.
    """

    key: str
    shape: tuple[int, ...]
    load: Callable[[], Array]
    headings: Sequence[str] = ()
    untrimmed: LazyArray | None = None
    path: Path | None = None

    @classmethod
    def from_array(cls, key: str, array: Array, headings: Sequence[str] = ()) -> Self:
        return cls(key, array.shape, lambda: array, headings)

    @property
    def is_vector(self) -> bool:
        """Whether at most one axis is longer than 1."""
        return math.prod(self.shape) <= self.length

    @property
    def length(self) -> int:
        return max(self.shape, default=1)

    def __str__(self) -> str:
        return f"{self.key} ({format_shape(self.shape)})"


def format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{length:,}" for length in shape) or "one value"


def check_loaded_size(name: str, byte_count: int, compressed_bytes: int | None = None) -> None:
    """Check the memory limit and, if `compressed_bytes` is set, the compression ratio."""
    if byte_count > MAX_LOADED_BYTES:
        cause = f"{name} needs {byte_count / 2**30:,.1f} GB of memory, and the limit is {MAX_LOADED_BYTES >> 30} GB."
        raise UserError(cause, _MAPPING_ADVICE)
    if compressed_bytes is not None:
        check_compression_ratio(name, byte_count, compressed_bytes)


def check_array_count(name: str, count: int) -> None:
    if count > MAX_ARRAY_COUNT:
        raise UserError(f"{name} exceeds the limit of {MAX_ARRAY_COUNT:,} arrays.", "Stack all features in one array.")


@contextmanager
def convert_parser_errors(name: str, file_type: str) -> Iterator[None]:
    """Wrap a library's parser, which may raise any exception on a corrupt file."""
    try:
        yield
    except UserError, ImportError:
        raise
    except Exception as error:
        is_memory_error = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
        if is_memory_error or _OUT_OF_MEMORY.search(str(error)):
            raise UserError(f"There is not enough memory to read {name}.", _MAPPING_ADVICE) from None
        raise UserError(f"{name} is damaged or is not {file_type}.", "Save or copy it again.") from None


def release_pages(array: Array) -> None:
    """Evict the pages of a read-only memory map, so that scanning a large file does not fill memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    if isinstance(array, np.memmap) and array.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]
