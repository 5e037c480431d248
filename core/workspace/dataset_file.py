"""Dataset files. Images are stored in batches, because DuckDB may hold a whole table in memory."""

import bisect
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial
from itertools import groupby
from pathlib import Path
from types import ModuleType

import numpy as np

from core.datasets.dataset import Dataset
from core.datasets.encoded_images import ContentDigest, EncodedImages, compute_checksum
from core.errors import UserError
from core.workspace.database import Connection, DamagedFileError, add_tables, create_database, has_table
from core.workspace.formats import open_with_adapter
from core.workspace.metadata import DatasetMetadata

VERIFIED_STATUS = "verified"
"""The name of the cached array with the file's size and timestamps when it was last verified."""

_BATCH_BYTES = 16 * 2**20
_MAX_CACHED_BATCHES = 12


def write_dataset(path: Path, dataset: Dataset) -> None:
    images = {"image": np.arange(len(dataset), dtype=np.int32), "name": list(dataset.names)}
    images |= {"person": list(dataset.person_ids), "camera": list(dataset.cameras)}
    if dataset.encoded_images is not None:
        images["checksum"] = dataset.duplicate_codes
    with create_database(path) as database:
        add_tables(database, {"dataset": {"name": [dataset.name], "synthetic": [dataset.is_synthetic]}})
        add_tables(database, {"images": images})
        if dataset.encoded_images is None:
            return
        database.execute("CREATE SCHEMA batches; SET force_compression = 'uncompressed'")
        starts = []
        for start, batch in _iter_batches(dataset):
            indices = np.arange(start, start + len(batch), dtype=np.int32)
            add_tables(database, {f"batches.from_{start}": {"image": indices, "bytes": batch}})
            database.execute("CHECKPOINT")
            starts.append(start)
        add_tables(database, {"batch_starts": {"image": starts}})
        database.execute(f"CREATE VIEW pictures AS {_build_union_sql(starts)}")


def _iter_batches(dataset: Dataset) -> Iterator[tuple[int, list[bytes]]]:
    batch, byte_count = [], 0
    can_change = not getattr(dataset.encoded_images, "is_snapshot", False)
    for index, content in enumerate(dataset.encoded_images or ()):
        if can_change and compute_checksum(content) != dataset.duplicate_codes[index]:
            raise UserError(f"{dataset.names[index]} changed while the command ran.", "Repeat the command.")
        batch.append(content)
        byte_count += len(content)
        if byte_count >= _BATCH_BYTES or index == len(dataset) - 1:
            yield index + 1 - len(batch), batch
            batch, byte_count = [], 0


def _build_union_sql(starts: list[int]) -> str:
    """Build a balanced tree, because DuckDB limits the depth of an expression."""
    if not (middle := len(starts) // 2):
        return f"FROM batches.from_{starts[0]}"
    return f"({_build_union_sql(starts[:middle])}) UNION ALL ({_build_union_sql(starts[middle:])})"


@contextmanager
def _open_dataset(path: Path) -> Iterator[tuple[Connection, ModuleType]]:
    """On damage, discard the file's verification, so that the next command repairs it."""
    try:
        with open_with_adapter(path) as opened:
            yield opened
    except DamagedFileError:
        with suppress(OSError):
            (path.parents[1] / "cache" / f"{path.stem}-{VERIFIED_STATUS}.npy").unlink()
        raise


def verify_dataset(path: Path) -> None:
    """Read every table, which makes DuckDB check each block's checksum. Raises DamagedFileError."""
    images = read_dataset(path, read_metadata(path)).encoded_images
    if isinstance(images, _StoredImages):
        images.verify_batches()


def read_metadata(path: Path) -> DatasetMetadata:
    with _open_dataset(path) as (database, _):
        ((name, is_synthetic),) = database.execute("SELECT name, synthetic FROM dataset").fetchall()
        return DatasetMetadata(path.stem, name, is_synthetic, has_table(database, "pictures"))


def read_dataset(path: Path, metadata: DatasetMetadata) -> Dataset:
    """The images are read on demand."""
    with _open_dataset(path) as (database, _):
        table = database.execute("FROM images").fetchnumpy()
    names, person_ids, cameras = (table[column].tolist() for column in ("name", "person", "camera"))
    images = _StoredImages(path, len(names)) if metadata.has_images else None
    digest = ContentDigest(metadata.key, table.get("checksum"))
    return Dataset(metadata.name, names, person_ids, cameras, images, metadata.is_synthetic, stored_digest=digest)


class _StoredImages(EncodedImages):
    def __init__(self, path: Path, image_count: int) -> None:
        self._path, self._image_count = path, image_count
        self._get_batch = lru_cache(_MAX_CACHED_BATCHES)(partial(_read_batch, path))
        self._lock = threading.Lock()  # concurrent threads usually need the same batch

    def __len__(self) -> int:
        return self._image_count

    def read_image(self, index: int) -> bytes:
        with self._lock:
            start, relation = self._find_batch(index)
            return self._get_batch(relation)[index - start]

    def read_images(self, indices: Iterable[int]) -> dict[int, bytes]:
        """Read single rows instead of whole batches, unless all batches fit in the cache."""
        if len(self._batches) <= _MAX_CACHED_BATCHES:
            return super().read_images(indices)
        images: dict[int, bytes] = {}
        with _open_dataset(self._path) as (database, _):
            for (_start, relation), batch_indices in groupby(indices, self._find_batch):
                values = ", ".join(str(int(index)) for index in batch_indices)
                query = f"SELECT image, bytes FROM (FROM {relation}) WHERE image IN ({values})"
                images.update(database.execute(query).fetchall())
        return images

    def verify_batches(self) -> None:
        for _, relation in self._batches:
            _read_batch(self._path, relation, "*")

    @cached_property
    def _batches(self) -> list[tuple[int, str]]:
        with _open_dataset(self._path) as (database, adapter):
            return adapter.list_image_batches(database, self._path, self._image_count)

    def _find_batch(self, index: int) -> tuple[int, str]:
        return self._batches[bisect.bisect(self._batches, index, key=lambda batch: batch[0]) - 1]


def _read_batch(path: Path, relation: str, columns: str = "bytes") -> list[bytes]:
    with _open_dataset(path) as (database, _):
        return [row[-1] for row in database.execute(f"SELECT {columns} FROM {relation}").fetchall()]
