import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from core.metrics.failure_prediction import compute_failure_auroc, compute_review_curve


def make_queries(seed, count=200):
    rng = np.random.default_rng(seed)
    failed = rng.random(count) < 0.6
    return np.round(rng.normal(failed * 1.0), 1), 1 + failed


@given(st.integers(0, 999))
def test_auroc_equals_scikit_learn(seed):
    ambiguity, ranks = make_queries(seed)
    assert compute_failure_auroc(ambiguity, ranks, np.arange(200)).value == pytest.approx(
        roc_auc_score(ranks > 1, ambiguity)
    )


def test_interval_has_95_percent_coverage():
    estimates = [compute_failure_auroc(*make_queries(seed), np.arange(200)) for seed in range(600)]
    assert np.mean([auroc.lower < 0.7602 < auroc.upper for auroc in estimates]) == pytest.approx(0.95, abs=0.025)


def test_repeated_identities_do_not_narrow_the_interval():
    columns = *make_queries(0), np.arange(200)
    assert compute_failure_auroc(*(np.tile(c, 10) for c in columns)).lower == pytest.approx(
        compute_failure_auroc(*columns).lower
    )


def test_auroc_is_none_without_failures():
    assert compute_failure_auroc(np.arange(3.0), np.ones(3, int), np.arange(3)) is None


def test_review_removes_the_most_ambiguous_first_and_splits_ties():
    ranks = np.array([1] * 6 + [2] * 4)
    assert compute_review_curve(np.arange(10.0), ranks)[[0, 20, 40, 90]] == pytest.approx([0.6, 0.75, 1, 1])
    assert compute_review_curve(np.ones(10), ranks) == pytest.approx(0.6)
