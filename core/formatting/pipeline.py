"""Log messages of the commands that store runs."""

from collections.abc import Iterator, Sequence

from core.datasets.dataset import Dataset, Trial
from core.datasets.source import Source, count_identities
from core.errors import Message, Option
from core.formatting.numbers import format_count
from core.formatting.runs import NO_CAMERAS, format_provenance
from core.metrics.retrieval import RetrievalMetrics
from core.workspace.catalog import Catalog
from core.workspace.metadata import RunMetadata


def format_setup(
    dataset: Dataset, source: Source | None, trials: Sequence[Trial], protocol_name: str, protocol: str
) -> Iterator[str]:
    if source:
        camera_count = int(dataset.camera_codes.max()) + 1
        cameras = format_count(camera_count, "camera") if camera_count else "no cameras"
        identities = f"{count_identities(dataset):,} people"
        yield f"{dataset.title}: read as {source.layout}; {len(dataset):,} images, {identities}, {cameras}."
    yield f"Protocol ({protocol_name}): {protocol}"
    if source and (names := [variant.name for variant in source.protocols if variant.name != protocol_name]):
        yield Message(t"Other protocols ({Option('protocol')}): {', '.join(names)}.")
    trial = trials[0]
    training = f"{len(trial.train):,} training images, " if len(trial.train) else ""
    subsets = f"{training}{len(trial.queries):,} queries and {len(trial.gallery):,} gallery images"
    yield f"Trials: {len(trials)}. The first has {subsets}."
    yield from source.notes if source else ()


def format_stored_run(metadata: RunMetadata, metrics: RetrievalMetrics, has_cameras: bool) -> list[str]:
    skipped = f" ({metrics.skipped:,} more skipped: no true match)" if metrics.skipped else ""
    result = f"the right person is first in {metrics.cmc[0]:.1%} of {metrics.queries:,} searches{skipped}"
    result += "" if has_cameras else f", with {NO_CAMERAS} to exclude same-camera matches"
    return [*format_provenance(metadata), f"Stored '{metadata.name}': {result}."]


def format_other_versions(catalog: Catalog, dataset_key: str) -> Iterator[str]:
    """Other versions may hold images that were deleted at the source."""
    for key, dataset in catalog.datasets.items():
        if key in catalog.get_older_versions(dataset_key):
            yield (
                f"An older version of this dataset, {key[:8]}, was read from the same path and keeps its images. "
                f"Delete it with `reidlens remove --dataset {key[:8]}`."
            )
        elif dataset_key in catalog.get_older_versions(key):
            yield f"A newer version of this dataset is stored as {dataset.name}, with the key {key[:8]}."
