import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.metrics.failure_prediction import compute_failure_auroc
from core.metrics.intervals import estimate_cumulative_sample_sizes, estimate_mean, estimate_sample_size
from core.metrics.seeds import SeedSample, build_seed_test
from core.metrics.significance import compare_paired

QUERY_COUNTS = {
    "equal": lambda rng: np.full(100, 4),
    "lognormal": lambda rng: np.ceil(rng.lognormal(1, 1.5, 100)).astype(int),
    "dominated": lambda rng: np.repeat([200, 4], [5, 95]),
}
SIMULATION_COUNT = 600


def sample_person_codes(rng, design):
    return np.repeat(np.arange(100), QUERY_COUNTS[design](rng))


def sample_rates(rng, person_codes, mean, correlation=0.6):
    """Each query's probability of success, which gives its outcomes this within-identity correlation."""
    concentration = 1 / correlation - 1
    return rng.beta(mean * concentration, (1 - mean) * concentration, 100).clip(1e-4, 1 - 1e-4)[person_codes]


@pytest.mark.parametrize("design", QUERY_COUNTS)
def test_coverage_and_type_1_error_rate(design):
    rng, covered, rejected = np.random.default_rng(0), [], []
    for _ in range(SIMULATION_COUNT):
        codes = sample_person_codes(rng, design)
        rates = sample_rates(rng, codes, 0.7)
        first, equal, worse = (
            rng.random(len(codes)) < probabilities
            for probabilities in (rates, sample_rates(rng, codes, 0.7), sample_rates(rng, codes, 0.6))
        )
        ambiguity = ~first + 0.6**0.5 * rng.normal(size=100)[codes] + 0.4**0.5 * rng.normal(size=len(codes))
        estimates = [
            (estimate_mean(first, codes), 0.7),
            (estimate_mean(rng.beta(3 * rates, 3 * (1 - rates)), codes), 0.7),
            (compute_failure_auroc(ambiguity, 2 - first, codes), 0.7602),
            (compare_paired(first, worse, codes).difference, 0.1),
        ]
        covered.append([estimate.lower <= truth <= estimate.upper for estimate, truth in estimates])
        rejected.append(compare_paired(first, equal, codes).is_significant)
    assert np.mean(covered, axis=0).min() >= 0.92
    assert 0.01 <= np.mean(rejected) <= 0.07


def test_independent_queries_count_for_more_than_their_identities():
    rng = np.random.default_rng(0)
    assert 3000 < estimate_sample_size(rng.random(4000) < 0.7, np.arange(4000) % 1000) <= 4000


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 6)), min_size=1))
def test_cumulative_sample_sizes_equal_those_of_each_level(queries):
    codes, levels = map(np.array, zip(*queries, strict=True))
    expected = [estimate_sample_size(levels <= level, codes) for level in range(5)]
    assert estimate_cumulative_sample_sizes(levels, codes, 5) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("design", QUERY_COUNTS)
def test_seed_test_has_nominal_type_1_error_rate_and_finds_four_standard_deviations(design):
    rng = np.random.default_rng(1)
    codes = sample_person_codes(rng, design)
    base_rates = rng.uniform(0.3, 0.7, 100)[codes]
    person_codes, seed_codes = np.tile(codes, 3), np.repeat(np.arange(3), len(codes))

    def sample_seeds(offset):
        return rng.random((3, len(codes))) < base_rates + offset + 0.04 * rng.normal(size=(3, 1))

    def is_significant(gap):
        first, second = sample_seeds(gap / 2), sample_seeds(-gap / 2)
        samples = (SeedSample.from_queries(seeds.ravel(), person_codes, seed_codes) for seeds in (first, second))
        return compare_paired(first.mean(axis=0), second.mean(axis=0), codes, build_seed_test(*samples)).is_significant

    deviation = np.std([sample_seeds(0).mean(axis=1) for _ in range(200)])
    assert np.mean([is_significant(0) for _ in range(300)]) <= 0.07
    assert np.mean([is_significant(4 * deviation) for _ in range(300)]) >= 0.8
