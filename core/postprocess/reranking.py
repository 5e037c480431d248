"""k-reciprocal re-ranking: Zhong, Zheng, Cao and Li, CVPR 2017.

Each image is encoded as weights on its k-reciprocal neighbors, and images are compared by the Jaccard distance of
their encodings. The encodings are sparse, so no dense matrix of all pairs is allocated.
"""

import numpy as np
from scipy.sparse import csr_array

from core.arrays import Array
from core.kernel_cache import compile_kernel
from core.postprocess.camera_centering import normalize_rows
from core.postprocess.neighbors import Neighbors, compute_pair_distances, find_neighbors
from core.postprocess.settings import RerankSettings
from core.progress import SILENT, Progress
from core.ranking.scores import FeatureScores, compute_squared_norms, estimate_median


class RerankedScores:
    """Distances in [0, 1]. is_valid: (queries + gallery,) False for junk, which is excluded from neighborhoods."""

    higher_is_better = False
    dtype = np.dtype(np.float32)

    def __init__(
        self, features: FeatureScores, is_valid: Array, settings: RerankSettings, progress: Progress = SILENT
    ) -> None:
        points, query_count = _build_points(features), len(features.queries)
        valid_points = points if is_valid.all() else points[is_valid]
        neighbors = find_neighbors(valid_points, max(settings.k1 + 1, settings.k2), progress)
        np.maximum(neighbors.farthest, np.float32(1e-12), out=neighbors.farthest)
        encodings = csr_array(_compute_encodings(valid_points, neighbors, settings), dtype=np.float32)
        sizes, farthest = np.zeros(len(points), np.int64), np.ones(len(points), np.float32)
        sizes[is_valid], farthest[is_valid] = np.diff(encodings.indptr), neighbors.farthest
        encodings = csr_array((encodings.data, encodings.indices, np.append(0, sizes.cumsum())), (len(points),) * 2)

        norms = compute_squared_norms(points)
        self._queries, self._gallery = points[:query_count], points[query_count:]
        self._query_norms, self._gallery_norms = norms[:query_count], norms[query_count:]
        self._scales = np.float32(settings.original_weight) / farthest[:query_count]
        self._jaccard_weight = np.float32(1 - settings.original_weight)
        self._encodings = _unpack_csr(encodings[:query_count])
        self._postings = _unpack_csr(encodings[query_count:].T.tocsr())

    def compute_block(self, rows: slice) -> Array:
        block = self._queries[rows] @ self._gallery.T
        queries, norms = np.arange(len(self._queries))[rows], (self._query_norms, self._gallery_norms)
        _combine_distances(block, queries, *norms, self._scales, self._jaccard_weight, self._encodings, self._postings)
        return block


def _build_points(features: FeatureScores) -> Array:
    """(queries + gallery, dimensions) float32, whose Euclidean distances rank like the features' metric."""
    points = np.concatenate([features.queries, features.gallery], dtype=features.dtype)
    if features.metric != "euclidean":
        return normalize_rows(points, out=points).astype(np.float32, copy=False)
    points -= estimate_median(points)
    # Scaling by a power of two keeps ties exact.
    np.ldexp(points, -np.frexp(max(points.max(), -points.min()))[1], out=points)
    return points.astype(np.float32, copy=False)


def _compute_encodings(points: Array, neighbors: Neighbors, settings: RerankSettings) -> csr_array:
    """(points, points), each row summing to 1."""
    reciprocal = _find_reciprocal(neighbors.nearest[:, : settings.k1 + 1])
    half_reciprocal = _find_reciprocal(neighbors.nearest[:, : round(settings.k1 / 2) + 1])
    # Add each neighbor's k1/2-reciprocal set if more than two thirds of it is already in the k1-reciprocal set.
    expansion = (reciprocal @ half_reciprocal).multiply(reciprocal).tocsr()
    expansion.data = (3 * expansion.data > 2 * np.diff(half_reciprocal.indptr)[expansion.indices]).astype(np.float32)
    weights = (reciprocal + expansion @ half_reciprocal).tocsr()
    rows = np.repeat(np.arange(len(points)), np.diff(weights.indptr))
    weights.data = np.exp(-compute_pair_distances(points, rows, weights.indices) / neighbors.farthest[rows])
    k2_nearest = neighbors.nearest[:, : settings.k2]
    weights.data /= np.bincount(rows, weights.data)[rows] * k2_nearest.shape[1]
    return _build_adjacency(k2_nearest) @ weights


def _build_adjacency(nearest: Array) -> csr_array:
    """(points, points), 1 where the column is among the row's nearest."""
    starts = np.arange(0, nearest.size + 1, nearest.shape[1])
    return csr_array((np.ones(nearest.size, np.float32), nearest.flatten(), starts), (len(nearest),) * 2)


def _find_reciprocal(nearest: Array) -> csr_array:
    adjacency = _build_adjacency(nearest)
    return adjacency.multiply(adjacency.T).tocsr()


def _unpack_csr(matrix: csr_array) -> tuple[Array, Array, Array]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data


@compile_kernel(error_model="numpy")
def _combine_distances(
    block: Array,
    queries: Array,
    query_norms: Array,
    gallery_norms: Array,
    scales: Array,
    jaccard_weight: np.float32,
    encodings: tuple[Array, Array, Array],
    postings: tuple[Array, Array, Array],
) -> None:
    """Convert a block of dot products in place to the weighted sum of the original and the Jaccard distance.

    encodings: the queries' CSR arrays. postings: the inverted index of the gallery's encodings. Norms are squared.
    """
    starts, images, weights = encodings
    posting_starts, posting_columns, posting_weights = postings
    zero, one, two = np.float32(0), np.float32(1), np.float32(2)
    overlaps = np.zeros(block.shape[1], np.float32)
    for row in range(len(queries)):
        query, values = queries[row], block[row]
        for entry in range(starts[query], starts[query + 1]):
            for posting in range(posting_starts[images[entry]], posting_starts[images[entry] + 1]):
                overlaps[posting_columns[posting]] += min(weights[entry], posting_weights[posting])
        norm, scale = query_norms[query], scales[query]
        for column in range(len(values)):
            distance = max(norm + gallery_norms[column] - two * values[column], zero)
            jaccard = one - overlaps[column] / (two - overlaps[column])
            values[column] = scale * distance + jaccard_weight * jaccard
            overlaps[column] = zero
