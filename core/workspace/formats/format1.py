"""The read adapter for format 1. It derives or approximates what only format 2 stores."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.datasets.labels import find_grouping_conflict
from core.datasets.name_parsing import parse_image_names
from core.datasets.protocols import build_camera_protocol, build_fixed_protocol
from core.datasets.source import Source
from core.datasets.variants import build_source
from core.errors import UserError
from core.metrics.retrieval import RetrievalMetrics
from core.ranking.pair_thresholds import compute_pair_thresholds, mask_true_matches
from core.ranking.results import DEFAULT_MASK_THRESHOLD, TOP_K, Matches, Remainder
from core.workspace.database import Connection, open_database, read_first_row
from core.workspace.formats.format2 import Table, read_common_tables, read_run_row
from core.workspace.formats.schema import Header, encode_outline
from core.workspace.metadata import IMPORTED, TrialKeys, TrialResult

_BATCH_BYTES = 16 * 2**20
_MAX_TRUNCATED_FRACTION = 0.02
_IMPORTED_UNITS = {"cosine": "cosine", "euclidean": "squared distance", "distances": "distance"}
_RULE_SQL = """if(pool_people, '{"pool_people": true}', '{}'), '{}'"""
_FIXED_SPLIT_PREFIX = "One fixed split"


def read_header(database: Connection, path: Path) -> Header:
    row, results = read_run_row(database), read_results(database, path)
    queries = np.concatenate([result.trial.queries for result in results])
    person_codes = _read_person_codes(path.parents[1], row["dataset_key"])[queries]
    metrics = RetrievalMetrics.from_matches([result.ranking.matches for result in results], person_codes)
    trial_keys = tuple(TrialKeys(result.trial.number, result.trial.key, result.work_key) for result in results)
    return row, encode_outline(trial_keys, sum(result.seconds for result in results), metrics)


def read_results(database: Connection, path: Path) -> list[TrialResult]:
    """The remainder is approximated from the top scores and the moments of the full rows."""
    row = read_run_row(database)
    person_codes, parameters = _read_person_codes(path.parents[1], row["dataset_key"]), row["parameters"]

    def build_remainder(trial: Trial, queries: Table, scores: Array, matches: Matches) -> Remainder:
        match_scores = scores[matches.query_rows, np.minimum(matches.ranks, TOP_K) - 1]
        return Remainder(
            candidates=np.empty((len(scores), 0), np.int32),
            scores=np.empty((len(scores), 0)),
            mask_thresholds=np.full(len(scores), DEFAULT_MASK_THRESHOLD),
            non_mated_mean=queries["row_mean"],
            non_mated_std=queries["row_std"],
            match_scores=np.where(matches.ranks <= TOP_K, match_scores, -np.inf),
            pair_thresholds=_estimate_pair_thresholds(trial, person_codes[trial.gallery], scores, matches),
            pairs_sampled=False,
            unit=_IMPORTED_UNITS.get(parameters.get("metric", parameters.get("kind", "")), "score"),
            is_approximate=True,
        )

    return read_common_tables(database, _RULE_SQL, build_remainder)


def _estimate_pair_thresholds(trial: Trial, gallery_codes: Array, scores: Array, matches: Matches) -> Array:
    """A threshold is NaN unless nearly every query's stored scores extend below it."""
    gallery_codes = gallery_codes[gallery_codes >= 0]
    column_count = len(np.unique(gallery_codes) if trial.rule.pool_identities else gallery_codes)
    pair_count = len(scores) * column_count - len(matches.ranks)
    thresholds = compute_pair_thresholds(mask_true_matches(scores, matches), np.empty(0), 1, pair_count)
    truncated_fractions = (scores[:, -1] >= thresholds[:, None]).mean(axis=1) * (column_count > TOP_K)
    return np.where(truncated_fractions <= _MAX_TRUNCATED_FRACTION, thresholds, np.nan)


@lru_cache(maxsize=4)
def _read_person_codes(directory: Path, dataset_key: str) -> Array:
    with open_database(directory / "datasets" / f"{dataset_key}.duckdb") as database:
        person_ids = database.execute("SELECT person FROM images").fetchnumpy()["person"].tolist()
    return Dataset("", person_ids, person_ids, ()).person_codes


def read_source(database: Connection, path: Path, dataset: Dataset) -> Source | None:
    """Format 1 stores no protocol. Return one that reproduces the run's first trial and description, if any does."""
    row, parsed_names = read_run_row(database), parse_image_names(dataset.names)
    # Format 1 lost the cameras of some benchmarks.
    if row["algorithm"] == IMPORTED or (parsed_names and find_grouping_conflict(dataset.cameras, parsed_names.cameras)):
        return None
    trial = read_results(database, path)[0].trial
    subsets = trial.train, trial.queries, trial.gallery
    train_mask, query_mask, gallery_mask = (np.isin(np.arange(len(dataset)), indices) for indices in subsets)
    for protocol in (
        build_camera_protocol(dataset),
        build_fixed_protocol(dataset, train_mask, query_mask, gallery_mask),
    ):
        if protocol.fixed_train_mask is None:
            rebuilt = protocol.build_trial(1, {dataset.person_ids[query] for query in trial.queries})
            has_description = row["protocol"].endswith(f"; {protocol.query_clause}.")
        else:
            rebuilt, has_description = protocol.build_fixed_trial(), row["protocol"].startswith(_FIXED_SPLIT_PREFIX)
        if has_description and rebuilt.key == trial.key and np.array_equal(rebuilt.train, trial.train):
            return build_source("stored", [protocol])
    return None


def list_image_batches(database: Connection, path: Path, image_count: int) -> list[tuple[int, str]]:
    """All images are in one table, which is read in ranges."""
    size = max(1, image_count * _BATCH_BYTES // path.stat().st_size)
    starts = range(0, image_count, size)
    return [(start, f"pictures WHERE image >= {start} AND image < {start + size}") for start in starts]


def read_cached_array(directory: Path, dataset_key: str, name: str) -> Array | None:
    if (path := directory / "descriptors" / f"{dataset_key}-{name}.duckdb").exists():
        with suppress(UserError), open_database(path) as database:
            layout = read_first_row(database, "layout")
            content = b"".join(chunk for (chunk,) in database.execute("SELECT bytes FROM descriptors").fetchall())
            return np.frombuffer(content, layout["dtype"]).reshape(layout["shape"])
    return None
