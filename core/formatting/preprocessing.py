"""The resolved preprocessing of the networks that scored a run."""

from collections.abc import Sequence
from typing import Any

from core.workspace.metadata import RunMetadata
from core.workspace.run import Run

_KEYS = "convention", "input_size", "interpolation", "mirror", "output"


def build_preprocessing_record(metadata: RunMetadata) -> dict[str, Any] | None:
    """Return None unless an ONNX model scored the run. A run of an earlier version lacks some keys."""
    scorer = metadata.scorer_metadata
    return {key: scorer[key] for key in _KEYS if key in scorer} if "model_file" in scorer else None


def format_preprocessing(record: dict[str, Any]) -> str:
    return ", ".join(f"{key}={str(value).lower() if key == 'mirror' else value}" for key, value in record.items())


def format_preprocessing_differences(runs: Sequence[Run]) -> list[str]:
    """Name the first run that differs from `runs[0]`. Output names are omitted, because they vary between exports."""
    first = build_preprocessing_record(runs[0].metadata) or {}
    for run in runs[1:]:
        second = build_preprocessing_record(run.metadata) or {}
        if keys := [key for key in first if key != "output" and first[key] != second.get(key, first[key])]:
            values = [format_preprocessing({key: record[key] for key in keys}) for record in (first, second)]
            return [f"The preprocessing differs: {runs[0].name} has {values[0]}, and {run.name} has {values[1]}."]
    return []


def format_preprocessing_name(scorer: dict[str, Any]) -> str:
    text = f"Input convention: {scorer['convention']} ({scorer['convention_basis']})."
    if alternative := scorer.get("convention_alternative"):
        text += (
            f" {alternative} scored higher on training people: set convention only if the model was trained with it."
        )
    return text
