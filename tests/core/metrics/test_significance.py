import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.formatting.numbers import format_p_value, format_points
from core.metrics.intervals import estimate_mean
from core.metrics.significance import apply_holm_correction, compare_paired, compute_sign_flip_p_value, run_paired_test

QUERIES = st.lists(st.tuples(st.integers(0, 30), st.sampled_from([-1, -0.3, 0, 0.25, 1, 1, 1])), min_size=1)


def sample_precisions(rng, identity_count, mean_logit, model_count=1):
    """Average precisions of equally accurate models, and person codes. Identities vary in difficulty and size."""
    codes = np.repeat(np.arange(identity_count), rng.integers(1, 9, identity_count))
    logits = mean_logit + 1.5 * rng.normal(size=identity_count) + 0.7 * rng.normal(size=(model_count, identity_count))
    return 1 / (1 + np.exp(-logits[:, codes] - rng.normal(size=(model_count, len(codes))))), codes


@given(QUERIES, st.booleans())
def test_interval_excludes_zero_exactly_when_significant(queries, is_binary):
    codes, differences = map(np.array, zip(*queries, strict=True))
    differences = np.sign(differences) if is_binary else differences
    estimate, p_value = run_paired_test(differences, codes)
    assert (p_value < 0.05) == (estimate.lower > 0 or estimate.upper < 0)
    assert -1 <= estimate.lower <= estimate.value == differences.mean() <= estimate.upper <= 1
    negated, negated_p_value = run_paired_test(-differences, codes)
    assert (*negated.interval, negated_p_value) == pytest.approx((-estimate.upper, -estimate.lower, p_value))


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=12), st.sampled_from([1, 40]))
def test_p_value_approximates_the_exact_sign_flip_test(sums, first_weight):
    sums = np.array([first_weight * sums[0], *sums[1:], 1], float)
    totals = np.array(list(itertools.product([-1, 1], repeat=len(sums)))) @ sums
    expected = (abs(totals) >= abs(sums.sum())).mean()
    assert compute_sign_flip_p_value(sums, 1) == pytest.approx(expected, abs=0.06 if expected > 0.1 else 0.02)


def test_p_value_approximates_a_permutation_test_over_identities():
    rng = np.random.default_rng(3)
    (first, second), codes = sample_precisions(rng, 80, 0, model_count=2)
    sums = np.bincount(codes, first - second + 0.03)
    expected = (abs(rng.choice([-1, 1], (40_000, 80)) @ sums) >= abs(sums.sum())).mean()
    assert run_paired_test(first - second + 0.03, codes)[1] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(("identity_count", "mean_logit"), [(20, 0), (50, 3), (316, -2), (750, 1)])
def test_coverage_and_type_1_error_rate_are_nominal(identity_count, mean_logit):
    rng = np.random.default_rng(identity_count)
    true_mean = sample_precisions(rng, 300_000, mean_logit)[0].mean()
    covered, rejected = [], []
    for _ in range(1000):
        (first, second), codes = sample_precisions(rng, identity_count, mean_logit, model_count=2)
        lower, upper = estimate_mean(first, codes).interval
        covered.append(lower <= true_mean <= upper)
        rejected.append(compare_paired(first, second, codes).is_significant)
    assert 0.92 <= np.mean(covered) <= 0.98
    assert 0.02 <= np.mean(rejected) <= 0.07


@pytest.mark.parametrize(("values", "codes"), [([1.0] * 9, range(9)), ([0.5, 0.2], [4, 4]), ([0.1] * 3, range(3))])
def test_zero_sample_variance_gives_a_wide_interval(values, codes):
    lower, upper = estimate_mean(np.array(values), np.array(codes)).interval
    assert 0 <= lower <= np.mean(values) <= upper <= 1 and upper - lower > 0.25


def test_paired_comparison_counts_wins_and_identities():
    result = compare_paired(np.array([1, 1, 0, 1], bool), np.array([0, 0, 1, 1], bool), np.array([3, 3, 5, 7]))
    assert (result.query_count, result.identity_count, result.first_wins, result.second_wins) == (4, 3, 2, 1)
    assert (result.first_mean, result.second_mean, result.difference.value) == (0.75, 0.5, 0.25)
    assert compare_paired(np.empty(0), np.empty(0), np.empty(0, int)) is None


def test_holm_correction():
    assert apply_holm_correction([0.04, 0.001, 0.03, 0.6]) == pytest.approx([0.09, 0.004, 0.09, 0.6])
    assert apply_holm_correction([]) == []


def test_rounding_never_changes_significance():
    p_values = 0, 0.00099, 0.001, 0.04999, 0.05, 1
    assert list(map(format_p_value, p_values)) == ["<0.001", "<0.001", "0.001", "0.049", "0.050", "1.00"]
    assert list(map(format_points, (0.0003, -0.0003, -0.0, 0.0412))) == ["0.03", "-0.03", "0.0", "4.1"]


def test_identical_outcomes_give_an_interval_of_nonzero_width():
    estimate, p_value = run_paired_test(np.zeros(100), np.arange(100))
    assert (*estimate.interval, p_value) == pytest.approx((-0.037, 0.037, 1), abs=1e-3)
