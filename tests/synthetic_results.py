"""Synthetic score matrices with several gallery images per identity, like those of a neural model."""

import numpy as np

from core import api
from core.workspace.workspace import Workspace


def generate_results(
    identity_count=60,
    images_per_identity=6,
    signal=2.0,
    seed=0,
    non_mated_count=0,
    distractor_count=0,
    queries_per_identity=2,
):
    """Half of an identity's gallery images share a query's camera. `non_mated_count` identities have no images."""
    rng = np.random.default_rng(seed)
    query_ids = np.repeat(np.arange(1, identity_count + non_mated_count + 1), queries_per_identity)
    gallery_ids = np.repeat(np.arange(1, identity_count + 1), images_per_identity)
    gallery_ids = np.append(gallery_ids, np.zeros(distractor_count, int))
    similarity = (
        rng.normal(size=(len(query_ids), identity_count + 1))[:, gallery_ids] * (gallery_ids > 0) * bool(signal)
    )
    scores = similarity + rng.normal(size=similarity.shape) / 2
    scores += signal * rng.uniform(0.3, 1.7, (len(query_ids), 1)) * (query_ids[:, None] == gallery_ids)
    return {
        "scores": scores,
        "q_pids": query_ids,
        "g_pids": gallery_ids,
        "q_camids": np.arange(len(query_ids)) % 2,
        "g_camids": np.arange(len(gallery_ids)) % 2,
        "query_names": [f"q{row:05}" for row in range(len(query_ids))],
        "gallery_names": [f"g{column:05}" for column in range(len(gallery_ids))],
    }


def import_run(results, workspace, name="model", **options):
    api.import_results(results, name=name, workspace=workspace, **options)
    return Workspace(workspace).get_run(name)


def get_match_mask(results):
    return results["q_pids"][:, None] == results["g_pids"]


def get_excluded_mask(results):
    """Return the (queries, gallery) true matches that the same-camera rule excludes."""
    return get_match_mask(results) & (results["q_camids"][:, None] == results["g_camids"])
