"""`robustness`."""

from typing import Any

from core.analysis.robustness import RobustnessCurve, load_robustness_curves
from core.api.options import RobustnessOptions
from core.api.parsing import command
from core.features.corruptions import select_corruptions
from core.formatting.robustness import build_robustness_records, format_robustness
from core.pipeline.robustness import measure_robustness
from core.workspace.robustness_table import store_robustness_rows
from core.workspace.workspace import Workspace


@command(RobustnessOptions)
def robustness(options: RobustnessOptions) -> list[dict[str, Any]]:
    """Measure accuracy with corrupted queries against the clean gallery, and store the results with the run."""
    return build_robustness_records(_measure_and_store(options))


def render_robustness(options: RobustnessOptions) -> str:
    return format_robustness(_measure_and_store(options))


def _measure_and_store(options: RobustnessOptions) -> list[RobustnessCurve]:
    corruptions, workspace = select_corruptions(options.corruptions), Workspace(options.workspace)
    run, query_count = workspace.get_run(options.run), None if options.queries == "all" else int(options.queries)
    with workspace.lock.lease_dataset(run.dataset.key):
        columns = measure_robustness(run, corruptions, query_count, options.seed, options.model, options.progress)
        store_robustness_rows(workspace, run.metadata, columns)
    curves = load_robustness_curves(workspace.get_run(run.metadata))
    return [curves[corruption.name] for corruption in corruptions]
