"""The trials of an imported result: the protocol's trials if the result covers them, else one per layer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from core.arrays import Array
from core.datasets.dataset import JUNK, Dataset, Trial
from core.datasets.protocols import Protocol
from core.datasets.splits import check_trial_count, select_trial
from core.errors import Option, UserError
from core.importers.alignment import Alignment
from core.importers.hints import ResultKind
from core.importers.results import ImportedResult, check_size
from core.pipeline.trial_setup import SplitConfig, TrialSetup
from core.postprocess.pooling import select_tracklet_representatives
from core.progress import Progress
from core.workspace.workspace import Workspace

AS_IMPORTED = "as-imported"
"""The protocol name of a run whose queries and gallery are the result's rows and columns."""
_NO_CAMERAS_NOTE = " There are no cameras, so there is no camera filter."


def build_import_setup(
    result: ImportedResult,
    alignment: Alignment,
    split_config: SplitConfig,
    as_single_trial: bool,
    pool_identities: bool,
    workspace: Workspace,
    progress: Progress,
) -> TrialSetup:
    """Queries are in dataset order. The gallery keeps the result's order, which breaks ties."""
    has_explicit_splits = split_config.splits is not None or split_config.like is not None
    split_options = t"{Option('splits')} or {Option('like')}"
    if as_single_trial and (has_explicit_splits or split_config.seed is not None):
        raise UserError(t"{Option('whole')} cannot be combined with {Option('seed')}, {split_options}.")
    if has_explicit_splits and result.layer_count > 1:
        raise UserError(t"{result.name} is already a stack of trials, so it cannot be used with {split_options}.")
    if split_config.protocol is None and split_config.like is None:
        split_config = replace(split_config, protocol=_infer_protocol_name(alignment))
    protocol = alignment.source.select_protocol(split_config.protocol).protocol
    is_covered = _has_all_test_identities(alignment, protocol)
    use_protocol = is_covered and not _should_keep_subsets(result, alignment, protocol, split_config)
    if result.layer_count == 1 and not as_single_trial and (has_explicit_splits or use_protocol):
        setup = _restrict_setup(split_config.build_setup(alignment.source, workspace), result, alignment, split_config)
    else:
        if split_config.seed is not None:
            progress.log_warning(f"The seed is ignored, because {result.name} is not split by a protocol.")
        check_trial_count(split_config.count, result.layer_count, f"{result.name}, without a splits file,")
        setup = _build_layer_setup(result, alignment, protocol, split_config.count, as_single_trial)
        setup = replace(setup, trials=select_trial(setup.trials, split_config.trial, result.name))
    trials = [_apply_file_order(setup.dataset, trial, result, alignment) for trial in setup.trials]
    description = setup.protocol
    if pool_identities and not trials[0].rule.pool_identities:
        trials = [replace(trial, rule=replace(trial.rule, pool_identities=True)) for trial in trials]
        setup = replace(setup, protocol_name=f"{setup.protocol_name}, people pooled")
        description += " A gallery person's scores are averaged."
    if result.top_k:
        if trials[0].rule.pool_identities or trials[0].rule.pool_queries or trials[0].rule.pool_tracklets:
            raise UserError(f"{result.name} is a top-k result, whose scores cannot be pooled.", "Save complete rows.")
        setup = replace(setup, protocol_name=f"{setup.protocol_name}, top-{result.top_k} lower bound")
        description += (
            f" Only each query's top {result.top_k} is known. Other true matches rank last, so mAP, mINP and the CMC "
            "beyond the listed candidates are lower bounds."
        )
    # A description that `like` copied from another import may have the note already.
    if setup.dataset.camera_codes.max() < 1 and not description.endswith(_NO_CAMERAS_NOTE):
        description += _NO_CAMERAS_NOTE
    return replace(setup, trials=trials, protocol=description, source=alignment.input_source)


def _infer_protocol_name(alignment: Alignment) -> str | None:
    """Find the first protocol that shares a query with the result, and has the default rule unless outfits apply."""
    rows, default_rule = alignment.layers[0][0], alignment.source.protocol.rule
    for protocol in alignment.source.protocols:
        if (default_rule.outfit or protocol.rule == default_rule) and protocol.query_mask[rows[rows >= 0]].any():
            return protocol.name
    return None


def _should_keep_subsets(result: ImportedResult, alignment: Alignment, protocol: Protocol, config: SplitConfig) -> bool:
    """A dataset without cameras or roles has arbitrary queries, so the result's queries take precedence."""
    if result.is_single_table or alignment.input_source is None or {config.seed, config.count, config.trial} != {None}:
        return False
    has_cameras = alignment.input_source.dataset.camera_codes.max() > 0
    if has_cameras or protocol.fixed_train_mask is not None or protocol.predefined_trials:
        return False
    rows, columns = (images[images >= 0] for images in alignment.layers[0])
    return not _is_within_protocol(protocol, rows, columns) or alignment.source.dataset.camera_codes.max() > 0


def _is_within_protocol(protocol: Protocol, queries: Array, gallery: Array) -> bool:
    return bool(protocol.query_mask[queries].all() and protocol.gallery_mask[gallery].all())


def _has_all_test_identities(alignment: Alignment, protocol: Protocol) -> bool:
    """Whether every identity that the protocol may test is in both subsets of the result."""
    if alignment.input_source is None:
        return False
    for images in alignment.layers[0]:
        if not _get_person_ids(protocol.dataset, images[images >= 0]).issuperset(protocol.testable_ids):
            return False
    return protocol.fixed_train_mask is None or _has_trial_images(alignment, protocol.build_fixed_trial())


def _has_trial_images(alignment: Alignment, trial: Trial) -> bool:
    rows, columns = alignment.layers[0]
    return bool(np.isin(trial.queries, rows).all() and np.isin(trial.gallery, columns).all())


def _get_person_ids(dataset: Dataset, images: Array) -> set[str]:
    return {dataset.person_ids[image] for image in images.tolist()}


def _restrict_setup(setup: TrialSetup, result: ImportedResult, alignment: Alignment, config: SplitConfig) -> TrialSetup:
    """Keep each trial's identities, and restrict its images to those that the result has."""
    is_covered = all(_has_trial_images(alignment, trial) for trial in setup.trials)
    if is_covered and (config.like is not None or alignment.input_source is not None):
        return setup
    if config.like is not None:
        cause = t"{result.name} lacks some queries or gallery images of the trials of {Option('like')}."
        raise UserError(cause, "Score all of the dataset's images, or omit that option.")
    dataset, (rows, columns) = setup.dataset, alignment.layers[0]
    trials = []
    for trial in setup.trials:
        queries, gallery, query_ids = trial.queries, trial.gallery, _get_person_ids(dataset, trial.queries)
        if not result.is_single_table:  # the result assigns the images of these identities to the subsets
            queries = gallery = np.flatnonzero(dataset.mask_person_ids(query_ids | _get_person_ids(dataset, gallery)))
        queries = _filter_images(np.intersect1d(queries, rows), dataset.mask_person_ids(query_ids))
        trials.append(replace(trial, queries=queries, gallery=np.intersect1d(gallery, columns)))
    description = f"{setup.split_description}; {_describe_trials(trials)}"
    protocol_name = _format_name(setup.protocol_name, alignment)
    return replace(setup, trials=trials, protocol=description, protocol_name=protocol_name)


def _build_layer_setup(
    result: ImportedResult, alignment: Alignment, protocol: Protocol, trial_count: int | None, as_single_trial: bool
) -> TrialSetup:
    """Build one trial per layer. The protocol's identity pooling applies only to its own queries and gallery."""
    dataset = protocol.dataset
    query_mask, gallery_mask = np.ones(len(dataset), bool), ~dataset.mask_person_ids([JUNK])
    if result.is_single_table:
        query_mask, gallery_mask = protocol.query_mask & gallery_mask, protocol.gallery_mask & gallery_mask
    layers = [
        (np.sort(_filter_images(rows, query_mask)), _filter_images(columns, gallery_mask))
        for rows, columns in alignment.layers[:trial_count]
    ]
    follows_protocol = not as_single_trial and all(_is_within_protocol(protocol, *layer) for layer in layers)
    is_pooled = protocol.rule.pool_identities and (protocol.rule.pool_queries or follows_protocol)
    rule = replace(protocol.rule, pool_identities=is_pooled)
    trials = [Trial(n, protocol.find_train_indices(*layer), *layer, rule) for n, layer in enumerate(layers, 1)]
    description = f"The result as it is: {_describe_trials(trials)}"
    return TrialSetup(dataset, None, trials, description, _format_name(protocol.name, alignment))


def _format_name(protocol_name: str, alignment: Alignment) -> str:
    return AS_IMPORTED if protocol_name == alignment.source.protocol.name else f"{AS_IMPORTED}, {protocol_name}"


def _filter_images(images: Array, mask: Array) -> Array:
    return images[(images >= 0) & mask[images]]


def _describe_trials(trials: Sequence[Trial]) -> str:
    suffix = f" in the first of {len(trials)} trials" if len(trials) > 1 else ""
    sizes = f"{len(trials[0].queries):,} queries search {len(trials[0].gallery):,} gallery images{suffix}."
    return " ".join([sizes, *trials[0].rule.sentences])


def _apply_file_order(dataset: Dataset, trial: Trial, result: ImportedResult, alignment: Alignment) -> Trial:
    """Validate the trial's size, order its gallery as in the result, and drop training images that it lacks."""
    if not len(trial.queries) or not len(trial.gallery):
        missing = "gallery images" if len(trial.queries) else "queries"
        raise UserError(f"Trial {trial.number} of {result.name} has no {missing}.", "Check the person labels.")
    ranked = select_tracklet_representatives(dataset, trial) if result.kind is ResultKind.FEATURES else trial
    check_size(result.name, len(ranked.queries), len(ranked.gallery))
    rows, columns = alignment.layers[alignment.get_layer_index(trial.number)]
    train = np.intersect1d(trial.train, np.concatenate([rows, columns]))
    return replace(trial, train=train, gallery=columns[np.isin(columns, trial.gallery)])
