"""A directory of datasets and runs: opening, renaming and removing them. `run_store` adds new ones."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from core.datasets.source import Source
from core.errors import UserError
from core.progress import SILENT, Progress
from core.workspace import dataset_file
from core.workspace.cache import DiskCache
from core.workspace.catalog import Catalog
from core.workspace.database import write_tables
from core.workspace.files import delete_file, move_file, parse_dataset_key
from core.workspace.formats import open_with_adapter
from core.workspace.index import FileState, list_file_states
from core.workspace.locking import TOMBSTONE_SUFFIX, WorkspaceLock
from core.workspace.metadata import RunMetadata, RunReference, check_name, compute_key
from core.workspace.naming import assign_name, overwrite_run, persist_names, write_renamed_run
from core.workspace.run import Run


class Workspace:
    """The directory is created by the first write."""

    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        directory = directory or os.environ.get("REIDLENS_WORKSPACE") or "data/workspace"
        self.directory = Path(os.path.expanduser(directory))  # noqa: PTH111 (Path's raises on "~unknown")
        if self.directory.is_file():
            raise UserError(f"The workspace {self.directory} is a file.", "Give a directory.")
        self.lock = WorkspaceLock(self.directory)

    def load_catalog(self) -> Catalog:
        return Catalog(self.directory.absolute())

    def get_file_states(self) -> tuple[FileState, ...]:
        """Much cheaper than a catalog, for detecting changes."""
        return list_file_states(self.directory)

    def get_run(self, reference: RunReference) -> Run:
        return self.load_catalog().get_run(reference)

    def list_runs(
        self, references: Sequence[RunReference] | None = None, progress: Progress = SILENT, required: bool = False
    ) -> list[Run]:
        """Return the referenced runs or all, oldest first. Unreadable files are logged as warnings."""
        catalog = self.load_catalog()
        for message in catalog.error_messages:
            progress.log_warning(message)
        if required and not (references or catalog.runs):
            raise UserError(f"{self.directory} has no runs.", "Create one with `reidlens run` or `reidlens import`.")
        selected = {run for reference in references or () for run in catalog.find_runs(reference)}
        return [run for run in catalog.runs if not references or run in selected]

    def load_source(self, name: str) -> Source:
        """Return a stored dataset with the columns and protocols that were last read under `name`."""
        catalog = self.load_catalog()
        metadata = catalog.get_dataset(name, prefer_newest=True)
        if not metadata.has_images:
            raise UserError(f"{metadata.name} has no images.", "Give a dataset's directory, zip or manifest.")
        dataset = dataset_file.read_dataset(self.get_dataset_path(metadata.key), metadata)
        runs = catalog.get_dataset_runs(metadata.key)
        runs.sort(key=lambda run: (run.metadata.dataset_name == name, run.metadata.source_read_at))
        for run in reversed(runs):
            named_dataset = dataclasses.replace(dataset, name=name) if run.metadata.dataset_name == name else dataset
            with open_with_adapter(run.path) as (database, adapter):
                if source := adapter.read_source(database, run.path, named_dataset):
                    return source
        raise UserError(
            f"{metadata.name} was stored by an earlier release, without its protocol.",
            "Give its directory, zip or manifest once more; the images are not stored twice.",
        )

    def get_dataset_path(self, dataset_key: str) -> Path:
        return self.directory / "datasets" / f"{dataset_key}.duckdb"

    def get_cache(self, dataset_key: str) -> DiskCache:
        return DiskCache(self.lock, dataset_key)

    def find_cache_owner(self, array_name: str) -> str | None:
        """Return the key of the dataset that has a cached array of this name."""
        return next(map(parse_dataset_key, self.directory.glob(f"cache/*-{array_name}.npy")), None)

    def rename_run(self, reference: RunReference, name: str, replace: bool = False) -> RunMetadata:
        self.get_run(reference)  # raises before the lock creates the directory
        with self._lock_and_clean_up() as catalog:
            run = catalog.get_run(reference)
            other_runs = persist_names(catalog.directory, run.dataset.key)
            run = other_runs.pop(run.name)
            metadata = dataclasses.replace(run.metadata, name=name)
            # The empty key prevents a match with an identical run.
            _, replaced_run = assign_name(dataclasses.replace(metadata, key=""), [*other_runs.values()], True, replace)
            with overwrite_run(catalog.directory, replaced_run or run, metadata) as path:
                write_renamed_run(path, run.path, name)
            if replaced_run:
                delete_file(run.path)
        return metadata

    def rename_dataset(self, dataset: str, name: str) -> None:
        """The name is stored in a small file of its own, since the dataset file is large."""
        check_name(name, "dataset")
        key = self.load_catalog().get_dataset(dataset).key
        with self._lock_and_clean_up() as catalog:
            if any(match.name == name and match.key != key for match in catalog.find_datasets(name)):
                raise UserError(f"Another dataset is already named '{name}'.", "Choose another name.")
            write_tables(self.directory / "names" / f"{key}.duckdb", {"dataset": {"name": [name]}})

    def remove_run(self, reference: RunReference) -> bool:
        """Delete a run, or a damaged run file by its name. Return whether its dataset was deleted too."""
        with self._delete_orphans_on_error():
            self._find_run_file(self.load_catalog(), reference)  # raises before the lock creates the directory
        with self._lock_and_clean_up() as catalog:
            path, name = self._find_run_file(catalog, reference)
            key = parse_dataset_key(path)
            if all(run_path.name == path.name for run_path in self.directory.glob(f"runs/{key}-*.duckdb")):
                self._check_not_leased(key, f"'{name or reference}', the last run of its dataset,")
            if name:  # the tombstone is deleted last, so that a repeated command still finds the name
                path = persist_names(catalog.directory, key)[name].path
            if path.suffix != TOMBSTONE_SUFFIX:
                move_file(path, path.with_suffix(f".{compute_key(name)}{TOMBSTONE_SUFFIX}"))
        return not self.get_dataset_path(key).exists()

    def _find_run_file(self, catalog: Catalog, reference: RunReference) -> tuple[Path, str | None]:
        """Return a run's path and name. An unreadable file, or the tombstone of a killed removal, has no name."""
        text = reference if isinstance(reference, str) else reference.name
        if (relative_path := f"runs/{Path(text).stem}.duckdb") in catalog.errors:
            return self.directory / relative_path, None
        try:
            catalog.find_runs(reference)
        except UserError:
            name_keys = {compute_key(text.split("/", count)[-1]) for count in range(text.count("/") + 1)}
            for tombstone in self.directory.glob(f"runs/*.*{TOMBSTONE_SUFFIX}"):
                stem, _, name_key = tombstone.stem.rpartition(".")
                if name_key in name_keys or stem == Path(text).stem:
                    return tombstone, None
            raise
        run = catalog.get_run(reference)
        return run.path, run.name

    def remove_dataset(self, dataset: str) -> int:
        """Delete a dataset with its images and runs, and return the run count."""
        with self._delete_orphans_on_error():
            catalog = self.load_catalog()
            key = catalog.find_unreadable_key(dataset) or catalog.get_dataset(dataset, include_orphans=True).key
        with self._lock_and_clean_up() as catalog:
            self._check_not_leased(key, f"the dataset '{dataset}'")
            paths = list(catalog.directory.glob(f"runs/{key}-*.duckdb"))
            creation_order = {run.path: index for index, run in enumerate(catalog.runs)}
            # Newest first, so that a kill shifts no numbered name.
            for path in sorted(paths, key=lambda path: -creation_order.get(path, 0)):
                delete_file(path)
        return len(paths)

    def delete_orphans(self) -> None:
        """Delete the files that killed commands left."""
        if self.directory.exists():
            with self._lock_and_clean_up():
                pass

    def delete_unused_run_inputs(self) -> None:
        """Delete the cached arrays `run-KEY-*` of removed or replaced runs."""
        with self.lock.acquire():
            if (paths := list(self.directory.glob("cache/*-run-*.npy"))) and not (
                catalog := self.load_catalog()
            ).errors:
                run_keys = {run.metadata.key for run in catalog.runs}
                for path in paths:
                    if path.name.split("-")[2] not in run_keys:
                        delete_file(path)

    @contextmanager
    def _lock_and_clean_up(self) -> Iterator[Catalog]:
        with self.lock.acquire():
            yield self.load_catalog()
            self.lock.delete_orphans()
            self.delete_unused_run_inputs()
            self.load_catalog().index.write_file()

    @contextmanager
    def _delete_orphans_on_error(self) -> Iterator[None]:
        """An unknown name may be that of a killed removal, whose images must not remain."""
        try:
            yield
        except UserError:
            if self.load_catalog().has_orphans():
                self.delete_orphans()
            raise

    def _check_not_leased(self, key: str, description: str) -> None:
        if key in self.lock.get_leased_keys():
            raise UserError(
                f"Cannot remove {description} while a running job uses its images.",
                "Wait for the job or stop it, then repeat the command.",
            )
