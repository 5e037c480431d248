"""A trial's embeddings as a Parquet table."""

import json
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from core.pipeline.replay import Replay
from core.postprocess.pooling import pool_tracklets, select_tracklet_representatives
from core.ranking.scores import FeatureScores


def build_embedding_table(replay: Replay) -> pa.Table:
    """One row per query and gallery image, or tracklet. The vectors are post-processed, except by re-ranking."""
    dataset, features = replay.dataset, replay.matcher_scores
    assert isinstance(features, FeatureScores)
    chain = next(iter(replay.postprocessor.chains), None)
    if chain:
        features = chain.transform(replay.trial.queries, features.queries)
    else:
        features = cast("FeatureScores", pool_tracklets(dataset, replay.trial, features))
    trial = select_tracklet_representatives(dataset, replay.trial)
    images = np.concatenate([trial.queries, trial.gallery]).tolist()
    vectors = np.concatenate([features.queries, features.gallery], dtype=np.float32)
    ranks = dict(zip(replay.result.trial.queries.tolist(), replay.result.ranking.matches.first_ranks, strict=True))
    labels = {"name": dataset.names, "person": dataset.person_ids, "camera": dataset.cameras}
    columns = {name: pa.array([values[image] for image in images], pa.string()) for name, values in labels.items()}
    columns["role"] = pa.array(["query"] * len(trial.queries) + ["gallery"] * len(trial.gallery))
    query_ranks = [ranks.get(image) or None for image in trial.queries.tolist()]
    columns["rank"] = pa.array(query_ranks + [None] * len(trial.gallery), pa.int32())
    metric = features.metric
    if chain and chain.normalization:  # the two appended dimensions would separate queries from the gallery
        columns["score_offset"] = pa.array(np.concatenate([features.queries[:, -2], features.gallery[:, -1]]))
        vectors, metric = vectors[:, :-2], "cosine"
    offsets = np.arange(len(vectors) + 1, dtype=np.int64) * vectors.shape[1]
    columns["embedding"] = pa.LargeListArray.from_arrays(offsets, vectors.ravel())
    for name, values in dataset.columns.items():
        columns[f"dataset_{name}" if name in columns else name] = pa.array([values[image] for image in images])
    description = {"run": replay.run.name, "dataset": replay.run.dataset.title, "trial": trial.number, "metric": metric}
    return pa.table(columns, metadata={"reidlens": json.dumps(description)})


def serialize_table(table: pa.Table) -> bytes:
    stream = pa.BufferOutputStream()
    pq.write_table(table, stream, use_dictionary=["person", "camera", "role"])
    return stream.getvalue().to_pybytes()
