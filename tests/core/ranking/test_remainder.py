import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.ranking import pair_thresholds
from core.ranking.ranker import rank_trial
from core.ranking.scores import MatrixScores
from tests.core.ranking.test_ranker import make_trial
from tests.reference import ranking as reference


def make_random_trial(seed, identity_count, gallery_size, levels=10**6, pool=False, query_count=6):
    """Person ID 0 marks distractors. Scores are correlated within an identity."""
    rng = np.random.default_rng(seed)
    gallery = np.append(1, rng.integers(-1, identity_count + 1, gallery_size - 1))
    labels = [1, *rng.integers(1, identity_count + 2, query_count - 1), *gallery]
    cameras = ["a"] * query_count + ["b", *rng.choice(["a", "b", "c"], gallery_size - 1)]
    dataset, trial = make_trial(labels, cameras, np.arange(query_count), np.arange(gallery_size) + query_count, pool)
    identity_offsets = rng.integers(0, levels, (query_count, identity_count + 2))[:, gallery]
    return (
        dataset,
        trial,
        (rng.integers(0, levels, (query_count, gallery_size)) + 3 * identity_offsets).astype(np.float32),
    )


def collect_non_mated_scores(dataset, trial, matrix):
    return [
        [
            s
            for image, s in reference.rank_gallery(dataset, trial, q, row)
            if dataset.person_ids[image] != dataset.person_ids[q]
        ]
        for q, row in zip(trial.queries, matrix, strict=True)
    ]


@given(
    seed=st.integers(0, 10**6),
    identity_count=st.sampled_from([2, 5, 40, 400]),
    gallery_size=st.sampled_from([20, 130, 900]),
    levels=st.sampled_from([1, 3, 10**6]),
    pool=st.booleans(),
)
def test_remainder_equals_reference(seed, identity_count, gallery_size, levels, pool):
    dataset, trial, matrix = make_random_trial(seed, identity_count, gallery_size, levels, pool)
    ranking = rank_trial(dataset, trial, MatrixScores(matrix))
    remainder, match_scores = ranking.remainder, []
    for row, query in enumerate(trial.queries):
        entries = reference.rank_gallery(dataset, trial, query, matrix[row])
        non_mated = [entry for entry in entries if dataset.person_ids[entry[0]] != dataset.person_ids[query]]
        required = {*reference.deduplicate_identities(dataset, entries)[:100], *non_mated[:30]}
        is_valid = remainder.candidates[row] >= 0
        actual = list(zip(remainder.candidates[row, is_valid], remainder.scores[row, is_valid], strict=True))
        assert actual == [entry for entry in entries[100:] if entry in required]
        scores = [score for _, score in non_mated]
        assert (remainder.non_mated_mean[row], remainder.non_mated_std[row]) == pytest.approx(
            (np.mean(scores), np.std(scores))
        )
        match_scores += [score for image, score in entries if dataset.person_ids[image] == dataset.person_ids[query]]
    assert remainder.match_scores.tolist() == match_scores
    descending = np.sort(np.concatenate(collect_non_mated_scores(dataset, trial, matrix)))[::-1]
    max_counts = [len(descending) // 10**power for power in range(1, 7)]
    np.testing.assert_array_equal(
        remainder.pair_thresholds, [descending[count] if count else np.nan for count in max_counts]
    )


def test_sampled_thresholds_approximate_the_target_rates(monkeypatch):
    monkeypatch.setattr(pair_thresholds, "MAX_SAMPLED_PAIRS", 20_000)
    dataset, trial, matrix = make_random_trial(0, 400, 2000, query_count=60)
    remainder = rank_trial(dataset, trial, MatrixScores(matrix)).remainder
    scores = np.concatenate(collect_non_mated_scores(dataset, trial, matrix))
    assert remainder.pairs_sampled
    assert [(scores > threshold).mean() for threshold in remainder.pair_thresholds[:3]] == pytest.approx(
        [0.1, 0.01, 0.001], rel=0.05
    )


@pytest.mark.parametrize("unmasked_count", [1, 3, 150])
@pytest.mark.parametrize("mask", [np.inf, 1e300, 1e9, 9999, 100, "additive", "two levels"])
def test_masked_distances_are_excluded_from_moments(mask, unmasked_count):
    distances = np.random.default_rng(0).uniform(0.2, 1.5, (1, 300))
    unmasked = distances[0, :unmasked_count].copy()
    composite_masks = {
        "additive": distances[0, unmasked_count:] + 1000,
        "two levels": np.resize([1e4, 1e8], 300 - unmasked_count),
    }
    distances[0, unmasked_count:] = composite_masks.get(mask, mask)
    dataset, trial = make_trial([1, *range(1, 301)], "a" + "b" * 300, [0], np.arange(1, 301))
    ranking = rank_trial(dataset, trial, MatrixScores(distances, higher_is_better=False))
    assert (ranking.row_mean[0], ranking.row_std[0]) == pytest.approx((-unmasked.mean(), unmasked.std()))
    assert (ranking.scores > ranking.remainder.mask_thresholds).sum() == min(unmasked_count, 100)


@pytest.mark.parametrize("distances", [[0, 400, 650, 900], [0.001, 1, 1, 1], [500, 500, 500, 500], [1, 20, 300, 2000]])
def test_large_distances_are_not_treated_as_masked(distances):
    dataset, trial = make_trial([1, 1, 2, 3, 4], "abbbb", [0], [1, 2, 3, 4])
    ranking = rank_trial(dataset, trial, MatrixScores(np.array([distances], float), higher_is_better=False))
    assert ranking.row_std[0] == pytest.approx(np.std(distances))
