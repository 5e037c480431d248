"""How a dataset was read, and what each matcher would cost on it, before anything runs."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset
from core.datasets.images import Images
from core.datasets.sequences.config import BOX_SOURCE_COLUMN, FRAME_COLUMN, SequenceConfig
from core.datasets.sequences.reassociation import iter_gap_sources
from core.datasets.source import Source, count_identities
from core.errors import UserError
from core.matchers.registry import SUMMARIES
from core.pipeline.cost import create_default_matcher, format_cost, format_duration, is_feasible, measure_workload
from core.pipeline.trial_runner import build_training
from core.pipeline.trial_setup import SplitConfig, TrialSetup
from core.workspace.workspace import Workspace

_SAMPLE_IDENTITY_COUNT, _SAMPLES_PER_IDENTITY = 4, 3
_STARTUP_SECONDS = 3


@dataclass(frozen=True)
class MatcherEstimate:
    """For default settings. `remark` is the duration, or else the reason why the matcher cannot run."""

    name: str
    summary: str
    remark: str
    is_feasible: bool
    has_features: bool = False


@dataclass(frozen=True, eq=False)
class SampleImage:
    name: str
    person_id: str
    camera: str
    frame: str
    pixels: Array


@dataclass(frozen=True, eq=False)
class DatasetPreview:
    """samples: grouped by identity. matchers: the most accurate first."""

    title: str
    layout: str
    image_count: int
    identity_count: int
    camera_count: int
    protocol: str
    trial_count: int
    has_tracks: bool
    has_boxes: bool
    notes: tuple[str, ...]
    samples: list[list[SampleImage]]
    matchers: list[MatcherEstimate]


def preview_dataset(
    source: Source, workspace: Workspace, split_config: SplitConfig, sequence_config: SequenceConfig
) -> DatasetPreview:
    source, *_ = iter_gap_sources(source, sequence_config)
    setup = split_config.build_setup(source, workspace)
    dataset, images = source.dataset, Images(source.dataset)
    return DatasetPreview(
        title=dataset.title,
        layout=source.layout,
        image_count=len(dataset),
        identity_count=count_identities(dataset),
        camera_count=int(dataset.camera_codes.max()) + 1,
        protocol=setup.protocol,
        trial_count=len(setup.trials),
        has_tracks=source.protocol.rule.frame_gap > 0,
        has_boxes=BOX_SOURCE_COLUMN in dataset.columns,
        notes=source.notes,
        samples=_sample_images(dataset, images, setup),
        matchers=[_estimate_matcher(name, images, setup) for name in SUMMARIES],
    )


def _sample_images(dataset: Dataset, images: Images, setup: TrialSetup) -> list[list[SampleImage]]:
    """Select evenly spaced query identities, each in as many cameras as possible, or along its whole track."""
    frames = dataset.columns.get(FRAME_COLUMN) if setup.trials[0].rule.frame_gap else None
    person_codes, groups = np.unique(dataset.person_codes[setup.trials[0].queries]), []
    for code in person_codes[:: max(1, len(person_codes) // _SAMPLE_IDENTITY_COUNT)][:_SAMPLE_IDENTITY_COUNT]:
        indices = np.flatnonzero(dataset.person_codes == code)
        preferred = indices[np.unique(dataset.camera_codes[indices], return_index=True)[1]]
        if frames:
            indices = indices[np.argsort([int(frames[index]) for index in indices.tolist()])]
            preferred = indices[np.linspace(0, len(indices) - 1, _SAMPLES_PER_IDENTITY).astype(int)]
        group = []
        for index in list(dict.fromkeys([*preferred.tolist(), *indices.tolist()]))[:_SAMPLES_PER_IDENTITY]:
            labels = dataset.names[index], dataset.person_ids[index], dataset.cameras[index]
            group.append(SampleImage(*labels, frames[index] if frames else "", images.read_image(index)))
        groups.append(group)
    return groups


def _estimate_matcher(name: str, images: Images, setup: TrialSetup) -> MatcherEstimate:
    matcher, workload = create_default_matcher(name, images), measure_workload(images, setup.trials)
    try:
        matcher.check(build_training(setup.dataset, setup.trials[0], setup.seed))
    except UserError:
        return MatcherEstimate(name, SUMMARIES[name], "needs training people, which this dataset lacks", False)
    cost = matcher.cost(workload)
    if not is_feasible(cost, workload):
        return MatcherEstimate(name, SUMMARIES[name], f"too large for this computer: {format_cost(cost)}", False)
    duration = format_duration(_STARTUP_SECONDS + cost.seconds)
    return MatcherEstimate(name, SUMMARIES[name], f"about {duration}", True, matcher.has_features)
