"""Maps stored names, which never change, to attribute names. docs/reference/workspace.md lists the tables."""

import json
from typing import Any

import numpy as np

from core.metrics.retrieval import RetrievalMetrics
from core.workspace.metadata import RunMetadata, TrialKeys

JSON_COLUMNS = ("parameters", "steps", "tags", "facts")
REMAINDER_COLUMNS = {"mask_bar": "mask_thresholds", "stranger_mean": "non_mated_mean", "stranger_std": "non_mated_std"}
PROTOCOL_MASKS = {"searches": "query_mask", "searched": "gallery_mask", "fixed_train": "fixed_train_mask"}
CAMERA_COLUMN = "camera"
"""The row of the `columns` table that overrides the dataset's cameras for one run."""

_RUN_COLUMNS = {
    name: name
    for name in ("key", "name", "dataset_key", "algorithm", "parameters", "protocol", "protocol_name", "steps", "tags")
} | {
    "facts": "scorer_metadata",
    "uses_all_queries": "is_transductive",
    "dataset_name": "dataset_name",
    "source_key": "source_key",
    "algorithm_version": "algorithm_version",
    "seed": "seed",
    "ranks_only": "ranks_only",
    "product_version": "product_version",
    "created": "created",
    "given": "source_read_at",
}
_OUTLINE_KEYS = {
    "searches": "queries",
    "people": "identity_count",
    "skipped": "skipped",
    "mean_ap": "map",
    "trapezoid_mean_ap": "map_trapezoid",
    "mean_inp": "minp",
}

type Header = tuple[dict[str, Any], dict[str, Any]]
"""The `run` row, with its JSON decoded and with the file's `format`, and its `outline`."""


def encode_run_row(metadata: RunMetadata, metrics: RetrievalMetrics) -> dict[str, Any]:
    row = {column: getattr(metadata, attribute) for column, attribute in _RUN_COLUMNS.items()}
    row["outline"] = encode_outline(metadata.trial_keys, metadata.seconds, metrics)
    return row | {column: json.dumps(row[column]) for column in (*JSON_COLUMNS, "outline")}


def encode_outline(trial_keys: tuple[TrialKeys, ...], seconds: float, metrics: RetrievalMetrics) -> dict[str, Any]:
    return {key: getattr(metrics, attribute) for key, attribute in _OUTLINE_KEYS.items()} | {
        "trials": trial_keys,
        "matched": metrics.match_counts.tolist(),
        "seconds": seconds,
        "map_interval": metrics.map_interval,  # only earlier releases read it
        "sample_sizes": metrics.sample_sizes,
    }


def decode_header(header: Header) -> tuple[RunMetadata, RetrievalMetrics]:
    row, outline = header
    metadata = RunMetadata(
        **{attribute: row[column] for column, attribute in _RUN_COLUMNS.items() if column in row},
        format_version=row["format"],
        trial_keys=tuple(TrialKeys(*keys) for keys in outline["trials"]),
        seconds=outline["seconds"],
    )
    metrics = RetrievalMetrics(
        **{attribute: outline[key] for key, attribute in _OUTLINE_KEYS.items()},
        match_counts=np.array(outline["matched"]),
        sample_size_source=outline.get("sample_sizes"),
    )
    return metadata, metrics
