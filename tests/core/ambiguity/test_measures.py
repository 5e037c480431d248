import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.margins import compute_batch_margin_ambiguity, compute_margin_ambiguity
from core.ambiguity.measures import MEASURES
from core.ambiguity.spread import compute_circular_ambiguity, compute_spread_ambiguity
from core.analysis.ambiguity import compute_ambiguity
from tests.reference import ambiguity as reference


@given(st.integers(0, 999), st.integers(1, 100), st.integers(1, 32))
def test_spread_ambiguity_equals_exact_fractions(seed, top_m, stripes):
    rng = np.random.default_rng(seed)
    descriptors = rng.integers(0, 256, (50, stripes, 1), np.uint8)
    candidates = rng.integers(0, 50, (4, top_m), np.int32)
    candidates[0, rng.integers(1, top_m + 1) :] = -1
    matrices = [descriptors[row[row >= 0], :, 0] for row in candidates]
    assert compute_spread_ambiguity(descriptors, candidates).tolist() == [
        float(reference.compute_spread_ambiguity(m)) for m in matrices
    ]
    assert compute_circular_ambiguity(descriptors, candidates).tolist() == [
        float(reference.compute_spread_ambiguity(m, reference.compute_shortest_arc)) for m in matrices
    ]


def test_only_circular_hue_wraps_around():
    descriptors, candidates = np.array([[[2]], [[254]]], np.uint8), np.array([[0, 1]])
    assert compute_spread_ambiguity(descriptors, candidates)[0] == 4 / 256
    assert compute_circular_ambiguity(descriptors, candidates)[0] == 252 / 256


def test_multichannel_range_is_the_scaled_norm():
    descriptors = np.array([[[0, 0], [0, 0]], [[30, 20], [255, 255]]], np.uint8)
    assert compute_spread_ambiguity(descriptors, np.array([[0, 1]]), (1.0, 2.0))[0] == 1 - (50 + 256) / 512


def pad_scores(*rows):
    return np.array([[*row, *[np.nan] * (100 - len(row))] for row in rows])


def test_margin_ambiguity_is_monotonic_and_affine_invariant():
    scores, row_std = pad_scores([5, 5, 5, 1], [5, 4.5, 4, 1], [5, 2, 1.5, 1], [5]), np.ones(4)
    ambiguity = compute_margin_ambiguity(scores, row_std)
    assert ambiguity[0] > ambiguity[1] > ambiguity[2] > ambiguity[3] == 0
    np.testing.assert_allclose(compute_margin_ambiguity(1000 * scores - 7, 1000 * row_std), ambiguity)


def test_higher_competing_score_increases_ambiguity():
    ambiguity = compute_batch_margin_ambiguity(pad_scores(*[[5, 4, 3]] * 4), np.ones(4), np.array([np.nan, 3, 5, 7]))
    assert (np.diff(ambiguity) > 0).all()


def test_tied_and_extreme_scores_stay_in_the_unit_interval():
    max_float = np.finfo(float).max
    scores, row_std = (
        pad_scores([1] * 100, [max_float, -max_float], [max_float, max_float], [-max_float, -max_float]),
        np.array([0, 1e-300, 1, 0]),
    )
    for ambiguity in (
        compute_margin_ambiguity(scores, row_std),
        compute_batch_margin_ambiguity(scores, row_std, scores[:, 1]),
    ):
        assert ((ambiguity >= 0) & (ambiguity <= 1)).all()
        assert ambiguity[0] > max(MEASURES[name].thresholds[1] for name in ("margin", "batch-margin"))


@pytest.mark.parametrize("measure", MEASURES)
def test_every_measure_varies_within_the_unit_interval(runs, measure):
    ambiguity = compute_ambiguity(runs[0], AmbiguityConfig.create(measure))
    assert 0 <= ambiguity.min() < ambiguity.max() <= 1


def test_absolute_is_the_same_for_every_algorithm(runs):
    np.testing.assert_array_equal(
        compute_ambiguity(runs[0], AmbiguityConfig.create("absolute")),
        compute_ambiguity(runs[2], AmbiguityConfig.create("absolute")),
    )
