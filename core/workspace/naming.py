"""Assigning and persisting run names, which are unique within a dataset."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from core.errors import Option, UserError
from core.workspace.catalog import Catalog, iter_numbered_names
from core.workspace.database import FORMAT_VERSION, create_database
from core.workspace.files import move_file
from core.workspace.metadata import RunMetadata, check_name
from core.workspace.run import Run


def assign_name(metadata: RunMetadata, runs: Sequence[Run], is_explicit: bool, replace: bool) -> tuple[str, Run | None]:
    """Return the new run's name, and the run among `runs` that has it now: an identical one, or one to replace.

    A default name is numbered if it is taken; an explicit name raises UserError.
    """
    check_name(metadata.name)
    runs_by_name = {run.name: run for run in runs}

    def is_available(name: str) -> bool:
        if name not in runs_by_name or replace:
            return True
        existing = runs_by_name[name].metadata
        has_conflicting_tags = any(existing.tags.get(tag, value) != value for tag, value in metadata.tags.items())
        return existing.key == metadata.key and not has_conflicting_tags

    if is_explicit and not is_available(metadata.name):
        raise UserError(
            f"A different run of this dataset is already named '{metadata.name}'.",
            "Choose another name.",
            t"Or add {Option('replace')} to replace that run.",
        )
    name = next(filter(is_available, iter_numbered_names(metadata.name)))
    return name, runs_by_name.get(name)


@contextmanager
def overwrite_run(directory: Path, old_run: Run | None, metadata: RunMetadata) -> Iterator[Path]:
    """Yield the path to write to. It is the old run's until the write ends, so a kill never leaves both runs."""
    path = directory / "runs" / metadata.file_name
    yield path if old_run is None else old_run.path
    if old_run is not None and old_run.path.name != path.name:
        move_file(old_run.path, path)


def write_renamed_run(path: Path, original_path: Path, name: str) -> None:
    """The copy keeps the original's format."""
    with create_database(path, template=original_path) as database:
        database.execute("UPDATE run SET name = ?", [name])


def persist_names(directory: Path, dataset_key: str) -> dict[str, Run]:
    """Write numbered names into their files, so that they cannot shift. Return the dataset's runs by name."""
    catalog = Catalog(directory)
    for run in catalog.get_dataset_runs(dataset_key):
        if run.path in catalog.renumbered_paths:
            with overwrite_run(directory, run, run.metadata) as path:
                write_renamed_run(path, run.path, run.name)
        elif run.metadata.format_version == FORMAT_VERSION and run.path.name != run.metadata.file_name:
            move_file(run.path, run.path.with_name(run.metadata.file_name))  # finish a killed overwrite_run
    return {run.name: run for run in Catalog(directory).get_dataset_runs(dataset_key)}
