"""Builds the tables of a run file in the current format. A checkpoint file has the result tables of one trial."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset
from core.datasets.protocols import Protocol
from core.datasets.source import Source
from core.workspace.database import Tables
from core.workspace.formats.schema import CAMERA_COLUMN, PROTOCOL_MASKS, REMAINDER_COLUMNS
from core.workspace.metadata import TrialResult


def build_result_tables(results: Sequence[TrialResult]) -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = {}
    tables_per_trial = [_build_trial_tables(result) for result in results]
    trial_numbers = np.array([result.trial.number for result in results], np.int32)
    for name, columns in tables_per_trial[0].items():
        chunks = [trial_tables[name] for trial_tables in tables_per_trial]
        tables[name] = {"trial": np.repeat(trial_numbers, [len(next(iter(chunk.values()))) for chunk in chunks])}
        for column, values in columns.items():
            concatenate = np.ma.concatenate if np.ma.isMaskedArray(values) else np.concatenate
            tables[name][column] = concatenate([chunk[column] for chunk in chunks])
    for name in ("model_arrays", "arrays"):
        rows = [
            (result.trial.number, array_name, array.dtype.str, np.array(array.shape, np.int64), array.tobytes())
            for result in results
            for array_name, array in getattr(result, name).items()
        ]
        tables |= _build_table(name, ("trial", "name", "dtype", "shape", "bytes"), rows)
    return tables


def _build_trial_tables(result: TrialResult) -> dict[str, dict[str, Array]]:
    trial, ranking = result.trial, result.ranking
    matches, remainder = ranking.matches, ranking.remainder
    queries = trial.queries.astype(np.int32)
    candidate_mask, remainder_mask = ranking.candidates >= 0, remainder.candidates >= 0
    query_rows, rank_indices = np.nonzero(candidate_mask)
    best_queries = np.ma.masked_less(ranking.best_queries, 0)
    pair_thresholds = [None if np.isnan(score) else score for score in remainder.pair_thresholds.tolist()]
    trial_row = {
        "work_key": result.work_key,
        "pool_people": trial.rule.pool_identities,
        "seconds": result.seconds,
        "rule": trial.rule.to_json(),
        "facts": json.dumps(result.scorer_metadata),
        "unit": remainder.unit,
        "pair_thresholds": json.dumps(pair_thresholds),
        "pairs_sampled": remainder.pairs_sampled,
    }
    return {
        "trials": {column: np.array([value]) for column, value in trial_row.items()},
        "training": {"image": trial.train.astype(np.int32)},
        "queries": {
            "query": queries,
            "first_rank": np.ma.masked_equal(matches.first_ranks, 0),
            "average_precision": matches.average_precisions,
            "trapezoid_average_precision": matches.trapezoid_average_precisions,
            "inverse_negative_penalty": matches.inverse_negative_penalties,
            "row_mean": ranking.row_mean,
            "row_std": ranking.row_std,
            "answer_count": candidate_mask.sum(axis=1, dtype=np.int32),
            "match_count": matches.counts.astype(np.int32),
            **{column: getattr(remainder, attribute) for column, attribute in REMAINDER_COLUMNS.items()},
            "further_count": remainder_mask.sum(axis=1, dtype=np.int32),
        },
        "answers": {
            "query": queries[query_rows],
            "rank": (rank_indices + 1).astype(np.int32),
            "image": ranking.candidates[candidate_mask],
            "score": ranking.scores[candidate_mask],
        },
        "matches": {
            "query": queries[matches.query_rows],
            "rank": matches.ranks,
            "image": matches.images,
            "score": remainder.match_scores,
        },
        "gallery": {
            "image": trial.gallery.astype(np.int32),
            "best_query": best_queries[:, 0],
            "best_score": ranking.best_query_scores[:, 0],
            "second_query": best_queries[:, 1],
            "second_score": ranking.best_query_scores[:, 1],
        },
        "further_answers": {
            "query": queries[np.nonzero(remainder_mask)[0]],
            "image": remainder.candidates[remainder_mask],
            "score": remainder.scores[remainder_mask],
        },
    }


def find_run_columns(dataset: Dataset, source: Source | None) -> dict[str, Sequence[str]]:
    """The columns in which `dataset` differs from the source's, such as the cameras of an imported file."""
    source_columns = source.dataset.columns if source else {}
    columns = {name: cells for name, cells in dataset.columns.items() if list(source_columns.get(name, ())) != [*cells]}
    if source and list(dataset.cameras) != list(source.dataset.cameras):
        columns[CAMERA_COLUMN] = dataset.cameras
    return columns


def build_source_tables(source: Source | None, run_columns: Mapping[str, Sequence[str]]) -> Tables:
    """These are stored per run, because two manifests may label the same images differently."""
    column_rows = [(name, True, list(cells)) for name, cells in run_columns.items()]
    protocol_rows, image_rows = [], []
    if source:
        column_rows += [(name, False, list(cells)) for name, cells in source.dataset.columns.items()]
        for protocol in source.protocols:
            clauses = protocol.split_clause, protocol.query_clause
            protocol_rows.append((protocol.name, source.layout, *clauses, protocol.rule.to_json()))
            image_rows += [(protocol.name, *row) for row in _list_protocol_images(protocol)]
    return (
        _build_table("columns", ("name", "own", "entries"), column_rows)
        | _build_table("protocols", ("name", "layout", "split", "search", "rule"), protocol_rows)
        | _build_table("protocol_images", ("protocol", "trial", "part", "images"), image_rows)
        | _build_table("manifest", ("text",), [(source.manifest_text,)] if source and source.manifest_text else [])
    )


def _list_protocol_images(protocol: Protocol) -> list[tuple[int, str, Array]]:
    """Rows of (trial number, or 0 for all trials; subset; image indices)."""
    masks = [(0, subset, getattr(protocol, attribute)) for subset, attribute in PROTOCOL_MASKS.items()]
    for number, person_ids in enumerate(protocol.official_test_ids, 1):
        masks.append((number, "tested", protocol.dataset.mask_person_ids(person_ids)))
    rows = [(number, subset, np.flatnonzero(mask)) for number, subset, mask in masks if mask is not None]
    for trial in protocol.predefined_trials:
        rows += [(trial.number, subset, getattr(trial, subset)) for subset in ("train", "queries", "gallery")]
    return [(number, subset, indices.astype(np.int32)) for number, subset, indices in rows]


def _build_table(name: str, header: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> dict[str, dict[str, Any]]:
    """A table without rows is omitted."""
    return {name: dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))} if rows else {}
