"""The probability that no impostor outranks a value, in a gallery larger than the tested one.

Each probe has its own rate p = Φ(a + b z) of such impostors, with z standard normal, so its count is binomial. For each
b on a grid, a reproduces the fraction of probes with count 0. The counts 1, 2, 3 and "more" then weight each b.
"""

import math
from functools import lru_cache

import numpy as np

from core.arrays import Array
from core.metrics.cmc import count_identities
from core.metrics.intervals import Z_95, Estimate, estimate_mean

MIN_POOL_SIZE = 4
_SPREADS = np.linspace(0, 3, 25)
_OFFSETS = np.linspace(-6, 6, 61)
_NODES = np.linspace(-5, 5, 121)
_NODE_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_PROBITS = np.linspace(-8, 8, 3201)
_CDF = np.array([math.erfc(-probit / math.sqrt(2)) / 2 for probit in _PROBITS])
_EPSILON = 1e-12


def compute_normal_cdf(values: Array) -> Array:
    return np.interp(values, _PROBITS, _CDF)


def compute_normal_quantile(probabilities: Array) -> Array:
    return np.interp(probabilities, _CDF, _PROBITS)


def extrapolate_exclusion(
    counts: Array, mask: Array, person_codes: Array, pool_size: int, sample_size: int, with_interval: bool = True
) -> Estimate:
    """Estimate the fraction of probes that are in `mask` and have count 0 among `sample_size` impostors.

    counts: (probes,) observed among `pool_size` impostors. The interval combines the sampling error of the observed
    fraction with the uncertainty of b. It is (0, 1) unless `with_interval`.
    """
    is_zero = (counts == 0) & mask
    observed = float(is_zero.mean())
    lower, upper = estimate_mean(is_zero, person_codes).interval if with_interval else (0, 1)
    if not is_zero.any():
        return Estimate(0.0, 0.0, upper)
    histogram = np.bincount(np.minimum(counts[mask], MIN_POOL_SIZE), minlength=MIN_POOL_SIZE + 1)
    mask_fraction, cells = float(mask.mean()), _tabulate_cells(pool_size)
    zero_logits, sample_logits = (
        _tabulate_zero_logits(pool_size, pool_size),
        _tabulate_zero_logits(pool_size, sample_size),
    )

    def interpolate(table: Array, fraction: float) -> Array:
        logit = _compute_logits(np.array(fraction / mask_fraction))
        return np.array([np.interp(logit, x, y) for x, y in zip(zero_logits, table, strict=True)])

    def predict(fraction: float) -> Array:
        return mask_fraction / (1 + np.exp(-interpolate(sample_logits, fraction)))

    cluster_size = len(person_codes) / count_identities(person_codes)
    log_likelihoods = histogram[1:] @ np.array([interpolate(cell, observed) for cell in cells])
    # Probes of one identity are correlated, so they count as fewer observations.
    weights = np.exp((log_likelihoods - log_likelihoods.max()) / math.sqrt(cluster_size))
    weights /= weights.sum()
    predictions = np.minimum(predict(observed), observed)
    value = float(weights @ predictions)
    if not with_interval:
        return Estimate(value, 0, 1)
    model_error = Z_95 * math.sqrt(weights @ (predictions - value) ** 2)
    below = max(value - weights @ predict(lower), observed - lower)
    above = max(weights @ predict(min(upper, mask_fraction)) - value, upper - observed)
    return Estimate(
        value, max(value - math.hypot(below, model_error), 0), min(value + math.hypot(above, model_error), 1)
    )


def _compute_logits(probabilities: Array) -> Array:
    probabilities = np.clip(probabilities, _EPSILON, 1 - _EPSILON)
    return np.log(probabilities / (1 - probabilities))


@lru_cache(maxsize=4)
def _tabulate_rates(pool_size: int) -> tuple[Array, Array]:
    """Return p and log(1 - p) for each (b, a, z), with a descending and centered on one expected impostor."""
    spreads = _SPREADS[:, None, None]
    centers = compute_normal_quantile(np.array(1 / pool_size)) - (spreads + 0.5) * _OFFSETS[:, None]
    rates = np.minimum(compute_normal_cdf(centers + spreads * _NODES), 1 - _EPSILON)
    return rates, np.log1p(-rates)


@lru_cache(maxsize=256)
def _tabulate_zero_logits(pool_size: int, sample_size: int) -> Array:
    return _compute_logits(np.exp(sample_size * _tabulate_rates(pool_size)[1]) @ _NODE_WEIGHTS)


@lru_cache(maxsize=16)
def _tabulate_cells(pool_size: int) -> Array:
    """Return the (4, b, a) log probabilities of the counts 1, 2, 3 and "more"."""
    rates, log_complements = _tabulate_rates(pool_size)
    cells = [
        math.comb(pool_size, count) * (rates**count * np.exp((pool_size - count) * log_complements)) @ _NODE_WEIGHTS
        for count in range(MIN_POOL_SIZE)
    ]
    return np.log(np.maximum([*cells[1:], 1 - sum(cells)], _EPSILON))
