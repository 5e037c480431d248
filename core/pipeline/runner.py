"""Computes and stores runs. Every command and page goes through `execute_runs`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from core.ambiguity import defaults
from core.ambiguity.candidate_lists import CandidateLists
from core.ambiguity.measures import BASIC_DESCRIPTORS, Descriptor
from core.ambiguity.spread import compute_spread_ambiguity
from core.ambiguity.stripes import get_stripe_slice
from core.arrays import Array
from core.datasets.dataset import RULE_COLUMNS, Trial
from core.datasets.identities import check_gallery_identities
from core.datasets.images import Images
from core.datasets.sequences.config import LOCAL_PROTOCOLS
from core.datasets.sequences.crops import Crops
from core.errors import Option, UserError
from core.formatting.pipeline import format_other_versions, format_setup, format_stored_run
from core.matchers.fusion import FusionFactory, RecordedMatcher
from core.metrics.retrieval import RetrievalMetrics
from core.pipeline.cost import check_cost
from core.pipeline.run_audit import add_run_audit
from core.pipeline.specs import FUSED, NETWORK, RunSpec
from core.pipeline.trial_runner import TrialRunner, build_training
from core.pipeline.trial_setup import TrialSetup, get_checksum_cache_name
from core.postprocess.chain import get_step_versions, is_transductive
from core.progress import Progress
from core.ranking.identities import get_identity_codes
from core.workspace.formats.schema import CAMERA_COLUMN
from core.workspace.formats.writer import build_result_tables, build_source_tables, find_run_columns
from core.workspace.metadata import IMPORTED, RunMetadata, TrialKeys, TrialResult, check_name, compute_key
from core.workspace.naming import assign_name
from core.workspace.run_store import RunStore
from core.workspace.workspace import Workspace

if TYPE_CHECKING:
    from core.api.options import PipelineOptions

MIN_CHECKPOINT_SECONDS = 1.0
"""An imported trial that ranks faster than this is recomputed rather than checkpointed."""
MAX_FULLY_DESCRIBED_IMAGES = 1000
"""A larger dataset gets only the basic descriptors with its first run."""

type _Executor = Callable[[RunSpec, Mapping[str, Trial]], Iterator[TrialResult]]
"""Computes trials, which are keyed by work key, and yields their results in any order."""


def execute_runs(
    workspace: Workspace,
    setup: TrialSetup,
    specs: Sequence[RunSpec],
    options: PipelineOptions,
    scheduler: str | None = None,
) -> list[RunMetadata]:
    """Validate every run before the first trial starts. Finished runs and trials are not repeated."""
    progress, dataset = options.progress, setup.dataset
    _check_labels(specs, options)
    for message in format_setup(dataset, setup.source, setup.trials, setup.protocol_name, setup.protocol):
        progress.log_info(message)
    runner = _Runner(workspace, setup, options)
    runs = [runner.build_metadata(spec) for spec in specs]
    pending = {}
    for index, metadata in enumerate(runs):
        if finished := runner.store.find_finished_run(metadata):
            progress.log_info(f"This run is already finished, and stored as '{finished.name}'. Nothing to do.")
            progress.report_run(finished.dataset_key, finished.key)
            runs[index] = finished
        else:
            pending[index] = specs[index]
    for spec in pending.values():
        _check_spec(setup, runner.images, spec, progress)
    if pending:
        with workspace.lock.lease_dataset(dataset.key):
            if not isinstance(dataset.encoded_images, Crops):  # an undecodable file fails before anything is written
                runner.compute_descriptors()
            if scheduler is None:
                runner.has_fusion = any(spec.algorithm == FUSED for spec in pending.values())
                for index, spec in pending.items():
                    runs[index] = runner.execute_run(spec, runs[index], runner.iter_local_results)
            elif find_spec("distributed") is None:
                raise UserError(t"{Option('scheduler')} needs Dask.", 'In the checkout, run: pip install ".[cluster]"')
            else:
                from core.pipeline.cluster import open_cluster

                with open_cluster(scheduler, dataset, setup.seed, progress) as cluster:
                    for index, spec in pending.items():  # submit everything first, so that no worker is idle
                        cluster.submit_trials(spec, runner.find_pending_trials(runs[index])[0])
                    for index, spec in pending.items():
                        runs[index] = runner.execute_run(spec, runs[index], cluster.iter_results)
    for message in format_other_versions(workspace.load_catalog(), dataset.key):
        progress.log_info(message)
    return runs


def check_runs(workspace: Workspace, setup: TrialSetup, specs: Sequence[RunSpec], options: PipelineOptions) -> None:
    """Raise what `execute_runs` raises before its first trial, without writing a file or loading a network."""
    _check_labels(specs, options)
    images = Images(setup.dataset)
    for spec in specs:
        is_transductive(setup.dataset, setup.trials, spec.steps)
        if spec.algorithm not in (NETWORK, FUSED):
            _check_spec(setup, images, spec, options.progress)
    if options.name is not None:
        check_name(options.name)
        catalog = workspace.load_catalog()
        if any(run.name == options.name for run in catalog.runs):  # the dataset's key is a hash of all its images
            metadata = _Runner(workspace, setup, options).build_metadata(specs[0])
            assign_name(metadata, catalog.get_dataset_runs(metadata.dataset_key), True, options.replace)


def _check_labels(specs: Sequence[RunSpec], options: PipelineOptions) -> None:
    if options.name is not None and len(specs) > 1:
        raise UserError(
            t"{Option('name')} requires exactly one run, but these options create {len(specs)}.",
            "Omit the name, or create one run at a time.",
        )
    for tag in options.tags:
        check_name(tag, "tag")


def _check_spec(setup: TrialSetup, images: Images, spec: RunSpec, progress: Progress) -> None:
    matcher = spec.create_matcher(images, spec.settings)
    for trial in setup.trials:
        check_gallery_identities(setup.dataset, trial)
        matcher.check(build_training(setup.dataset, trial, setup.seed))
    if spec.algorithm != IMPORTED:
        check_cost(spec.default_name, matcher, setup.trials, progress)


class _Runner:
    """Holds what all runs of one TrialSetup share."""

    def __init__(self, workspace: Workspace, setup: TrialSetup, options: PipelineOptions) -> None:
        self._setup, self._options, self._progress = setup, options, options.progress
        self._dataset = dataset = setup.dataset
        self._cache, self.images = workspace.get_cache(dataset.key), Images(dataset)
        origin = setup.source.origin if setup.source else ""
        self.store = RunStore(workspace, setup.stored_dataset, origin, options.name is not None, options.replace)
        run_columns = find_run_columns(dataset, setup.source)
        self._source_tables = build_source_tables(setup.source, run_columns)
        self._source_key = compute_key(self._source_tables) if setup.source else ""
        cameras = list(run_columns.get(CAMERA_COLUMN, ()))
        # Overridden cameras change which matches count, so they are part of each split key.
        self._camera_key = compute_key(cameras) if cameras else ""
        rule_columns = {name: list(dataset.columns[name]) for name in RULE_COLUMNS if name in dataset.columns}
        self._input_key = compute_key(dataset.key, rule_columns, cameras, setup.seed)
        self._hues: Array | None = None
        self._trial_runner: TrialRunner | None = None
        self._unsaved_arrays: dict[str, Array] = {}
        self.has_fusion = False
        self._components: dict[tuple[Any, Any], RecordedMatcher] = {}

    def build_metadata(self, spec: RunSpec) -> RunMetadata:
        setup, matcher = self._setup, spec.create_matcher(self.images, spec.settings)
        fingerprint, versions = matcher.compute_fingerprint(), get_step_versions(setup.trials, spec.steps)
        spec_key = compute_key(self._input_key, spec.algorithm, fingerprint, spec.parameters, spec.steps, *versions)
        trial_keys = tuple(
            TrialKeys(
                trial.number,
                trial.key + self._camera_key,
                compute_key(spec_key, trial.number, trial.train, trial.queries, trial.gallery, trial.rule.to_json()),
            )
            for trial in setup.trials
        )
        return RunMetadata(
            key=compute_key([keys.work_key for keys in trial_keys]),
            name=spec.default_name if self._options.name is None else self._options.name,
            dataset_key=self._dataset.key,
            algorithm=spec.algorithm,
            parameters=spec.parameters,
            protocol=setup.protocol,
            protocol_name=setup.protocol_name,
            steps={name: dict(settings) for name, settings in spec.steps.items()},
            tags=self._options.tags,
            is_transductive=is_transductive(self._dataset, setup.trials, spec.steps),
            dataset_name=self._dataset.name,
            source_key=self._source_key,
            algorithm_version=matcher.version,
            seed=setup.seed,
            ranks_only=matcher.ranks_only,
            trial_keys=trial_keys,
        )

    def compute_descriptors(self) -> None:
        if self._dataset.encoded_images is None or self._hues is not None:
            return
        if all(descriptor in self._cache for descriptor in BASIC_DESCRIPTORS):
            self._hues = self._cache.get(Descriptor.HUE)
        if self._hues is None:
            from core.ambiguity.descriptors import compute_appearance_descriptors, compute_basic_descriptors

            self._unsaved_arrays = compute_basic_descriptors(self._setup.stored_dataset, self._progress)
            if len(self._dataset) <= MAX_FULLY_DESCRIBED_IMAGES:
                self._unsaved_arrays |= compute_appearance_descriptors(self._setup.stored_dataset, self._progress)
            self._hues = self._unsaved_arrays[Descriptor.HUE]
        if (name := get_checksum_cache_name(self._setup.stored_dataset)) and name not in self._cache:
            self._unsaved_arrays[name] = self._dataset.duplicate_codes

    def find_pending_trials(self, metadata: RunMetadata) -> tuple[dict[str, Trial], dict[str, TrialResult]]:
        """Return the trials to compute and the results that exist already, both by work key."""
        trials = {keys.work_key: trial for keys, trial in zip(metadata.trial_keys, self._setup.trials, strict=True)}
        results = self.store.find_finished_trials(trials)
        return {key: trial for key, trial in trials.items() if key not in results}, results

    def _get_trial_runner(self, spec: RunSpec) -> TrialRunner:
        """One instance serves a run's trials and its audit, which share features."""
        if self._trial_runner is None:
            self._trial_runner = TrialRunner(self._dataset, spec, self._setup.seed, self._cache, self._progress)
        return self._trial_runner

    def iter_local_results(self, spec: RunSpec, trials: Mapping[str, Trial]) -> Iterator[TrialResult]:
        """A fusion follows its components' runs and reuses their matchers. Networks share the feature cache instead."""
        if isinstance(spec.create_matcher, FusionFactory):
            spec = replace(spec, create_matcher=spec.create_matcher.bind_matchers(self._components))
        runner, component = self._get_trial_runner(spec), None
        if self.has_fusion and spec.algorithm not in (FUSED, NETWORK) and not spec.steps:
            component = self._components[spec.create_matcher, spec.settings] = RecordedMatcher(runner.matcher)
        for work_key, trial in trials.items():
            yield runner.run_trial(work_key, trial)
            if component:
                training = build_training(self._dataset, trial, self._setup.seed)
                component.record_trial(training, trial.queries, trial.gallery)

    def execute_run(self, spec: RunSpec, metadata: RunMetadata, executor: _Executor) -> RunMetadata:
        pending_trials, results = self.find_pending_trials(metadata)
        trial_count = len(metadata.trial_keys)
        if results:
            self._progress.log_info(f"Reusing {len(results)} of {trial_count} trials that were already done.")
        with ThreadPoolExecutor(1) as pool, self._progress.track_task(metadata.name, len(pending_trials)) as advance:
            if spec.algorithm != IMPORTED and getattr(self._setup.stored_dataset.encoded_images, "is_snapshot", False):
                # Their serial parts overlap with the trials. `_store_run` repeats a call that failed.
                pool.submit(self.store.store_dataset, metadata)
                pool.submit(self.compute_descriptors)
            for result in executor(spec, pending_trials):
                results[result.work_key] = result
                is_slow = spec.algorithm != IMPORTED or result.seconds > MIN_CHECKPOINT_SECONDS
                if is_slow and len(results) < trial_count:  # the last trial goes directly into the run file
                    self.store.store_checkpoint(result)
                advance()
        ordered_results = [results[keys.work_key] for keys in metadata.trial_keys]
        ordered_results = add_run_audit(self._dataset, self._get_trial_runner(spec).matcher, ordered_results)
        self._trial_runner = None
        return self._store_run(metadata, ordered_results)

    def _store_run(self, metadata: RunMetadata, results: Sequence[TrialResult]) -> RunMetadata:
        self.compute_descriptors()
        person_codes = self._dataset.person_codes[np.concatenate([result.trial.queries for result in results])]
        metrics = RetrievalMetrics.from_matches([result.ranking.matches for result in results], person_codes)
        metadata = replace(
            metadata,
            scorer_metadata=merge_trial_metadata([result.scorer_metadata for result in results]),
            seconds=sum(result.seconds for result in results),
            # Pooling changes a trial's queries and gallery, and so its split key.
            trial_keys=tuple(TrialKeys(r.trial.number, r.trial.key + self._camera_key, r.work_key) for r in results),
        )
        tables = build_result_tables(results)
        tables["queries"]["ambiguity"] = np.concatenate([self._compute_default_ambiguity(r) for r in results])
        metadata = self.store.store_run(metadata, metrics, {**tables, **self._source_tables}, self._unsaved_arrays)
        self._unsaved_arrays = {}
        self._progress.report_run(metadata.dataset_key, metadata.key)
        has_cameras = self._dataset.camera_codes.max() > 0 or metadata.protocol_name in LOCAL_PROTOCOLS
        for message in format_stored_run(metadata, metrics, has_cameras):
            self._progress.log_info(message)
        return metadata

    def _compute_default_ambiguity(self, result: TrialResult) -> Array:
        """NaN without images."""
        if self._hues is None:
            return np.full(len(result.trial.queries), np.nan)
        lists = CandidateLists.from_ranking(result.ranking, get_identity_codes(self._dataset, result.trial.queries))
        candidates = lists.deduplicate_identities(defaults.TOP_M).candidates
        return compute_spread_ambiguity(self._hues[:, get_stripe_slice(defaults.STRIPES)], candidates)


def merge_trial_metadata(values: Sequence[Any]) -> Any:
    """Merge per-trial metadata: average numeric values and join distinct strings."""
    if all(value == values[0] for value in values):
        return values[0]
    if all(isinstance(value, Mapping) for value in values):
        keys = dict.fromkeys(key for value in values for key in value)
        return {key: merge_trial_metadata([value[key] for value in values if key in value]) for key in keys}
    if all(isinstance(value, int | float) for value in values):
        return sum(values) / len(values)
    return " or ".join(dict.fromkeys(map(str, values)))
