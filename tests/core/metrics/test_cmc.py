import numpy as np
import pytest
from scipy.stats import binomtest

from core.metrics.cmc import CmcCurve, compute_weighted_cmc


def test_interval_sample_size_is_the_identity_count():
    curve = CmcCurve.from_ranks(np.tile([1, 1, 1, 2, 2, 2, 2, 2, 2, 500], 7), np.tile(np.arange(10), 7))
    expected = binomtest(3, 10).proportion_ci(method="wilson")
    assert (curve.interval[0][0], curve.interval[1][0]) == pytest.approx(tuple(expected), abs=1e-6)
    assert curve.rates[[0, 1, 99]].tolist() == [0.3, 0.9, 0.9]


@pytest.mark.parametrize("ambiguity", [0, 0.37, 1])
def test_weighted_cmc_with_constant_ambiguity_equals_cmc(ambiguity):
    ranks = np.array([1, 3, 3, 200])
    expected = CmcCurve.from_ranks(ranks, np.arange(4)).rates
    np.testing.assert_allclose(compute_weighted_cmc(ranks, np.full(4, ambiguity)), expected)


def test_weighted_cmc_penalizes_errors_on_unambiguous_queries():
    assert compute_weighted_cmc(np.array([9, 1]), np.array([0.1, 0.7]))[0] == pytest.approx(0.25)
