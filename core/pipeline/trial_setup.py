"""Resolves the user's dataset and split options to a dataset and its trials."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from core.datasets.dataset import RULE_COLUMNS, Dataset, Trial
from core.datasets.encoded_images import ContentDigest
from core.datasets.files import FilePath
from core.datasets.labels import is_unknown_person
from core.datasets.layouts.pattern import get_layout_option
from core.datasets.layouts.regdb import RegDB
from core.datasets.loading import load_dataset
from core.datasets.sequences.config import DEFAULT_CONFIG, GAP_TAG, SequenceConfig
from core.datasets.source import Source
from core.datasets.splits import check_trial_count, select_trial
from core.errors import Option, UserError
from core.workspace.metadata import IMPORTED, RunReference, compute_key
from core.workspace.workspace import Workspace

if TYPE_CHECKING:
    from core.api.options import PipelineOptions

_SPLITS_FILE_CLAUSE = "The people listed in a splits file are tested and the others train"
_ONE_MODEL_CLAUSE = "Only trial {} is scored, because the other trials test its training identities"


@dataclass(frozen=True, eq=False)
class TrialSetup:
    """What all runs of one command share.

    dataset: as evaluated, with any cameras and columns that a result file added.
    source: as read, to be stored; None for a result without images.
    protocol: the description. split_description: its clause on how identities are split.
    """

    dataset: Dataset
    source: Source | None
    trials: Sequence[Trial]
    protocol: str
    protocol_name: str
    seed: int = 0
    split_description: str = ""

    @property
    def stored_dataset(self) -> Dataset:
        return self.source.dataset if self.source else self.dataset


@dataclass(frozen=True)
class SplitConfig:
    """The options that select trials. `like` is a stored run whose trials are reused.

    trial: the number of the only trial to evaluate.
    is_pretrained: whether a run scores with a model that was trained once, outside the trials.
    """

    count: int | None = None
    seed: int | None = None
    splits: FilePath | None = None
    like: RunReference | None = None
    protocol: str | None = None
    trial: int | None = None
    is_pretrained: bool = False

    def __post_init__(self) -> None:
        if self.count is not None and self.trial is not None:
            raise UserError(t"{Option('trial')} and {Option('trials')} cannot be combined.", "Omit one of them.")

    @classmethod
    def from_options(cls, options: PipelineOptions, is_pretrained: bool = False) -> SplitConfig:
        return cls(
            options.trials, options.seed, options.splits, options.like, options.protocol, options.trial, is_pretrained
        )

    def build_setup(self, source: Source, workspace: Workspace) -> TrialSetup:
        if self.like is not None:
            return self._copy_setup(self.like, source, workspace)
        selected, seed = source.select_protocol(self.protocol), self.seed or 0
        protocol, number, splits = selected.protocol, self.trial, None if self.splits is None else Path(self.splits)
        if splits is not None:
            protocol = replace(protocol, split_clause=_SPLITS_FILE_CLAUSE)
        elif self.is_pretrained and source.layout == RegDB.name and self.count is None:
            number = 1 if number is None else number
            protocol = replace(protocol, split_clause=f"{protocol.split_clause}. {_ONE_MODEL_CLAUSE.format(number)}")
        if number is None:
            trials = selected.build_trials(self.count, seed, splits)
        else:
            trials = [selected.build_single_trial(number, seed, splits)]
        return TrialSetup(
            source.dataset, source, trials, protocol.description, protocol.name, seed, protocol.split_clause
        )

    def _copy_setup(self, reference: RunReference, source: Source, workspace: Workspace) -> TrialSetup:
        if (self.seed, self.splits, self.protocol) != (None, None, None):
            raise UserError(
                t"{Option('like')} takes its trials from a run.",
                t"Omit {Option('seed')}, {Option('splits')} and {Option('protocol')}.",
            )
        dataset, matches = source.dataset, workspace.load_catalog().find_runs(reference)
        run = next((run for run in matches if run.dataset.key == dataset.key), None)
        if run is None:
            raise UserError(
                f"'{matches[0].name}' is not a run of {dataset.name}.",
                "Give a run on the same images." if dataset.encoded_images else t"Add its {Option('dataset')}.",
            )
        metadata, trials = run.metadata, [result.unpooled_trial for result in run.results]
        check_trial_count(self.count, len(trials), f"'{run.name}'")
        trials = list(select_trial(trials, self.trial, f"'{run.name}'"))
        if metadata.algorithm == IMPORTED:  # it stored only the training images that its file had
            protocol = next((p for p in source.protocols if p.name == metadata.protocol_name), source.protocol)
            trials = [replace(t, train=protocol.find_train_indices(t.queries, t.gallery)) for t in trials]
        # The run's result file may have supplied cameras, outfits or tracklets.
        rule_columns = {name: cells for name, cells in run.labels.columns.items() if name in RULE_COLUMNS}
        columns = {**dataset.columns, **rule_columns}
        dataset = replace(dataset, cameras=run.labels.cameras, columns=columns, stored_digest=dataset.digest)
        return TrialSetup(
            dataset, source, trials[: self.count], metadata.protocol, metadata.protocol_name, metadata.seed
        )


def open_source(
    data: FilePath | Source,
    workspace: Workspace,
    layout: str | None = None,
    unknown_labels: Collection[str] = (),
    input_paths: Collection[Path] = (),
    sequence_config: SequenceConfig = DEFAULT_CONFIG,
) -> Source:
    """Open a directory, zip or manifest, or else a stored dataset. Unchanged images are not hashed again."""
    if isinstance(data, Source):
        return data
    name = os.fspath(data)
    if not os.path.exists(os.path.expanduser(name)):  # noqa: PTH110, PTH111 (Path's methods raise on invalid names)
        catalog = workspace.load_catalog()
        if catalog.find_datasets(name):
            if layout is not None or not all(map(is_unknown_person, unknown_labels)):
                option = Option("unknown_labels") if layout is None else get_layout_option(layout, with_value=False)
                raise UserError(f"{name} is stored with its layout.", t"Omit {option}, or give its directory.")
            sequence_config.reject_options(f"{name} is stored with its labels", "tracks", "detections", "ids")
            return workspace.load_source(name)
        if names := ", ".join(dict.fromkeys(d.name for d in catalog.datasets.values() if d.has_images)):
            raise UserError(f"{name} does not exist.", f"Check the path, or name a stored dataset: {names[:500]}.")
    sequence_config = replace(sequence_config, stored_gaps=_find_stored_gaps(workspace))
    source = load_dataset(name, layout, unknown_labels, input_paths, sequence_config)
    cache_name = get_checksum_cache_name(source.dataset)
    key = cache_name and workspace.find_cache_owner(cache_name)
    if cache_name and key and (checksums := workspace.get_cache(key).get(cache_name)) is not None:
        return source.with_dataset(replace(source.dataset, stored_digest=ContentDigest(key, checksums)))
    return source


def _find_stored_gaps(workspace: Workspace) -> dict[str, set[int]]:
    """Return the gaps of the re-association runs on each origin's datasets."""
    catalog = workspace.load_catalog()
    runs = [run for run in catalog.runs if isinstance(run.metadata.tags.get(GAP_TAG), int)]
    return {
        origin: gaps
        for origin, dataset_keys in catalog.origins.items()
        if (gaps := {int(run.metadata.tags[GAP_TAG]) for run in runs if run.dataset.key in dataset_keys})
    }


def get_checksum_cache_name(dataset: Dataset) -> str | None:
    """The cache entry for the images' checksums. Its name changes with any file's size or timestamp."""
    fingerprint = getattr(dataset.encoded_images, "fingerprint", None)
    return fingerprint and f"files-{compute_key(fingerprint, dataset.serialized_labels.decode())}"
