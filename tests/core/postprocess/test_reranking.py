import numpy as np
import pytest

from core.postprocess import neighbors
from core.postprocess.reranking import RerankedScores
from core.postprocess.settings import RerankSettings
from core.ranking.scores import FeatureScores
from tests.reference.reranking import compute_reranked_distances


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(neighbors, "_TILE_SIZE", 16)


def rerank_features(queries, gallery, metric="euclidean", is_valid=None, k1=20, k2=6, original_weight=0.3):
    is_valid = np.ones(len(queries) + len(gallery), bool) if is_valid is None else is_valid
    settings = RerankSettings(k1=k1, k2=k2, **{"lambda": original_weight})
    scores = RerankedScores(FeatureScores(queries, gallery, metric), is_valid, settings)
    return np.concatenate([scores.compute_block(slice(0, 2)), scores.compute_block(slice(2, len(queries)))])


def make_clustered_points(seed, count, dimensions=8):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(12, dimensions))
    return (centers[rng.integers(0, 12, count)] + 0.5 * rng.normal(size=(count, dimensions))).astype(np.float32)


@pytest.mark.parametrize(("queries", "gallery"), [(20, 70), (3, 4), (1, 1), (30, 2)])
@pytest.mark.parametrize(("k1", "k2", "original_weight"), [(20, 6, 0.3), (5, 1, 0.0), (7, 12, 0.5), (1, 2, 1.0)])
def test_distances_equal_dense_reference(queries, gallery, k1, k2, original_weight):
    subsets = np.split(make_clustered_points(k1, queries + gallery), [queries])
    np.testing.assert_allclose(
        rerank_features(*subsets, k1=k1, k2=k2, original_weight=original_weight),
        compute_reranked_distances(*subsets, k1, k2, original_weight),
        atol=1e-5,
    )


@pytest.mark.parametrize("levels", [1, 2, 4])
def test_lower_index_wins_ties(levels):
    subsets = np.split(np.random.default_rng(levels).integers(0, levels, (80, 3)), [15])
    np.testing.assert_allclose(
        rerank_features(*subsets, k1=6, k2=3), compute_reranked_distances(*subsets, 6, 3), atol=1e-5
    )


def test_cosine_features_are_normalized_and_duplicates_tie():
    points = make_clustered_points(0, 30, dimensions=50)[np.random.default_rng(0).integers(0, 30, 90)]
    normalized = points / np.linalg.norm(points, axis=1, keepdims=True)
    np.testing.assert_allclose(
        rerank_features(points[:20], points[20:], "cosine"),
        compute_reranked_distances(normalized[:20], normalized[20:]),
        atol=1e-5,
    )


@pytest.mark.parametrize(("offset", "scale"), [(1e6, 1), (0, 1e30), (0, 1e-30)])
def test_euclidean_result_is_invariant_to_offset_and_scale(offset, scale):
    points = make_clustered_points(1, 60).astype(float)
    transformed = points * scale + offset
    np.testing.assert_allclose(
        rerank_features(transformed[:10], transformed[10:]),
        compute_reranked_distances(points[:10], points[10:]),
        atol=1e-5,
    )


def test_junk_does_not_affect_other_distances():
    points, is_valid = make_clustered_points(2, 80), np.arange(80) % 5 > 0
    actual = rerank_features(points[:20], points[20:], is_valid=is_valid)[is_valid[:20]][:, is_valid[20:]]
    np.testing.assert_allclose(
        actual, compute_reranked_distances(points[:20][is_valid[:20]], points[20:][is_valid[20:]]), atol=1e-5
    )
