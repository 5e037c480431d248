"""Running matchers and neural networks on a dataset."""

from collections.abc import Sequence
from dataclasses import replace

from core.api.options import RunOptions
from core.api.parsing import command
from core.datasets.sequences.config import BOX_SOURCE_COLUMN, DEFAULT_GAP, GAP_TAG, BoxSource
from core.datasets.sequences.reassociation import iter_gap_sources
from core.datasets.source import Source
from core.formatting.tracks import format_box_notes
from core.networks.base import Model
from core.networks.loading import load_models
from core.pipeline.run_inputs import store_model_paths
from core.pipeline.runner import check_runs, execute_runs
from core.pipeline.specs import RunSpec, build_run_specs
from core.pipeline.trial_setup import SplitConfig, TrialSetup, open_source
from core.postprocess.settings import select_steps
from core.workspace.metadata import MAX_NAME_LENGTH, RunMetadata
from core.workspace.workspace import Workspace


@command(RunOptions)
def run(options: RunOptions) -> list[RunMetadata]:
    """Run each algorithm and model with each combination of `settings`, and store the results.

    `model` may also be a function from (images, height, width, 3) uint8 RGB to (images, dimensions) features, a list
    of models, or a mapping from names to models.
    """
    models, workspace, runs = load_models(options.model), Workspace(options.workspace), []
    source, batches = _prepare_batches(options, models, workspace)
    for batch in batches:
        runs += execute_runs(workspace, *batch, options.scheduler)
    for metadata in runs if BoxSource.DETECTION in source.dataset.columns.get(BOX_SOURCE_COLUMN, ()) else ():
        for note in format_box_notes(workspace.get_run(metadata)):
            options.progress.log_info(f"{metadata.name}: {note}")
    store_model_paths(workspace, runs, models)
    return runs


def check_run(options: RunOptions) -> None:
    """Raise the errors that `run` finds before it computes anything. Nothing is stored."""
    workspace = Workspace(options.workspace)
    for batch in _prepare_batches(options, load_models(options.model), workspace)[1]:
        check_runs(workspace, *batch)


def _prepare_batches(
    options: RunOptions, models: Sequence[Model], workspace: Workspace
) -> tuple[Source, list[tuple[TrialSetup, list[RunSpec], RunOptions]]]:
    """Return the dataset, and for each gap the arguments of `execute_runs`."""
    config = options.sequence_config

    def build_specs(default_algorithm: str) -> list[RunSpec]:
        defaults = [default_algorithm] if options.model is None else []
        algorithms = defaults if options.algorithms is None else options.algorithms
        return build_run_specs(algorithms, options.settings, models, select_steps(options), options.fuse)

    specs = build_specs("cooccurrence")  # invalid settings fail before any image is read
    source = open_source(
        options.data, workspace, options.layout_or_pattern, options.unknown_labels, options.input_paths, config
    )
    if source.protocol.rule.frame_gap or source.protocol.rule.within_camera:
        specs = build_specs("histogram")  # there are no training identities
    if options.like is not None:
        config.reject_options("the trials come from a stored run", "gap")
    split_config = SplitConfig.from_options(options, is_pretrained=bool(models))
    setups = [split_config.build_setup(gap_source, workspace) for gap_source in iter_gap_sources(source, config)]
    return source, [(setup, *_label_gap(setup.trials[0].rule.frame_gap, specs, options)) for setup in setups]


def _label_gap(gap: int, specs: list[RunSpec], options: RunOptions) -> tuple[list[RunSpec], RunOptions]:
    """Tag re-association runs with their gap, and name them after it in a sweep or if it is not the default."""
    if not gap:
        return specs, options
    suffix, is_sweep = f" {GAP_TAG}={gap}", len(options.gap) > 1
    if is_sweep or gap != DEFAULT_GAP:
        specs = [
            replace(spec, default_name=spec.default_name[: MAX_NAME_LENGTH - len(suffix)] + suffix) for spec in specs
        ]
    name = options.name + suffix if options.name and is_sweep else options.name
    return specs, replace(options, name=name, tags={**options.tags, GAP_TAG: gap})
