"""Renaming and removing runs and datasets."""

import os

from core.api.options import RenameOptions, SingleRunOptions
from core.api.parsing import command
from core.workspace.metadata import RunMetadata
from core.workspace.workspace import Workspace


@command(RenameOptions)
def rename(options: RenameOptions) -> RunMetadata:
    return Workspace(options.workspace).rename_run(options.run, options.name, options.replace)


@command(SingleRunOptions)
def remove(options: SingleRunOptions) -> bool:
    """Delete a run. Return True if it was its dataset's last run, so that the stored images were deleted too."""
    return Workspace(options.workspace).remove_run(options.run)


def rename_dataset(dataset: str, name: str, workspace: str | os.PathLike[str] | None = None) -> None:
    Workspace(workspace).rename_dataset(dataset, name)


def remove_dataset(dataset: str, workspace: str | os.PathLike[str] | None = None) -> int:
    """Delete a dataset with its images and runs, and return the run count."""
    return Workspace(workspace).remove_dataset(dataset)
