"""Immutable DuckDB files: written under a temporary name, renamed, and then only read."""

import os
import shutil
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from core.errors import UserError
from core.workspace.files import replace_atomically

FORMAT_VERSION = 2

Connection = duckdb.DuckDBPyConnection
Tables = Mapping[str, Mapping[str, Any]]
"""Column values by table name and column name."""

_HEADER_BYTES = 3 * 4096
_MAX_POOLED_DIRECTORIES = 16
_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": ""}
# Every table occupies whole blocks, so small blocks keep a small run small. A temporary file needs no write-ahead log.
_NEW_FILE_OPTIONS = "STORAGE_VERSION 'v1.2.0', BLOCK_SIZE 16384"
_NO_WAL_OPTION = "RECOVERY_MODE no_wal_writes"

# Starting DuckDB takes ten times as long as attaching a file, so read connections are pooled per directory.
_connection_pool: dict[Path, list[Connection]] = defaultdict(list)


class DamagedFileError(UserError):
    """A workspace file is missing, truncated or corrupt. A repeated command may overwrite it."""

    @classmethod
    def from_path(cls, path: Path) -> DamagedFileError:
        state = "damaged" if path.exists() else "missing"
        return cls(f"{path} is {state}.", "Copy it again, or repeat the command that created it.")


@contextmanager
def create_database(path: Path, template: Path | None = None) -> Iterator[Connection]:
    """Yield a connection to a new file, which starts empty or as a copy of `template`."""
    with replace_atomically(path) as temporary_path, _get_writable_path(temporary_path) as writable_path:
        if template:
            shutil.copyfile(template, writable_path)
        try:
            with duckdb.connect(config=_CONFIG) as database:
                _attach_file(database, writable_path, _NO_WAL_OPTION + ("" if template else f", {_NEW_FILE_OPTIONS}"))
                if not template:
                    add_tables(database, {"format": {"version": [FORMAT_VERSION]}})
                yield database
                database.execute("CHECKPOINT")  # closing also checkpoints, but ignores a full disk
        except (duckdb.OperationalError, duckdb.FatalException) as error:
            raise OSError(str(error).splitlines()[0]) from error
        with Path(shutil.move(writable_path, temporary_path)).open("rb+") as file:
            os.fsync(file.fileno())


@contextmanager
def _get_writable_path(path: Path) -> Iterator[Path]:
    """DuckDB parses `?` as a URL query when it writes, so such a file is created in the temporary directory."""
    if "?" not in str(path.resolve()):
        yield path
        return
    prefix = f"reidlens-{zlib.crc32(os.fsencode(path.resolve().parents[1]))}-"
    for orphan in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        shutil.rmtree(orphan, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix) as directory:
        yield Path(directory, path.name)


def add_tables(database: Connection, tables: Tables) -> None:
    """NaN is stored as NULL."""
    import pyarrow

    for name, columns in tables.items():
        arrays = {column: pyarrow.array(values, from_pandas=True) for column, values in columns.items()}
        database.from_arrow(pyarrow.table(arrays)).create(name)


def write_tables(path: Path, tables: Tables) -> None:
    with create_database(path) as database:
        add_tables(database, tables)


@contextmanager
def open_database(path: Path) -> Iterator[Connection]:
    """Yield a short-lived read-only connection, after checking the file's size and format version."""
    with _translate_errors(path), _get_pooled_connection(path.resolve().parent) as database:
        _attach_file(database, path.resolve(), "READ_ONLY")
        if (version := read_format_version(database)) > FORMAT_VERSION:
            raise UserError(
                f"{path} has workspace format {version}, and this release reads up to format {FORMAT_VERSION}.",
                "Upgrade ReID Lens to open it.",
            )
        sizes = database.execute("SELECT max(block_size * used_blocks) FROM pragma_database_size()")
        if path.stat().st_size < _HEADER_BYTES + sizes.fetchall()[0][0]:
            raise DamagedFileError.from_path(path)
        yield database
        database.execute("USE memory; DETACH file")


def read_columns(path: Path, table: str, columns: Iterable[str]) -> dict[str, Any]:
    """For a file that the catalog has checked. This takes half the time of `open_database` and a query."""
    with _translate_errors(path), _get_pooled_connection(path.resolve().parent) as database:
        database.execute(f"ATTACH {_quote_path(path.resolve())} AS file (TYPE duckdb, READ_ONLY)")
        values = database.execute(f"SELECT {', '.join(columns)} FROM file.{table}").fetchnumpy()
        database.execute("DETACH file")
        return values


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError) as error:
        if path.exists() and not os.access(path, os.R_OK):
            raise UserError(f"{path} cannot be read.", "Ask its owner for permission.") from None
        # DuckDB has no exception type for a lock conflict.
        if any(text in str(error) for text in ("set lock", "already attached", "used by another process")):
            raise UserError(
                f"{path} is open for writing in another program, such as a notebook.",
                "Close it there, and open it with read_only=True next time.",
            ) from None
        if isinstance(error, duckdb.OutOfMemoryException):
            raise UserError(f"There is not enough free memory to read {path}.", "Close other programs.") from None
        raise DamagedFileError.from_path(path) from error


@contextmanager
def _get_pooled_connection(directory: Path) -> Iterator[Connection]:
    idle_connections = _connection_pool[directory]
    try:
        database = idle_connections.pop()
    except IndexError:
        # A workspace may be untrusted, so its views get no access to other files or to the network.
        database = duckdb.connect(config=_CONFIG | {"threads": 1})
        wal_directory = Path(str(directory).replace("?", ".wal?", 1))
        directories = f"[{_quote_path(directory)}, {_quote_path(wal_directory)}]"
        database.execute(f"SET allowed_directories = {directories}; SET enable_external_access = false")
    try:
        yield database
    except BaseException:
        database.close()
        raise
    idle_connections.append(database)
    for oldest_directory in list(_connection_pool)[:-_MAX_POOLED_DIRECTORIES]:
        _connection_pool.pop(oldest_directory, None)


def clear_connection_pool() -> None:
    _connection_pool.clear()


def _attach_file(database: Connection, path: Path, options: str) -> None:
    # DuckDB would parse the start of a relative path such as `exp:1` as an extension's name.
    database.execute(f"ATTACH {_quote_path(path.absolute())} AS file (TYPE duckdb, {options}); USE file")


def _quote_path(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def read_format_version(database: Connection) -> int:
    return database.execute("SELECT version FROM format").fetchall()[0][0]


def has_table(database: Connection, table: str) -> bool:
    """Views count too. SHOW TABLES would take ten times as long."""
    with suppress(duckdb.CatalogException):
        return database.table(table) is not None
    return False


def read_first_row(database: Connection, table: str) -> dict[str, Any]:
    result = database.execute(f"SELECT * FROM {table}")
    return dict(zip([column[0] for column in result.description], result.fetchall()[0], strict=True))
