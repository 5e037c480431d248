"""The read adapter for format 2. Rows are read in insertion order, which DuckDB preserves."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Rule, Trial
from core.datasets.protocols import Protocol
from core.datasets.source import Source
from core.ranking.results import TOP_K, Matches, Ranking, Remainder
from core.workspace.database import Connection, has_table, read_first_row, read_format_version
from core.workspace.formats.schema import CAMERA_COLUMN, JSON_COLUMNS, PROTOCOL_MASKS, REMAINDER_COLUMNS, Header
from core.workspace.metadata import TrialResult

type Table = dict[str, Array]
type RemainderBuilder = Callable[[Trial, Table, Array, Matches], Remainder]
"""Takes a trial, its rows of `queries`, its top scores and its true matches."""


def read_header(database: Connection, path: Path) -> Header:
    row = read_run_row(database)
    return row, json.loads(row.pop("outline"))


def read_run_row(database: Connection) -> dict[str, Any]:
    row: dict[str, Any] = read_first_row(database, "run") | {"format": read_format_version(database)}
    return row | {column: json.loads(row[column]) for column in JSON_COLUMNS if column in row}


def read_results(database: Connection, path: Path) -> list[TrialResult]:
    """Every trial, without its model arrays."""
    rows = database.execute("SELECT trial, unit, pair_thresholds, pairs_sampled FROM trials").fetchall()
    trial_rows = {row[0]: row[1:] for row in rows}
    extra_candidates = _read_by_trial(database, "further_answers", "image, score")
    match_scores = _read_by_trial(database, "matches", "score")

    def build_remainder(trial: Trial, queries: Table, scores: Array, matches: Matches) -> Remainder:
        unit, pair_thresholds, pairs_sampled = trial_rows[trial.number]
        counts = queries["further_count"]
        candidates = extra_candidates.get(trial.number, {"image": counts[:0], "score": counts[:0]})
        return Remainder(
            *_pad_candidates(candidates, counts, counts.max()),
            **{attribute: queries[column] for column, attribute in REMAINDER_COLUMNS.items()},  # type: ignore[arg-type]
            match_scores=match_scores[trial.number]["score"],
            pair_thresholds=np.array(json.loads(pair_thresholds), float),
            pairs_sampled=pairs_sampled,
            unit=unit,
        )

    return read_common_tables(database, "rule, facts", build_remainder)


def read_common_tables(database: Connection, rule_sql: str, build_remainder: RemainderBuilder) -> list[TrialResult]:
    """Read the tables that all formats have. `rule_sql` selects the JSON of a trial's rule and scorer metadata."""
    trial_rows = database.execute(f"SELECT trial, work_key, seconds, {rule_sql} FROM trials").fetchall()
    training = _read_by_trial(database, "training", "image")
    unused = "trial, average_precision, trapezoid_average_precision, inverse_negative_penalty"
    queries_by_trial = _read_by_trial(database, "queries", f"* EXCLUDE ({unused})")
    candidates_by_trial = _read_by_trial(database, "answers", "image, score")
    matches_by_trial = _read_by_trial(database, "matches", "image, rank")
    gallery_by_trial = _read_by_trial(database, "gallery", "* EXCLUDE trial")
    arrays = read_arrays(database, "arrays")
    results = []
    for number, work_key, seconds, rule, metadata in trial_rows:
        queries, gallery, match_rows = queries_by_trial[number], gallery_by_trial[number], matches_by_trial[number]
        train = training[number]["image"] if number in training else np.empty(0, np.int32)
        trial = Trial(number, train, queries["query"], gallery["image"], Rule.from_json(rule))
        candidates, scores = _pad_candidates(candidates_by_trial[number], queries["answer_count"], TOP_K)
        identity_ranks = queries["first_rank"].clip(0).astype(np.int32) if trial.rule.rank_identities else None
        offsets = np.append(0, np.cumsum(queries["match_count"]))
        matches = Matches(offsets, match_rows["image"], match_rows["rank"], identity_ranks)
        ranking = Ranking(
            candidates=candidates,
            scores=scores,
            row_mean=queries["row_mean"],
            row_std=queries["row_std"],
            matches=matches,
            best_queries=np.column_stack([gallery["best_query"], gallery["second_query"]]),
            best_query_scores=np.column_stack([gallery["best_score"], gallery["second_score"]]),
            remainder=build_remainder(trial, queries, scores, matches),
        )
        results.append(TrialResult(work_key, trial, ranking, seconds, {}, arrays.get(number, {}), json.loads(metadata)))
    return results


def _read_by_trial(database: Connection, table: str, columns: str) -> dict[int, Table]:
    """NULL is read as NaN or -1."""
    data: dict[str, Any] = database.execute(f"SELECT trial, {columns} FROM {table}").fetchnumpy()
    trial_numbers = data.pop("trial")
    data = {name: np.ma.filled(values, np.nan if values.dtype.kind == "f" else -1) for name, values in data.items()}
    return {
        int(trial_numbers[start]): {name: values[start:stop] for name, values in data.items()}
        for start, stop in pairwise(np.flatnonzero(np.diff(trial_numbers, prepend=-1, append=-1)))
    }


def _pad_candidates(candidates: Table, counts: Array, width: int) -> tuple[Array, Array]:
    """Return (queries, width) image indices and scores, padded with -1 and NaN."""
    mask = np.arange(width) < counts[:, None]
    images, scores = np.full(mask.shape, -1, np.int32), np.full(mask.shape, np.nan)
    images[mask], scores[mask] = candidates["image"], candidates["score"]
    return images, scores


def read_arrays(database: Connection, table: str) -> dict[int, dict[str, Array]]:
    """By trial number and array name."""
    arrays: dict[int, dict[str, Array]] = {}
    if has_table(database, table):
        for number, name, dtype, shape, content in database.execute(f"FROM {table}").fetchall():
            arrays.setdefault(number, {})[name] = np.frombuffer(content, dtype).reshape(shape)
    return arrays


def read_labels(database: Connection, dataset: Dataset, include_run_columns: bool = True) -> Dataset:
    """Return `dataset` with the columns and cameras that the run stores."""
    query = f"SELECT name, own, entries FROM columns WHERE {include_run_columns} OR NOT own"
    if not (rows := database.execute(query).fetchall() if has_table(database, "columns") else []):
        return dataset
    source_columns = {name: cells for name, is_run_column, cells in rows if not is_run_column}
    run_columns = {name: cells for name, is_run_column, cells in rows if is_run_column}
    cameras = run_columns.pop(CAMERA_COLUMN, dataset.cameras)
    return replace(dataset, cameras=cameras, columns=source_columns | run_columns)


def is_diagonal_import(scorer_metadata: dict[str, Any], dataset: Dataset) -> bool:
    """Runs stored by releases up to 0.2 have no flag, only generated image names."""
    return "diagonal" in scorer_metadata or bool(re.fullmatch(r"trial 1/query .* \(\w{6}\)", dataset.names[0]))


def read_source(database: Connection, path: Path, dataset: Dataset) -> Source | None:
    """Return the dataset's protocols as the run stores them, or None if it stores none."""
    if not has_table(database, "protocols"):
        return None
    dataset = read_labels(database, dataset, include_run_columns=False)
    subsets: dict[str, dict[int, Table]] = defaultdict(lambda: defaultdict(dict))
    for name, number, subset, indices in database.execute("FROM protocol_images").fetchall():
        subsets[name][number][subset] = np.array(indices, np.intp)
    protocols, rows = [], database.execute("FROM protocols").fetchall()
    for name, _, split_clause, query_clause, rule in rows:
        trials = subsets[name]
        fields: dict[str, Any] = {
            PROTOCOL_MASKS[subset]: np.isin(np.arange(len(dataset)), indices)
            for subset, indices in trials.pop(0).items()
        }
        fields["official_test_ids"] = [
            {dataset.person_ids[index] for index in trial["tested"]} for trial in trials.values() if "tested" in trial
        ]
        fields["predefined_trials"] = [
            Trial(number, trial["train"], trial["queries"], trial["gallery"])
            for number, trial in trials.items()
            if "train" in trial
        ]
        protocols.append(Protocol(dataset, split_clause, query_clause, rule=Rule.from_json(rule), name=name, **fields))
    text = database.execute("FROM manifest").fetchall()[0][0] if has_table(database, "manifest") else ""
    return Source(rows[0][1], protocols[0], variants=tuple(protocols[1:]), manifest_text=text)


def list_image_batches(database: Connection, path: Path, image_count: int) -> list[tuple[int, str]]:
    """Return each batch's first image index and the SQL relation that holds it."""
    starts = [int(start) for (start,) in database.execute("FROM batch_starts").fetchall()]
    return [(start, f"batches.from_{start}") for start in starts]
