import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from core.datasets.dataset import Dataset, Rule, Trial
from core.errors import UserError
from core.ranking.ranker import rank_trial
from core.ranking.scores import FeatureScores, MatrixScores
from tests.reference import ranking as reference


def make_trial(person_ids, cameras, queries, gallery, pool=False):
    names = [f"image {index}" for index in range(len(person_ids))]
    dataset = Dataset("synthetic", names, [str(p) for p in person_ids], [str(c) for c in cameras])
    return dataset, Trial(1, np.array([], int), np.array(queries), np.array(gallery), Rule(pool))


def assert_equals_reference(dataset, trial, matrix, ranking):
    lists = [reference.rank_gallery(dataset, trial, q, row) for q, row in zip(trial.queries, matrix, strict=True)]
    matches = ranking.matches
    metrics = np.column_stack([
        matches.first_ranks, matches.average_precisions,
        matches.trapezoid_average_precisions, matches.inverse_negative_penalties,
    ])  # fmt: skip
    column_entries = {}
    for row, (query, entries) in enumerate(zip(trial.queries, lists, strict=True)):
        images, scores = [image for image, _ in entries], [score for _, score in entries]
        assert ranking.candidates[row].tolist() == (images + [-1] * 100)[:100]
        np.testing.assert_array_equal(ranking.scores[row], (scores + [np.nan] * 100)[:100])
        hits = [dataset.person_ids[image] == dataset.person_ids[query] for image in images]
        slots = slice(matches.offsets[row], matches.offsets[row + 1])
        assert matches.ranks[slots].tolist() == (np.flatnonzero(hits) + 1).tolist()
        assert matches.images[slots].tolist() == np.compress(hits, images).tolist()
        np.testing.assert_allclose(metrics[row], reference.compute_query_metrics(hits))
        if scores:
            assert ranking.row_mean[row] == pytest.approx(np.mean(scores), abs=1e-9)
            assert ranking.row_std[row] == pytest.approx(np.std(scores), abs=1e-7)
        for image, score in entries:
            column_entries.setdefault(dataset.person_ids[image] if trial.rule.pool_identities else image, []).append(
                (query, score)
            )
    for position, image in enumerate(trial.gallery):
        entries = column_entries.get(dataset.person_ids[image] if trial.rule.pool_identities else image, [])
        best = [*sorted(entries, key=lambda entry: -entry[1]), (-1, np.nan), (-1, np.nan)][:2]
        assert ranking.best_queries[position].tolist() == [query for query, _ in best]
        np.testing.assert_array_equal(ranking.best_query_scores[position], [score for _, score in best])


@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(1, 3), (7, 20), (6, 101), (4, 700), (300, 12)]),
    cameras=st.sampled_from([[""], ["a"], ["a", "b"], ["a", "b", "c", ""]]),
    levels=st.sampled_from([1, 3, 50, 10**6]),
    dtype=st.sampled_from([np.float32, np.float64, np.int32]),
    higher_is_better=st.booleans(),
    pool=st.booleans(),
    has_overlap=st.booleans(),
)
def test_ranking_equals_reference(seed, shape, cameras, levels, dtype, higher_is_better, pool, has_overlap):
    rng = np.random.default_rng(seed)
    count = sum(shape)
    person_ids = rng.integers(-1, 2 + shape[1] // 4, count)
    gallery = rng.permutation(count)[: shape[1]] if has_overlap else np.arange(shape[0], count)
    dataset, trial = make_trial(person_ids, rng.choice(cameras, count), np.arange(shape[0]), gallery, pool)
    matrix = rng.integers(0, levels, shape).astype(dtype)
    signed = matrix if higher_is_better else -matrix
    assume(any(
        dataset.person_ids[image] == dataset.person_ids[query]
        for query in trial.queries for image, _ in reference.rank_gallery(dataset, trial, query, signed[query])
    ))  # fmt: skip
    assert_equals_reference(dataset, trial, signed, rank_trial(dataset, trial, MatrixScores(matrix, higher_is_better)))


@pytest.mark.parametrize("pattern", ["random", "ascending", "descending", "periodic"])
def test_rows_longer_than_a_tile(pattern):
    rng = np.random.default_rng(0)
    columns = np.arange(9000)
    row = {"random": rng.integers(0, 500, 9000), "ascending": columns, "descending": -columns}
    matrix = np.tile(row.get(pattern, columns % 256), (2, 1)).astype(np.float32)
    dataset, trial = make_trial([1, 2, *rng.integers(1, 300, 9000)], [0, 0] + [1] * 9000, [0, 1], columns + 2)
    lists = reference.rank_gallery(dataset, trial, 0, matrix[0])
    ranking = rank_trial(dataset, trial, MatrixScores(matrix))
    assert ranking.candidates[0].tolist() == [image for image, _ in lists[:100]]
    expected = [rank for rank, (image, _) in enumerate(lists, 1) if dataset.person_ids[image] == "1"]
    assert ranking.matches.ranks[: ranking.matches.offsets[1]].tolist() == expected


def test_standard_and_trapezoid_ap_of_one_match_at_rank_two():
    dataset, trial = make_trial([1, 2, 1], "abb", [0], [1, 2])
    matches = rank_trial(dataset, trial, MatrixScores(np.array([[0.9, 0.1]]))).matches
    assert (matches.average_precisions[0], matches.trapezoid_average_precisions[0]) == (0.5, 0.25)


def test_float64_scores_are_not_rounded_to_float32():
    dataset, trial = make_trial([1, 2, 1], "abb", [0], [1, 2])
    assert rank_trial(dataset, trial, MatrixScores(np.array([[1, 1 + 1e-12]]))).matches.ranks.tolist() == [1]


def test_infinite_distance_ranks_last_and_is_excluded_from_moments():
    dataset, trial = make_trial([1, 1, 2, 3], "abbb", [0], [1, 2, 3])
    ranking = rank_trial(dataset, trial, MatrixScores(np.array([[np.inf, 1, 3]]), higher_is_better=False))
    assert ranking.candidates[0, :4].tolist() == [2, 3, 1, -1]
    assert (ranking.row_mean[0], ranking.row_std[0]) == (-2, 1)


@pytest.mark.parametrize("pool", [False, True])
def test_nan_score_raises_an_error_that_names_the_query(pool):
    dataset, trial = make_trial([1, 2, 1, 2], "aabb", [0, 1], [2, 3], pool)
    with pytest.raises(UserError, match="image 1 contain NaN"):
        rank_trial(dataset, trial, MatrixScores(np.array([[1, 2], [np.nan, 1]])))


def test_trial_without_matches_raises_an_error_that_mentions_cameras():
    dataset, trial = make_trial([1, 1, 2], "aab", [0], [1, 2])
    with pytest.raises(UserError, match="another camera"):
        rank_trial(dataset, trial, MatrixScores(np.ones((1, 2))))


@pytest.mark.parametrize("offset", [0, 3000])
def test_feature_scores_equal_their_formulas(offset):
    rng = np.random.default_rng(1)
    queries, gallery = ((rng.normal(size=(n, 16)) + offset).astype(np.float32) for n in (5, 200))
    exact = queries.astype(float)[:, None], gallery.astype(float)[None]
    cosine = (exact[0] * exact[1]).sum(2) / np.linalg.norm(exact[0], axis=2) / np.linalg.norm(exact[1], axis=2)
    np.testing.assert_allclose(FeatureScores(queries, gallery).compute_block(slice(0, 5)), cosine, atol=1e-6)
    euclidean = FeatureScores(queries, gallery, "euclidean").compute_block(slice(0, 5))
    np.testing.assert_allclose(euclidean, -((exact[0] - exact[1]) ** 2).sum(2), rtol=1e-5)
