"""Reference k-reciprocal re-ranking, with dense matrices."""

import numpy as np


def compute_reranked_distances(queries, gallery, k1=20, k2=6, original_weight=0.3):
    """(queries, gallery) distances. The lower index wins a tie."""
    points = np.concatenate([queries, gallery]).astype(float)
    distances = ((points[:, None] - points[None]) ** 2).sum(axis=2)
    order = np.argsort(distances, axis=1, kind="stable")
    distances /= np.maximum(distances.max(axis=1, keepdims=True), 1e-300)

    def find_reciprocal(i, k):
        return {j for j in order[i, : k + 1] if i in order[j, : k + 1]}

    encodings = np.zeros_like(distances)
    for i in range(len(points)):
        reciprocal = find_reciprocal(i, k1)
        expanded = set(reciprocal)
        for candidate in reciprocal:
            half_reciprocal = find_reciprocal(candidate, round(k1 / 2))
            if 3 * len(half_reciprocal & reciprocal) > 2 * len(half_reciprocal):
                expanded |= half_reciprocal
        for j in expanded:
            encodings[i, j] = np.exp(-distances[i, j]) / np.exp(-distances[i, list(expanded)]).sum()
    encodings = np.array([encodings[order[i, :k2]].mean(axis=0) for i in range(len(points))])

    query_count = len(queries)
    overlap = np.minimum(encodings[:query_count, None], encodings[None, query_count:]).sum(axis=2)
    return (1 - original_weight) * (1 - overlap / (2 - overlap)) + original_weight * distances[
        :query_count, query_count:
    ]
