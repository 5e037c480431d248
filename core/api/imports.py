"""The `import` command."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from core.api.options import ImportOptions
from core.api.parsing import command
from core.datasets.sequences.config import SequenceConfig
from core.errors import Message, Option, UserError
from core.importers.alignment import Alignment, align_with_dataset, align_without_dataset
from core.importers.bundle import MAPPING_NAME, open_bundle
from core.importers.hints import FeatureMetric, ReadOptions, ResultKind
from core.importers.label_dataset import build_diagonal_dataset
from core.importers.label_lists import find_label_lists
from core.importers.results import ImportedResult, read_result
from core.importers.roles import split_by_role
from core.pipeline.trial_setup import SplitConfig, TrialSetup, open_source
from core.postprocess.settings import select_steps
from core.workspace.metadata import MAX_NAME_LENGTH, RunMetadata
from core.workspace.workspace import Workspace

if TYPE_CHECKING:
    from core.pipeline.specs import RunSpec


@command(ImportOptions)
def import_results(options: ImportOptions) -> RunMetadata:
    """Rank another program's distances, similarities, ranks or features, and store them as a run.

    `results` and `gallery` may also be mappings of arrays or tensors, and `key` a mapping from part to key.
    """
    try:
        return _import_results(options)
    except UserError as error:
        if error.cause.startswith(MAPPING_NAME):  # unlike a file name, it is capitalized at the start of a sentence
            error.cause = Message("T", str(error.cause.parts[0])[1:], *error.cause.parts[1:])
        raise


def check_import(options: ImportOptions) -> tuple[TrialSetup, list[str]]:
    """Raise the errors that an import finds before it ranks. Return its trials and the names of its protocols."""
    workspace = Workspace(options.workspace)
    setup, spec, alignment = _prepare_import(options, workspace)

    from core.pipeline.runner import check_runs

    check_runs(workspace, setup, [spec], options)
    return setup, [protocol.name for protocol in alignment.source.protocols]


def _import_results(options: ImportOptions) -> RunMetadata:
    workspace = Workspace(options.workspace)
    setup, spec, _ = _prepare_import(options, workspace)

    from core.pipeline.run_inputs import store_embeddings
    from core.pipeline.runner import execute_runs

    (run,) = execute_runs(workspace, setup, [spec], options)
    if spec.parameters["kind"] == ResultKind.FEATURES:
        store_embeddings(workspace, run, setup, spec)
    return run


def _assign_label_lists(options: ImportOptions) -> ImportOptions:
    """Move the label lists among the result files to their options."""
    for role, path in find_label_lists(options.results, options.key.values()).items():
        if getattr(options, f"{role}_labels") is None:
            options.progress.log_info(f"{path} is read as the {role} label list.")
            results = [file for file in options.results if Path(file).expanduser() != path]
            changes: dict[str, Any] = {"results": results, f"{role}_labels": path}
            options = replace(options, **changes)
    return options


def _prepare_import(options: ImportOptions, workspace: Workspace) -> tuple[TrialSetup, RunSpec, Alignment]:
    options, progress, explicit_keys = _assign_label_lists(options), options.progress, options.key.values()
    bundle = open_bundle(options.results, explicit_keys)
    gallery_bundle = None if options.gallery is None else open_bundle(options.gallery, explicit_keys)
    hints = ReadOptions(
        options.kind,
        options.key,
        options.transpose,
        options.query_labels,
        options.gallery_labels,
        options.ignore,
        options.feature_columns,
    )
    result = read_result(bundle, gallery_bundle, hints, progress)
    queries, gallery = (
        subset.with_unknown_labels(options.unknown_labels) for subset in (result.queries, result.gallery)
    )
    result = replace(result, queries=queries, gallery=gallery)
    result = split_by_role(result, options.dataset is not None, progress, options.pattern)
    result.queries.check_unique_names(result.name)
    result.gallery.check_unique_names(result.name)
    steps = select_steps(options)
    feature_options = steps if options.metric is None else ["metric", *steps]
    if feature_options and result.kind is not ResultKind.FEATURES:
        cause = t"{Option(feature_options[0])} requires features, but {result.name} contains {result.kind}."
        raise UserError(cause, "Import the query and gallery features instead, or omit that option.")

    # Deferred, so that an invalid file is rejected without importing Numba.
    from core.importers.scores import hash_arrays
    from core.pipeline.imported_scores import FeatureSettings, ImportedScores, MatrixSettings
    from core.pipeline.imported_trials import build_import_setup
    from core.pipeline.specs import build_import_spec

    values_hash = hash_arrays(result.arrays)
    alignment = _align_result(result, bundle.stem, values_hash, options, workspace)
    split_config = SplitConfig.from_options(options, is_pretrained=True)
    setup = build_import_setup(result, alignment, split_config, options.whole, options.pool_people, workspace, progress)
    settings = MatrixSettings(kind=result.kind)
    if result.kind is ResultKind.FEATURES:
        settings = FeatureSettings(kind=result.kind, metric=options.metric or FeatureMetric.COSINE)
    name_tags = options.tags if isinstance(options.results, Mapping) else {}  # a mapping has no file name
    default_name = " ".join([bundle.stem, *(f"{key}={value}" for key, value in name_tags.items())])[:MAX_NAME_LENGTH]
    create_matcher = partial(ImportedScores, result, alignment, values_hash)
    return setup, build_import_spec(create_matcher, settings, default_name, steps, options.settings), alignment


def _align_result(
    result: ImportedResult, name: str, values_hash: str, options: ImportOptions, workspace: Workspace
) -> Alignment:
    if options.diagonal:
        has_labels = options.dataset is not None or options.splits is not None or result.queries.person_ids
        if has_labels or result.is_single_table:
            raise UserError(
                t"{Option('diagonal')} requires a query-by-gallery result without a dataset, splits or labels.",
                t"If the rows follow a dataset's file names, use {Option('name_order')} instead.",
            )
        alignment = Alignment.from_label_dataset(*build_diagonal_dataset(result, name, values_hash))
        return replace(alignment, is_diagonal=True)
    if options.dataset is None:
        if options.name_order:
            raise UserError(t"{Option('name_order')} requires a dataset.", t"Set {Option('dataset')}.")
        SequenceConfig(ids=options.ids).reject_options("there is no dataset", "ids")
        layout, unknown_labels = options.layout_or_pattern, options.unknown_labels
        return align_without_dataset(
            result, name, layout, options.cameras, options.progress, unknown_labels, options.ignore
        )
    source = open_source(
        options.dataset,
        workspace,
        options.layout_or_pattern,
        options.unknown_labels,
        options.input_paths,
        SequenceConfig(ids=options.ids),
    )
    return align_with_dataset(result, source, options.protocol, options.name_order, options.cameras, options.progress)
