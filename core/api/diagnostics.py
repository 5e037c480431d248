"""`slices`."""

from typing import Any

from core.ambiguity.config import AmbiguityConfig
from core.analysis.slices.attributes import Attributes
from core.api.options import SlicesOptions
from core.api.parsing import command
from core.formatting.slices import build_slice_records, format_slices
from core.workspace.run import Run
from core.workspace.workspace import Workspace


@command(SlicesOptions)
def slices(options: SlicesOptions) -> list[dict[str, Any]]:
    """Show where a run fails: accuracy by camera, image quality and custom columns, with weak slices first."""
    return build_slice_records(*_load_slice_inputs(options), options.by)


def render_slices(options: SlicesOptions) -> str:
    return format_slices(*_load_slice_inputs(options), options.by)


def _load_slice_inputs(options: SlicesOptions) -> tuple[Run, AmbiguityConfig, Attributes | None]:
    run = Workspace(options.workspace).get_run(options.run)
    return run, AmbiguityConfig.create(*options.ambiguity_arguments), Attributes.load(options.attributes, [run])
