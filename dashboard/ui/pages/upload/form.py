"""The Upload form's state, which the preview, the check and the job all read."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from core.datasets.source import Source
from dashboard.jobs.command import Command, DatasetReference, OptionValues
from dashboard.jobs.uploads import Upload

type DatasetSource = Upload | DatasetReference | Path


@dataclass(frozen=True)
class UploadForm:
    """It is hashable, and so identifies its own check. It is not in the URL, because the files cannot be.

    source: for a check, the dataset that is already loaded.
    values: (control name, value) for each control that is set. A repeated option has several pairs.
    """

    source: DatasetSource | Source | None = None
    results: tuple[Upload, ...] = ()
    models: tuple[Upload, ...] = ()
    weights: tuple[Upload, ...] = ()
    algorithms: tuple[str, ...] = ()
    values: tuple[tuple[str, Any], ...] = ()

    @property
    def command_name(self) -> str:
        return "import" if self.results else "run"

    def select_values(self, control_names: Collection[str]) -> UploadForm:
        """Return a form of `run` that has only the source and these controls."""
        return UploadForm(self.source, values=tuple(pair for pair in self.values if pair[0] in control_names))

    def with_source(self, source: Source | None) -> UploadForm:
        return replace(self, source=source)

    def build_command(self) -> Command:
        options: OptionValues = [("dataset" if self.results else "data", self.source)]
        for name, values in ("results", self.results), ("model", self.models), ("algorithms", self.algorithms):
            options += [(name, value) for value in values]
        for name, value in self.values:
            option_name, _, part = name.partition(".")
            options.append((option_name, f"{part}={value}" if part else value))
        return Command(self.command_name, options, self.weights)
