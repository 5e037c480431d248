"""Stored runs and datasets, loaded lazily."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from core.ambiguity.measures import BASIC_DESCRIPTORS, Descriptor, QueryResults
from core.arrays import Array
from core.datasets.dataset import Dataset
from core.datasets.encoded_images import EncodedImages
from core.datasets.sequences.config import LOCAL_PROTOCOLS
from core.errors import UserError
from core.metrics.retrieval import RetrievalMetrics, SampleSizes, estimate_sample_sizes
from core.workspace import dataset_file
from core.workspace.cache import DiskCache
from core.workspace.database import open_database, read_columns
from core.workspace.formats import format2, open_with_adapter
from core.workspace.formats.writer import build_result_tables
from core.workspace.locking import WorkspaceLock
from core.workspace.metadata import DatasetMetadata, RunMetadata, TrialResult

_OUTCOME_COLUMNS = "trial", "query", "first_rank", "average_precision", "inverse_negative_penalty", "ambiguity"
_DESCRIPTOR_LOCK = threading.Lock()


class StoredDataset:
    writes_cache = True
    """Whether descriptors that are computed on first use are saved. A read-only dashboard disables it."""

    def __init__(self, directory: Path, metadata: DatasetMetadata) -> None:
        self.metadata, self.path = metadata, directory / "datasets" / f"{metadata.key}.duckdb"
        self.key, self.title, self.has_images = metadata.key, metadata.title, metadata.has_images
        self._lock = WorkspaceLock(directory)
        self._cache = DiskCache(self._lock, self.key)
        self._descriptors: dict[str, Array] = {}

    @cached_property
    def labels(self) -> Dataset:
        return dataset_file.read_dataset(self.path, self.metadata)

    def read_images(self, indices: Iterable[int]) -> dict[int, bytes]:
        images = self.labels.encoded_images
        return images.read_images(sorted(map(int, indices))) if isinstance(images, EncodedImages) else {}

    def get_descriptor(self, name: Descriptor) -> Array:
        """On a cache miss, its group of descriptors is computed from the images."""
        if name not in self._descriptors:
            if (cached := self._cache.get(name)) is not None:
                self._descriptors[name] = cached
            else:
                with _DESCRIPTOR_LOCK:
                    if name not in self._descriptors:
                        self._compute_descriptors(name)
        return self._descriptors[name]

    def _compute_descriptors(self, name: Descriptor) -> None:
        from core.ambiguity.descriptors import compute_appearance_descriptors, compute_basic_descriptors

        compute = compute_basic_descriptors if name in BASIC_DESCRIPTORS else compute_appearance_descriptors
        self._descriptors |= (computed := compute(self.labels))
        if self.writes_cache and self.path.exists():
            with suppress(UserError), self._lock.acquire():  # a read-only workspace still opens
                for descriptor, values in computed.items() if self.path.exists() else ():  # it may have been removed
                    self._cache.put(descriptor, values)


class Run:
    """Arrays have one row per scored query, trial after trial. Queries without a true match are skipped.

    The attributes that `__init__` sets come from the catalog; the properties read the file on first use.
    splits: trial numbers by (split key, count of earlier trials with that key).
    """

    def __init__(self, path: Path, metadata: RunMetadata, metrics: RetrievalMetrics, dataset: StoredDataset) -> None:
        self._get_outcomes = cache(partial(_read_outcomes, path))
        if metrics.sample_size_source is None or "diagonal" in metadata.scorer_metadata:
            get_sample_sizes = partial(_compute_sample_sizes, self._get_outcomes, metadata, dataset)
            metrics = replace(metrics, sample_size_source=get_sample_sizes)
        self.path, self.metadata, self.metrics, self.dataset = path, metadata, metrics, dataset
        self.name = metadata.name
        self.splits: dict[tuple[str, int], int] = {}
        counts = Counter[str]()
        for number, split_key, _ in metadata.trial_keys:
            self.splits[split_key, counts[split_key]] = number
            counts[split_key] += 1

    def with_result(self, result: TrialResult, person_codes: Array) -> Run:
        """Return a run that consists of `result` alone. `person_codes` are those of its queries."""
        trial_keys = tuple(keys for keys in self.metadata.trial_keys if keys.number == result.trial.number)
        metrics = RetrievalMetrics.from_matches([result.ranking.matches], person_codes)
        run = Run(self.path, replace(self.metadata, trial_keys=trial_keys), metrics, self.dataset)
        run.results, run.outcomes = [result], _select_outcomes(build_result_tables([result])["queries"])
        return run

    def __len__(self) -> int:
        return self.metrics.queries

    @cached_property
    def labels(self) -> Dataset:
        """The dataset with this run's extra columns and cameras."""
        dataset = self.dataset.labels
        with open_database(self.path) as database:
            return format2.read_labels(database, dataset)

    @property
    def has_cameras(self) -> bool:
        """Whether there are several cameras, so that matches from the query's own camera are excluded."""
        if self.metadata.protocol_name in LOCAL_PROTOCOLS:
            return True
        return bool(self.dataset.labels.camera_codes.max() > 0 or self.labels.camera_codes.max() > 0)

    @property
    def is_diagonal_import(self) -> bool:
        return format2.is_diagonal_import(self.metadata.scorer_metadata, self.dataset.labels)

    @cached_property
    def results(self) -> list[TrialResult]:
        return read_results(self.path)

    @cached_property
    def model_arrays(self) -> dict[int, dict[str, Array]]:
        return read_model_arrays(self.path)

    @cached_property
    def outcomes(self) -> dict[str, Array]:
        """The columns that a summary and a paired test need, at a hundredth of the memory of `results`.

        `ambiguity` is that of the default configuration, or -1 if it is not stored.
        """
        return self._get_outcomes()

    def read_top1_images(self) -> Array:
        """Each scored query's top-1 image, without loading `results`."""
        query = """SELECT coalesce(image, -1) AS image FROM queries LEFT JOIN (FROM answers WHERE rank = 1)
            USING (trial, query) WHERE match_count > 0 ORDER BY queries.rowid"""
        with open_database(self.path) as database:
            return np.asarray(database.execute(query).fetchnumpy()["image"])

    @cached_property
    def all_queries(self) -> Array:
        """Image indices, including those of skipped queries."""
        return np.concatenate([result.trial.queries for result in self.results])

    @cached_property
    def scored_mask(self) -> Array:
        """Selects the scored queries from `all_queries`."""
        return np.concatenate([result.ranking.matches.counts > 0 for result in self.results])

    @property
    def trial_numbers(self) -> Array:
        return self.outcomes["trial"]

    @property
    def queries(self) -> Array:
        return self.outcomes["query"]

    @cached_property
    def person_codes(self) -> Array:
        return self.dataset.labels.person_codes[self.queries]

    @property
    def first_ranks(self) -> Array:
        return self.outcomes["first_rank"]

    @cached_property
    def first_matches(self) -> Array:
        return self._concatenate_trials(lambda result: result.ranking.matches.first_images)

    @property
    def average_precisions(self) -> Array:
        return self.outcomes["average_precision"]

    @cached_property
    def query_results(self) -> QueryResults:
        return QueryResults(
            queries=self.queries,
            candidates=self._concatenate_trials(lambda result: result.ranking.candidates),
            scores=self._concatenate_trials(lambda result: result.ranking.scores),
            row_std=self._concatenate_trials(lambda result: result.ranking.row_std),
            competing_scores=self._concatenate_trials(_get_competing_scores),
        )

    def _concatenate_trials(self, get_values: Callable[[TrialResult], Array]) -> Array:
        values = np.concatenate([get_values(result) for result in self.results])
        return values[self.scored_mask] if self.metrics.skipped else values


def _read_outcomes(path: Path) -> dict[str, Array]:
    return _select_outcomes(read_columns(path, "queries", ("match_count", *_OUTCOME_COLUMNS)))


def _compute_sample_sizes(
    get_outcomes: Callable[[], dict[str, Array]], metadata: RunMetadata, dataset: StoredDataset
) -> SampleSizes:
    """For a run that an earlier release stored without them, or whose identities are unknown.

    The matrices of a diagonal stack may all have the same identities, so together they count as one.
    """
    _, queries, first_ranks, precisions, penalties, _ = get_outcomes().values()
    if not format2.is_diagonal_import(metadata.scorer_metadata, dataset.labels):
        return estimate_sample_sizes(first_ranks, precisions, penalties, dataset.labels.person_codes[queries])
    sizes = estimate_sample_sizes(first_ranks, precisions, penalties, np.arange(len(queries)))
    count = len(metadata.trial_keys)
    return {"cmc": [size / count for size in sizes["cmc"]], "map": sizes["map"] / count, "minp": sizes["minp"] / count}


def _select_outcomes(table: Mapping[str, Any]) -> dict[str, Array]:
    mask = table["match_count"] > 0
    return {name: np.ma.filled(table[name][mask], -1) for name in _OUTCOME_COLUMNS if name in table}


def _get_competing_scores(result: TrialResult) -> Array:
    """For each query, the best score that any other query has with its top-1 candidate."""
    trial, ranking = result.trial, result.ranking
    column_by_image = np.zeros(trial.gallery.max() + 1, int)
    column_by_image[trial.gallery] = np.arange(len(trial.gallery))
    top1_columns = column_by_image[ranking.candidates[:, 0]]
    is_best_query = ranking.best_queries[top1_columns, 0] == trial.queries
    return ranking.best_query_scores[top1_columns, is_best_query.astype(int)]


def read_results(path: Path) -> list[TrialResult]:
    """Read a run or checkpoint file, without its model arrays."""
    with open_with_adapter(path) as (database, adapter):
        return adapter.read_results(database, path)


def read_model_arrays(path: Path) -> dict[int, dict[str, Array]]:
    with open_database(path) as database:
        return format2.read_arrays(database, "model_arrays")
