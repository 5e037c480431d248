"""Ranks corrupted copies of a stored run's queries against its unchanged gallery."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from core.arrays import Array
from core.datasets.images import resize_image
from core.errors import Option, UserError
from core.features import quality
from core.features.corruptions import Corruption
from core.networks.loading import ModelSources
from core.parallel import map_in_threads, split_range
from core.pipeline.replay import Replay
from core.progress import Progress
from core.workspace.images import load_images
from core.workspace.metadata import IMPORTED
from core.workspace.run import Run

_BATCH_SIZE = 2048  # queries whose decoded images are in memory at once
_QUALITY_BATCH_SIZE = 64


def measure_robustness(
    run: Run,
    corruptions: Sequence[Corruption],
    query_count: int | None,
    seed: int,
    model: ModelSources,
    progress: Progress,
) -> dict[str, Array]:
    """Return the columns of the run's `robustness` table. A `query_count` of None selects every query."""
    if run.metadata.algorithm == IMPORTED:
        raise UserError(
            f"'{run.name}' was imported, so there is no model to run on corrupted images.",
            t"Run the model on the dataset with `reidlens run` and {Option('model')}, and test that run.",
        )
    levels = [(corruption, level) for corruption in corruptions for level in corruption.levels]
    parts = []
    for trial_number, sample in sample_queries(run, query_count, seed).items():
        replay = Replay(run, trial_number, model, progress)
        batches = list(_iter_batches(replay, sample))
        with progress.track_task(f"Corrupting queries of trial {trial_number}", len(batches) * len(levels)) as advance:
            for queries in batches:
                for columns in _measure_batch(replay, queries, levels, seed):
                    parts.append(columns)
                    advance()
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def sample_queries(run: Run, query_count: int | None, seed: int) -> dict[int, Array]:
    """Return image indices by trial number. Each trial must be fitted again, so the sample fills the first ones."""
    remaining_count, samples = query_count or len(run), {}
    for result in run.results:
        queries = run.queries[run.trial_numbers == result.trial.number]
        if len(sample := np.random.default_rng(seed).permutation(queries)[:remaining_count]):
            samples[result.trial.number] = sample
            remaining_count -= len(sample)
    return samples


def _iter_batches(replay: Replay, sample: Array) -> Iterator[Array]:
    """Yield unpooled queries. The images of one pooled query are never split between batches."""
    dataset, trial = replay.dataset, replay.trial
    if trial.rule.pool_queries:
        groups = dataset.person_camera_codes
    else:
        groups = dataset.tracklet_codes if trial.rule.pool_tracklets else np.arange(len(dataset))
    queries = trial.queries[np.isin(groups[trial.queries], groups[sample])]
    if replay.run.metadata.is_transductive:  # its scores depend on the batch
        yield queries
        return
    _, group_indices, sizes = np.unique(groups[queries], return_inverse=True, return_counts=True)
    batch_numbers = ((sizes.cumsum() - 1) // _BATCH_SIZE)[group_indices]
    yield from (queries[batch_numbers == number] for number in np.unique(batch_numbers))


def _measure_batch(
    replay: Replay, queries: Array, levels: Sequence[tuple[Corruption, float]], seed: int
) -> Iterator[dict[str, Array]]:
    """The clean queries are ranked again, because a transductive run's stored ranks depend on all of its queries."""
    originals = load_images(replay.run.dataset, queries)
    trial, clean = replay.rank_queries(queries)
    is_scored = clean.matches.counts > 0
    scored_queries = trial.queries[is_scored]
    for corruption, level in levels:
        images = {index: corruption.corrupt_image(image, level, seed, index) for index, image in originals.items()}
        _, ranking = replay.rank_queries(queries, [images[index] for index in queries.tolist()])
        constants: dict[str, Any] = {"corruption": corruption.name, "level": float(level)}
        constants |= {"seed": seed, "trial": trial.number}
        yield {name: np.full(len(scored_queries), value) for name, value in constants.items()} | {
            "query": scored_queries,
            "first_rank": ranking.matches.first_ranks[is_scored],
            "average_precision": ranking.matches.average_precisions[is_scored],
            "clean_first_rank": clean.matches.first_ranks[is_scored],
            "clean_average_precision": clean.matches.average_precisions[is_scored],
            "quality": _compute_qualities([images[index] for index in scored_queries.tolist()], corruption),
        }


def _compute_qualities(images: Sequence[Array], corruption: Corruption) -> Array:
    if corruption.quality_metric is None:
        return np.full(len(images), np.nan)

    def compute_batch(rows: slice) -> Array:
        resized = np.stack([resize_image(image, quality.IMAGE_SIZE) for image in images[rows]])
        return quality.compute_quality_metrics([image.shape[:2] for image in images[rows]], resized)

    metrics = np.concatenate(map_in_threads(compute_batch, split_range(len(images), _QUALITY_BATCH_SIZE)))
    return metrics[:, quality.QUALITY_METRICS.index(corruption.quality_metric)]
