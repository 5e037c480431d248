"""95% confidence intervals of means over queries. Identities are the independent samples, and may differ in size.

Every interval is Wilson's at an effective sample size: the number of independent binary outcomes whose mean has the
same variance. That variance has two estimates. The cluster-robust one is too small when a few identities
have most queries. The one from the intraclass correlation is too small when large identities vary more than the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from core.arrays import Array

Z_95 = 1.959963984540054

_CORRELATION_PRIOR = 0.5  # added to the between-identity sum of squares, so that few errors count as correlated
_RELIABLE_IDENTITY_COUNT = 100  # with more identities of similar size, the cluster-robust estimate takes over
_MIN_VARIANCE = 1e-12

type WeightedSum = Callable[[Array], Array]
"""Takes (identities,) weights, and returns the weighted sum of a per-identity statistic."""


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval."""

    value: float
    lower: float
    upper: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.lower, self.upper

    def widen_interval(self, other: Estimate) -> Estimate:
        """Keep `value`, and extend the interval to contain that of `other`."""
        return Estimate(self.value, min(self.lower, other.lower), max(self.upper, other.upper))


def compute_wilson_interval(rates: Array | float, sample_size: Array | float) -> tuple[Array, Array]:
    shrinkage = Z_95**2 / sample_size
    center = (rates + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * rates * (1 - rates) + shrinkage**2 / 4) / (1 + shrinkage)
    return np.maximum(center - half_width, 0), np.minimum(center + half_width, 1)


def estimate_rate(value: float, sample_size: float) -> Estimate:
    """Attach a Wilson interval at the effective `sample_size`, widened if rounding error would exclude `value`."""
    lower, upper = map(float, compute_wilson_interval(min(value, 1), sample_size))
    return Estimate(float(value), min(lower, float(value)), max(upper, float(value)))


def estimate_mean(values: Array, person_codes: Array) -> Estimate:
    """The mean of non-empty (queries,) booleans or values in [0, 1], with its interval."""
    return estimate_rate(float(values.mean()), estimate_sample_size(values, person_codes))


def estimate_sample_size(values: Array, person_codes: Array) -> float:
    """The effective sample size of the mean of non-empty (queries,) booleans or values in [0, 1]."""
    sums, query_counts = sum_by_identity(values, person_codes)
    squares = sum_by_identity(np.square(values, dtype=float), person_codes)[0]
    return float(_compute_sample_sizes(query_counts, sums.dot, np.square(sums).dot, squares.dot))


def estimate_cumulative_sample_sizes(levels: Array, person_codes: Array, level_count: int) -> Array:
    """`estimate_sample_size(levels <= k, person_codes)` for each k in range(level_count), in one pass."""
    if not len(levels):
        return np.ones(level_count)
    order = np.lexsort((levels, person_codes))
    _, starts, identities, query_counts = np.unique(person_codes[order], True, True, True)
    levels = np.minimum(levels[order], level_count)
    square_increments = 2 * (np.arange(len(order)) - starts[identities]) + 1

    def sum_totals(weights: Array, increments: Array | int = 1) -> Array:
        return np.bincount(levels, weights[identities] * increments, level_count + 1)[:-1].cumsum()

    def sum_squared_totals(weights: Array) -> Array:
        return sum_totals(weights, square_increments)

    return _compute_sample_sizes(query_counts.astype(float), sum_totals, sum_squared_totals, sum_totals)


def _compute_sample_sizes(
    query_counts: Array, sum_totals: WeightedSum, sum_squared_totals: WeightedSum, sum_squares: WeightedSum
) -> Array:
    """The statistics of an identity are the total of its values, that total squared, and its sum of squared values.

    The result is at least Kish's effective size, which holds if all queries of an identity have the same outcome.
    """
    identity_count, query_count, ones = len(query_counts), query_counts.sum(), np.ones(len(query_counts))
    kish_size, degrees_of_freedom = compute_kish_size(query_counts), max(identity_count - 1, 1)
    mean = sum_totals(ones) / query_count
    residual_squares = sum_squared_totals(ones) - 2 * mean * sum_totals(query_counts)
    robust_variance = (residual_squares / query_count**2 + mean**2 / kish_size) * identity_count / degrees_of_freedom
    robust_inverse_size = robust_variance / np.maximum(mean * (1 - mean), _MIN_VARIANCE)

    # The moments below weight identities equally, so that the large ones do not determine them.
    center = sum_totals(1 / query_counts) / identity_count
    variance = sum_squares(1 / query_counts) / identity_count - center**2
    center_variance = (sum_squared_totals(query_counts**-2) / identity_count - center**2) / degrees_of_freedom
    dispersion = (variance + center_variance) / np.maximum(center * (1 - center), _MIN_VARIANCE)
    is_repeated = query_counts > 1
    weights, within_weights = is_repeated / query_counts, is_repeated / np.maximum(query_counts - 1, 1)
    within = sum_squares(within_weights) - sum_squared_totals(within_weights / query_counts)
    total = sum_squares(weights) - 2 * center * sum_totals(weights) + is_repeated.sum() * (center**2 + center_variance)
    total = np.maximum(total + _CORRELATION_PRIOR * dispersion**2, _MIN_VARIANCE)
    correlation = np.clip(1 - within / total, 0, 1)
    model_inverse_size = dispersion * ((1 - correlation) / query_count + correlation / kish_size)

    robust_identity_count = compute_kish_size(np.square(query_counts))
    excess = np.maximum(model_inverse_size - robust_inverse_size, 0)
    inverse_size = robust_inverse_size + excess * min(_RELIABLE_IDENTITY_COUNT / robust_identity_count, 1)
    # Queries of one identity never count for more than independent ones.
    inverse_size = np.maximum(inverse_size, dispersion / query_count) * get_t_ratio(degrees_of_freedom) ** 2
    sizes = np.maximum(1 / np.maximum(inverse_size, _MIN_VARIANCE), kish_size) if identity_count > 1 else 1.0
    # Without any variation, each identity is one observation of the same outcome, whatever its query count.
    return np.where(variance < _MIN_VARIANCE, identity_count, np.round(sizes, 4))


def compute_kish_size(query_counts: Array) -> float:
    """The smallest effective sample size that identities with these `query_counts` can have."""
    return float(query_counts.sum() ** 2 / (query_counts @ query_counts))


def get_t_ratio(degrees_of_freedom: float) -> float:
    """Student's 97.5% quantile over the normal one, by the Cornish-Fisher expansion to second order."""
    first_term, second_term = (Z_95**2 + 1) / 4, (5 * Z_95**4 + 16 * Z_95**2 + 3) / 96
    return 1 + first_term / degrees_of_freedom + second_term / degrees_of_freedom**2


def sum_by_identity(values: Array, person_codes: Array) -> tuple[Array, Array]:
    """Each identity's sum of `values`, and its query count."""
    query_counts = np.bincount(person_codes)
    return np.bincount(person_codes, values)[query_counts > 0], query_counts[query_counts > 0].astype(float)
