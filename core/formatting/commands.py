"""Command lines that repeat a stored run with one more post-processing step."""

import shlex
from pathlib import Path

from core.errors import Option
from core.networks.preprocessing import PREPROCESSING_NAMES
from core.postprocess.settings import STEP_SETTINGS
from core.workspace.metadata import IMPORTED
from core.workspace.run import Run


def format_command_with_step(run: Run, step: str, workspace_directory: Path | None) -> str | None:
    """Return None for a matcher without features. Uppercase placeholders stand for paths that are unknown or hidden."""
    metadata, dataset, settings = run.metadata, run.dataset.metadata.name, dict(run.metadata.parameters)
    if metadata.algorithm == IMPORTED and "metric" in settings:
        arguments = ["import", "FEATURES", *(["--dataset", dataset] if run.dataset.has_images else [])]
        arguments, settings = [*arguments, "--metric", settings["metric"]], {}
    elif metadata.algorithm == "network":
        arguments = ["run", dataset, "--model", metadata.scorer_metadata.get("model_file", "MODEL.onnx")]
        if "model_file" in metadata.scorer_metadata and metadata.scorer_metadata["convention"] in PREPROCESSING_NAMES:
            settings["convention"] = metadata.scorer_metadata["convention"]
    elif metadata.algorithm == "lomo-xqda":
        arguments = ["run", dataset, "-a", metadata.algorithm]
    else:
        return None
    arguments += ["--like", run.name, *(Option(name).flag for name in (step, *metadata.steps) if name in STEP_SETTINGS)]
    settings |= {f"{name}.{key}": value for name, values in metadata.steps.items() for key, value in values.items()}
    for key, value in settings.items():
        if value is not None:
            arguments += ["--set", f"{key}={str(value).lower() if isinstance(value, bool) else value}"]
    return shlex.join(["reidlens", *arguments, "--workspace", str(workspace_directory or "WORKSPACE")])
