"""A snapshot of a workspace's runs and datasets, with lookup by name."""

import itertools
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from core.errors import UserError
from core.metrics.retrieval import RetrievalMetrics
from core.workspace.database import DamagedFileError, clear_connection_pool
from core.workspace.files import parse_dataset_key
from core.workspace.formats.schema import decode_header
from core.workspace.index import FileState, Index, list_file_states
from core.workspace.metadata import DatasetMetadata, RunMetadata, RunReference
from core.workspace.run import Run, StoredDataset

_MIN_KEY_PREFIX_LENGTH = 6
_MAX_LISTED_NAMES = 20
_MEMOIZING_PACKAGES = (
    "core.analysis",
    "core.audit",
    "core.formatting",
    "core.workspace.formats",
    "dashboard.components",
)
"""Modules whose `lru_cache` functions hold runs, images or values computed from them."""

# An unchanged file keeps its object across catalogs, and with it all that was loaded and memoized.
_loaded_datasets: dict[Path, dict[DatasetMetadata, StoredDataset]] = {}
_loaded_runs: dict[Path, dict[tuple[FileState, str, StoredDataset], Run]] = {}

type _Entry = tuple[FileState, RunMetadata, RetrievalMetrics]


def iter_numbered_names(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))


class Catalog:
    """runs: oldest first. errors: for each unreadable file, by relative path.

    origins: for each hash of a source path, when each dataset was read from it, by dataset key.
    renumbered_paths: run files that are listed under a numbered name, because an older run has their stored name.
    """

    def __init__(self, directory: Path) -> None:
        self.directory, self.files, self.index = directory, list_file_states(directory), Index(directory)
        self.datasets: dict[str, DatasetMetadata] = {}
        self.errors: dict[str, UserError] = {}
        self.origins: dict[str, dict[str, str]] = {}
        self.renumbered_paths: set[Path] = set()
        entries: list[_Entry] = []
        for state in self.files:  # sorted, so datasets precede their names and runs
            try:
                self._add_file(state, entries)
            except UserError as error:
                self.errors[state.path] = error
        entries.sort(key=lambda entry: entry[1].created)
        self._used_keys = {metadata.dataset_key for _, metadata, _ in entries}
        self._label_versions()
        self.runs = self._load_runs(self._renumber_duplicate_names(entries))

    @property
    def error_messages(self) -> list[str]:
        return list(dict.fromkeys(map(str, self.errors.values())))

    def _add_file(self, state: FileState, entries: list[_Entry]) -> None:
        kind, key = state.path.partition("/")[0], parse_dataset_key(state.path)
        if kind == "runs":
            if key not in self.datasets:
                path = f"datasets/{key}.duckdb"
                raise self.errors.get(path, DamagedFileError.from_path(self.directory / path))
            entries.append((state, *_parse_header(self.index.get_record_json(state))))
            return
        record = json.loads(self.index.get_record_json(state))
        if kind == "datasets":
            self.datasets[key] = DatasetMetadata(key, record["name"], record["synthetic"], record["has_pictures"])
        elif kind == "origins":
            self.origins.setdefault(Path(state.path).stem.partition("-")[2], {})[key] = record
        elif key in self.datasets:
            self.datasets[key] = replace(self.datasets[key], name=record)

    def _renumber_duplicate_names(self, entries: list[_Entry]) -> Iterator[_Entry]:
        """Merged workspaces may use one name twice."""
        used_names, seen_names = {(metadata.dataset_key, metadata.name) for _, metadata, _ in entries}, set()
        for state, metadata, metrics in entries:
            key = metadata.dataset_key
            if (key, metadata.name) in seen_names:
                name = next(name for name in iter_numbered_names(metadata.name) if (key, name) not in used_names)
                metadata = replace(metadata, name=name)
                used_names.add((key, name))
                self.renumbered_paths.add(self.directory / state.path)
            seen_names.add((key, metadata.name))
            yield state, metadata, metrics

    def _label_versions(self) -> None:
        for history in self.origins.values():
            keys = sorted(self._used_keys.intersection(history), key=history.__getitem__)
            for key in keys:
                versions = [version for version in keys if self.datasets[version].name == self.datasets[key].name]
                if len(versions) > 1:
                    number = f" {versions.index(key) + 1}" if len(versions) > 2 else ""
                    label = "newest version" if key == versions[-1] else f"older version{number}"
                    self.datasets[key] = replace(self.datasets[key], version_label=label)

    def _load_runs(self, entries: Iterable[_Entry]) -> list[Run]:
        """Reuse the objects of the previous catalog, and release those of files that are gone."""
        old_datasets, old_runs = _loaded_datasets.get(self.directory, {}), _loaded_runs.get(self.directory, {})
        datasets = {
            key: old_datasets.get(self.datasets[key]) or StoredDataset(self.directory, self.datasets[key])
            for key in self._used_keys
        }
        runs = {}
        for state, metadata, metrics in entries:
            dataset = datasets[metadata.dataset_key]
            run = old_runs.get(key := (state, metadata.name, dataset))
            runs[key] = Run(self.directory / state.path, metadata, metrics, dataset) if run is None else run
        _loaded_datasets[self.directory] = {dataset.metadata: dataset for dataset in datasets.values()}
        _loaded_runs[self.directory] = runs
        if old_runs.keys() - runs.keys():
            _clear_memoized_results()
        if old_datasets.keys() - _loaded_datasets[self.directory].keys():
            clear_connection_pool()  # its buffers may hold images
        return list(runs.values())

    def get_older_versions(self, key: str, origin: str = "") -> set[str]:
        """Keys of the datasets that were read earlier from the same path. `origin` is the path being read now."""
        if origin:
            return set(self.origins.get(origin, ())) - {key}
        histories = (history for history in self.origins.values() if key in history)
        return {version for history in histories for version, read_at in history.items() if read_at < history[key]}

    def has_orphans(self) -> bool:
        """Whether a dataset file has no run file, as after a killed command."""
        run_keys = {parse_dataset_key(state.path) for state in self.files if state.path.startswith("runs/")}
        dataset_paths = (state.path for state in self.files if state.path.startswith("datasets/"))
        return not run_keys.issuperset(map(parse_dataset_key, dataset_paths))

    def get_dataset_runs(self, key: str) -> list[Run]:
        return [run for run in self.runs if run.dataset.key == key]

    def find_datasets(self, name: str, include_orphans: bool = False) -> list[DatasetMetadata]:
        """Match by name or title, else by the name that a run recorded or ignoring case, else by key prefix."""
        recorded_keys = {run.dataset.key for run in self.runs if run.metadata.dataset_name == name}
        datasets = [dataset for key, dataset in self.datasets.items() if include_orphans or key in self._used_keys]
        return (
            [d for d in datasets if name in (d.name, d.title, replace(d, version_label="").title)]
            or [d for d in datasets if d.key in recorded_keys or d.name.casefold() == name.casefold()]
            or [d for d in datasets if len(name) >= _MIN_KEY_PREFIX_LENGTH and d.key.startswith(name)]
        )

    def get_dataset(self, name: str, prefer_newest: bool = False, include_orphans: bool = False) -> DatasetMetadata:
        datasets = self.find_datasets(name) or self.find_datasets(name, include_orphans)
        if prefer_newest:
            older_keys = set().union(*(self.get_older_versions(dataset.key) for dataset in datasets))
            datasets = [dataset for dataset in datasets if dataset.key not in older_keys] or datasets
        if len(datasets) > 1:
            keys = ", ".join(map(self._describe_dataset, datasets[:10]))
            raise UserError(f"Several datasets in {self.directory} are named '{name}'.", f"Give one's key: {keys}.")
        if not datasets:
            names = _format_names(dataset.name for dataset in self.datasets.values())
            raise UserError(
                f"{self.directory} has no dataset named '{name}'.",
                f"Its datasets: {names}.",
                *(f"The dataset {key[:8]} is unreadable; remove it by that key." for key in self._unreadable_keys),
            )
        return datasets[0]

    @property
    def _unreadable_keys(self) -> list[str]:
        return [parse_dataset_key(path) for path in self.errors if path.startswith("datasets/")]

    def find_unreadable_key(self, prefix: str) -> str | None:
        keys = [
            key for key in self._unreadable_keys if len(prefix) >= _MIN_KEY_PREFIX_LENGTH and key.startswith(prefix)
        ]
        return keys[0] if len(keys) == 1 else None

    def _describe_dataset(self, dataset: DatasetMetadata) -> str:
        runs = self.get_dataset_runs(dataset.key)
        details = [dataset.version_label, f"with '{runs[-1].name}'" if runs else "without runs"]
        return f"{dataset.key[:8]} ({', '.join(filter(None, details))})"

    def find_runs(self, reference: RunReference) -> list[Run]:
        """Return at least one run, or raise UserError. Metadata also finds its run after a rename."""
        if isinstance(reference, RunMetadata):
            runs = [run for run in self.get_dataset_runs(reference.dataset_key) if run.metadata.key == reference.key]
            name, runs = reference.name, [run for run in runs if run.name == reference.name] or runs[:1]
        else:
            name, runs = reference, [run for run in self.runs if run.name == reference]
            for index in (index for index, character in enumerate(name) if character == "/"):
                keys = {dataset.key for dataset in self.find_datasets(name[:index])}
                runs = runs or [run for run in self.runs if run.dataset.key in keys and run.name == name[index + 1 :]]
            runs = runs or [run for run in self.runs if Path(name).name in (run.path.name, run.path.stem)]
        if not runs:
            names = _format_names(run.name for run in self.runs)
            raise UserError(
                f"{self.directory} has no run named '{name}'.", f"Its runs: {names}.", *self.error_messages[:3]
            )
        return runs

    def get_run(self, reference: RunReference) -> Run:
        runs = self.find_runs(reference)
        if len(runs) > 1:
            references = _format_names(self.get_run_reference(run.metadata) for run in runs)
            datasets = [run.dataset for run in runs[:_MAX_LISTED_NAMES] if run.dataset.metadata.version_label]
            raise UserError(
                f"Several datasets have a run named '{runs[0].name}'.",
                f"Choose one: {references}.",
                *(f"{dataset.key[:8]} is {dataset.title}." for dataset in datasets),
            )
        return runs[0]

    def get_dataset_reference(self, key: str) -> str:
        """The dataset's name if that is unambiguous, else a prefix of its key."""
        name = self.datasets[key].name
        return name if len(self.find_datasets(name)) == 1 else key[:8]

    def get_run_reference(self, metadata: RunMetadata) -> str:
        return f"{self.get_dataset_reference(metadata.dataset_key)}/{metadata.name}"


def _format_names(names: Iterable[str]) -> str:
    quoted = [f"'{name}'" for name in dict.fromkeys(names)]
    omitted_count = len(quoted) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(quoted[:_MAX_LISTED_NAMES]) + suffix or "none"


@lru_cache(maxsize=20_000)
def _parse_header(record_json: str) -> tuple[RunMetadata, RetrievalMetrics]:
    return decode_header(json.loads(record_json))


def _clear_memoized_results() -> None:
    for name, module in sys.modules.copy().items():
        if name.startswith(_MEMOIZING_PACKAGES):
            for value in list(vars(module).values()):
                if hasattr(type(value), "cache_clear"):
                    value.cache_clear()
