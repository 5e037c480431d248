"""A `reidlens` command line, built from the fields of the command's options model."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, get_args

from core.api.options import ExportModelOptions, ImportOptions, RobustnessOptions, RunOptions
from core.api.parsing import get_field_annotation
from core.errors import Option, UserError
from dashboard.jobs.uploads import Upload

type OptionValues = list[tuple[str, Any]]


@dataclass(frozen=True)
class DemoOptions:
    no_serve: bool = False


OPTIONS_MODELS: dict[str, type] = {
    "run": RunOptions,
    "import": ImportOptions,
    "demo": DemoOptions,
    "export-model": ExportModelOptions,
    "robustness": RobustnessOptions,
}


@dataclass(frozen=True)
class DatasetReference:
    """A stored dataset. The subprocess receives `key`, because `name` could also be a path."""

    key: str
    name: str


def resolve_value(value: Any, directory: Path) -> Any:
    """Replace an upload by the path of its copy in `directory`, and a stored dataset by its key."""
    if isinstance(value, Upload):
        return value.save_to(directory)
    return value.key if isinstance(value, DatasetReference) else value


@dataclass(frozen=True)
class Command:
    """`options` holds (field name, value) pairs. None, False and "" omit an option, and a name may repeat.

    `extra_files` are uploads that no option references, such as a model's external weights.
    """

    name: str
    options: OptionValues
    extra_files: Sequence[Upload] = ()

    def __post_init__(self) -> None:
        if self.name not in OPTIONS_MODELS:
            raise ValueError(f"Unknown command {self.name!r}.")
        if unknown_names := dict(self.options).keys() - {field.name for field in fields(OPTIONS_MODELS[self.name])}:
            raise ValueError(f"Command {self.name!r} has no options {sorted(unknown_names)}.")

    def prepare_arguments(self, directory: Path) -> list[str]:
        """Save the uploads in `directory`, and return arguments in which no value can be parsed as a flag."""
        for upload in self.extra_files:
            upload.save_to(directory)
        positionals, flags = self._split_options()
        arguments = [flag if value is True else f"{flag}={resolve_value(value, directory)}" for flag, value in flags]
        return [self.name, *arguments, "--", *(str(resolve_value(value, directory)) for value in positionals)]

    def build_options(self, directory: Path) -> Any:
        """Save the uploads in `directory`, and return the options model that the subprocess would parse."""
        for upload in self.extra_files:
            upload.save_to(directory)
        model = OPTIONS_MODELS[self.name]
        arguments: dict[str, Any] = {}
        for field in fields(model):
            if values := [resolve_value(v, directory) for name, v in self._list_set_options() if name == field.name]:
                if (annotation := get_field_annotation(field.type)) and annotation.repeatable:
                    arguments[field.name] = values
                elif get_args(field.type)[0] == int | None:
                    arguments[field.name] = _parse_integer(field.name, values[-1])
                else:
                    arguments[field.name] = values[-1]
        return model(**arguments)

    def format_shell_command(self, workspace_directory: Path | None) -> str:
        """Format the equivalent command for a shell in the directory that contains the uploaded files."""
        positionals, flags = self._split_options()
        values = ["reidlens", self.name, *positionals]
        for flag, value in flags:
            values += [flag] if value is True else [flag, value]
        if workspace_directory:
            values += [Option("workspace").flag, workspace_directory]
        arguments = [value.name if isinstance(value, Upload | DatasetReference) else str(value) for value in values]
        return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)

    def _split_options(self) -> tuple[list[Any], OptionValues]:
        """Return the values of required fields, which are positional, and (flag, value) pairs for the rest."""
        required = [f.name for f in fields(OPTIONS_MODELS[self.name]) if f.default is f.default_factory is MISSING]
        options = self._list_set_options()
        return (
            [value for name, value in options if name in required],
            [(Option(name).flag, value) for name, value in options if name not in required],
        )

    def _list_set_options(self) -> OptionValues:
        return [(name, value) for name, value in self.options if value is not False and value not in (None, "")]


def _parse_integer(option_name: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UserError(t"{Option(option_name)} cannot be {text!r:.200}: expected an integer.") from None


DEMO_COMMAND = Command("demo", [("no_serve", True)])
