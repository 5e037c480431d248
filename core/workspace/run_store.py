"""Storing new runs and trial checkpoints, and finding those that need not be computed again."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset
from core.errors import UserError
from core.metrics.retrieval import RetrievalMetrics
from core.workspace import dataset_file, robustness_table
from core.workspace.catalog import Catalog
from core.workspace.database import DamagedFileError, Tables, write_tables
from core.workspace.files import delete_file
from core.workspace.formats.schema import encode_run_row
from core.workspace.formats.writer import build_result_tables
from core.workspace.metadata import RunMetadata, TrialResult, get_timestamp
from core.workspace.naming import assign_name, overwrite_run, persist_names
from core.workspace.run import Run, read_model_arrays, read_results
from core.workspace.workspace import Workspace

_MAX_ALWAYS_VERIFIED_BYTES = 32 * 2**20


@dataclass
class RunStore:
    """The writer of one command's runs on one dataset.

    origin: the hash of the path that the dataset was read from, or "" for a stored dataset.
    """

    workspace: Workspace
    dataset: Dataset
    origin: str = ""
    has_explicit_name: bool = False
    replace: bool = False
    _verified_statuses: set[tuple[int, ...]] = field(default_factory=set)

    def find_finished_run(self, metadata: RunMetadata) -> RunMetadata | None:
        """Return the identical stored run, if it and its dataset are intact. Raises UserError if the name is taken."""
        catalog = self.workspace.load_catalog()
        metadata, existing_run = self._resolve_name(catalog, metadata)
        finished = _get_identical_metadata(existing_run, metadata)
        if not finished or self._find_superseded_runs(catalog, metadata.name) or not self._verify_dataset():
            return None
        with suppress(UserError):  # a read-only workspace still has its finished run
            self._record_origin(catalog)
            if catalog.has_orphans():
                self.workspace.delete_orphans()
        return finished

    def find_finished_trials(self, work_keys: Collection[str]) -> dict[str, TrialResult]:
        """Return the results that a checkpoint or another run holds, by work key."""
        paths = {key: path for key in work_keys if (path := self._get_checkpoint_path(key)).exists()}
        for run in self.workspace.load_catalog().get_dataset_runs(self.dataset.key):
            paths |= {keys.work_key: run.path for keys in run.metadata.trial_keys if keys.work_key in work_keys}
        results: dict[str, TrialResult] = {}
        for path in set(paths.values()):
            with suppress(UserError):
                arrays = read_model_arrays(path)
                for result in read_results(path):
                    results[result.work_key] = replace(result, model_arrays=arrays.get(result.trial.number, {}))
        return {key: result for key, result in results.items() if key in work_keys}

    def store_checkpoint(self, result: TrialResult) -> None:
        with self.workspace.lock.acquire():
            write_tables(self._get_checkpoint_path(result.work_key), build_result_tables([result]))

    def store_dataset(self, metadata: RunMetadata) -> None:
        """Until the run of `metadata` is stored too, only the caller's lease retains the file."""
        with self.workspace.lock.acquire():
            self._resolve_name(self.workspace.load_catalog(), metadata)  # refuse before any write
            if not self._verify_dataset():
                dataset_file.write_dataset(self.workspace.get_dataset_path(self.dataset.key), self.dataset)
                self._record_verification()

    def store_run(
        self,
        metadata: RunMetadata,
        metrics: RetrievalMetrics,
        tables: Tables,
        cached_arrays: Mapping[str, Array],
    ) -> RunMetadata:
        """Store the dataset, `cached_arrays` and then the run, so that a reader never sees the run alone."""
        workspace, key = self.workspace, self.dataset.key
        with workspace.lock.acquire():
            self.store_dataset(metadata)
            persist_names(workspace.directory.absolute(), key)
            catalog = workspace.load_catalog()
            metadata, existing_run = self._resolve_name(catalog, metadata)
            for name, values in cached_arrays.items():
                workspace.get_cache(key).put(name, values)
            self._record_origin(catalog)
            if not (finished := _get_identical_metadata(existing_run, metadata)):
                row = {column: [value] for column, value in encode_run_row(metadata, metrics).items()}
                if existing_run is not None and existing_run.metadata.key == metadata.key:  # only its labels change
                    with suppress(DamagedFileError):
                        if columns := robustness_table.read_robustness_table(existing_run.path):
                            tables = {**tables, robustness_table.TABLE_NAME: columns}
                with overwrite_run(catalog.directory, existing_run, metadata) as path:
                    write_tables(path, {"run": row, **tables})
            for run in self._find_superseded_runs(catalog, metadata.name):
                delete_file(persist_names(catalog.directory, run.dataset.key)[run.name].path)
            for keys in metadata.trial_keys:
                delete_file(self._get_checkpoint_path(keys.work_key))
            workspace.load_catalog().index.write_file()
        return finished or metadata

    def _get_checkpoint_path(self, work_key: str) -> Path:
        return self.workspace.directory / "parts" / f"{self.dataset.key}-{work_key}.duckdb"

    def _resolve_name(self, catalog: Catalog, metadata: RunMetadata) -> tuple[RunMetadata, Run | None]:
        """Return `metadata` with its final name and tags, and the run that has that name now."""
        runs = catalog.get_dataset_runs(self.dataset.key)
        name, existing_run = assign_name(metadata, runs, self.has_explicit_name, self.replace)
        metadata = replace(metadata, name=name, source_read_at=metadata.created)
        if existing_run is not None and (existing := existing_run.metadata).key == metadata.key:
            metadata = replace(metadata, tags=existing.tags | metadata.tags, created=existing.created)
        for path in (f"runs/{metadata.file_name}", f"datasets/{self.dataset.key}.duckdb"):
            if not isinstance(error := catalog.errors.get(path), DamagedFileError | None):
                raise error  # a locked or newer file may be intact, so it is never overwritten
        return metadata, existing_run

    def _find_superseded_runs(self, catalog: Catalog, name: str) -> list[Run]:
        """The runs of this name on older versions of the dataset, which `replace` deletes."""
        older_keys = catalog.get_older_versions(self.dataset.key, self.origin) if self.replace else set()
        return [run for run in catalog.runs if run.dataset.key in older_keys and run.name == name]

    def _record_origin(self, catalog: Catalog) -> None:
        """Mark the dataset as the newest version read from `origin`. It inherits the previous version's new name."""
        history = catalog.origins.get(self.origin, {})
        previous_key = max(history, key=history.__getitem__, default=None)
        if self.origin and previous_key != self.dataset.key:
            with self.workspace.lock.acquire():
                old_path, new_path = (catalog.directory / f"names/{k}.duckdb" for k in (previous_key, self.dataset.key))
                if previous_key in catalog.datasets and old_path.exists() and not new_path.exists():
                    write_tables(new_path, {"dataset": {"name": [catalog.datasets[previous_key].name]}})
                path = catalog.directory / "origins" / f"{self.dataset.key}-{self.origin}.duckdb"
                write_tables(path, {"origin": {"read_at": [get_timestamp()]}})

    def _verify_dataset(self) -> bool:
        """Whether the dataset file is intact. A large one is read in full only if its size or timestamps changed."""
        with suppress(FileNotFoundError, DamagedFileError):
            status = self._get_dataset_status()
            if status[0] > _MAX_ALWAYS_VERIFIED_BYTES:
                cached_status = self.workspace.get_cache(self.dataset.key).get(dataset_file.VERIFIED_STATUS)
                is_verified = cached_status is not None and np.array_equal(cached_status, status)
            else:
                is_verified = status in self._verified_statuses
            if not is_verified:
                dataset_file.verify_dataset(self.workspace.get_dataset_path(self.dataset.key))
                self._record_verification()
            return True
        return False

    def _record_verification(self) -> None:
        self._verified_statuses.add(status := self._get_dataset_status())
        if status[0] > _MAX_ALWAYS_VERIFIED_BYTES:
            with suppress(UserError):
                self.workspace.get_cache(self.dataset.key).put(dataset_file.VERIFIED_STATUS, np.array(status))

    def _get_dataset_status(self) -> tuple[int, ...]:
        status = self.workspace.get_dataset_path(self.dataset.key).stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _get_identical_metadata(run: Run | None, metadata: RunMetadata) -> RunMetadata | None:
    """Return the run's metadata if it has the content, name and tags of `metadata`, and its file is intact."""
    if run is not None and run.metadata.file_name == metadata.file_name:
        with suppress(DamagedFileError):
            read_results(run.path)
            read_model_arrays(run.path)
            return run.metadata
    return None
