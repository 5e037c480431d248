"""The `export-model` and `export-embeddings` commands."""

import hashlib
import json
import tempfile
from pathlib import Path
from typing import Any

from core.api.options import ExportEmbeddingsOptions, ExportModelOptions
from core.api.output import write_output
from core.api.parsing import command
from core.errors import Option, UserError
from core.export.support import check_has_embeddings, check_model_export
from core.networks.onnx_model import OnnxModel
from core.pipeline.replay import Replay
from core.workspace.workspace import Workspace


@command(ExportModelOptions)
def export_model(options: ExportModelOptions) -> dict[str, Any]:
    """Write model.onnx and policy.json, after verifying that the model reproduces the run. Return the policy."""
    if options.false_alarms in (0, 1):
        raise UserError(t"{Option('false_alarms')} must be above 0 and below 1, not {options.false_alarms:g}.")
    if options.directory is None or options.directory.is_file():
        raise UserError(f"The output directory '{options.directory or ''}' is not a directory.", "Choose another path.")
    run, model_path = Workspace(options.workspace).get_run(options.run), options.directory / "model.onnx"
    check_model_export(run)

    # Deferred, so that a refusal does not import `onnx`.
    from core.export.model import build_model
    from core.export.policy import build_policy
    from core.export.verification import verify_model

    replay = Replay(run, options.trial, options.model, options.progress)
    for model in replay.models:
        if isinstance(model, OnnxModel) and model_path.exists() and model_path.samefile(model.path):
            raise UserError(f"{model_path} is the run's own model, and would be replaced.", "Choose another directory.")
    content = build_model(replay)
    with tempfile.TemporaryDirectory(prefix="reidlens-export-") as directory:
        write_output(temporary_path := Path(directory, model_path.name), content)
        verification = verify_model(temporary_path, replay, options.progress)
    policy = build_policy(replay, options.false_alarms, hashlib.sha256(content).hexdigest(), verification)
    policy_text = json.dumps(policy, indent=2, allow_nan=False) + "\n"
    write_output(model_path, content)
    write_output(options.directory / "policy.json", policy_text.encode())
    return policy


@command(ExportEmbeddingsOptions)
def export_embeddings(options: ExportEmbeddingsOptions) -> int:
    """Write one trial's image names, labels and embeddings as Parquet, and return the row count."""
    from core.export.embeddings import build_embedding_table, serialize_table

    if options.out is None or options.out.suffix.lower() != ".parquet":
        raise UserError(f"Cannot export to '{options.out or ''}': the extension must be .parquet.")
    run = Workspace(options.workspace).get_run(options.run)
    check_has_embeddings(run)
    table = build_embedding_table(Replay(run, options.trial, options.model, options.progress))
    write_output(options.out, serialize_table(table))
    return len(table)
