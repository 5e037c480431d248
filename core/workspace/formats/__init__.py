"""The stored formats: one read adapter for each, with the same functions, and a writer for the current one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from core.workspace.database import Connection, open_database, read_format_version
from core.workspace.formats import format1, format2


@contextmanager
def open_with_adapter(path: Path) -> Iterator[tuple[Connection, ModuleType]]:
    with open_database(path) as database:
        yield database, format1 if read_format_version(database) == 1 else format2
