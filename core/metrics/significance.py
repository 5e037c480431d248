"""A paired test clustered by identity, and the Holm correction for multiple tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.arrays import Array
from core.metrics.cmc import count_identities
from core.metrics.intervals import Z_95, Estimate, estimate_mean, sum_by_identity
from core.metrics.seeds import SeedTest

ALPHA = 0.05

_MAX_ENUMERATED = 8
_MAX_NORMAL_VARIANCE_FRACTION = 0.05  # a sum with more of the remaining variance is enumerated
_SIGNS = 1.0 - 2 * (np.arange(2**_MAX_ENUMERATED)[:, None] >> np.arange(_MAX_ENUMERATED) & 1)
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class PairedComparison:
    """Two methods on the same queries. `differences` are first minus second; a win is a query with the higher value.

    With a `seed_test`, a difference is significant only if it is so in both tests.
    """

    differences: Array
    person_codes: Array
    first_mean: float
    second_mean: float
    seed_test: SeedTest | None = None

    @property
    def query_count(self) -> int:
        return len(self.differences)

    @property
    def identity_count(self) -> int:
        return count_identities(self.person_codes)

    @property
    def first_wins(self) -> int:
        return int((self.differences > 0).sum())

    @property
    def second_wins(self) -> int:
        return int((self.differences < 0).sum())

    @cached_property
    def p_value(self) -> float:
        sums = sum_by_identity(self.differences, self.person_codes)[0]
        p_value = compute_sign_flip_p_value(sums, _get_continuity_correction(sums))
        return max(p_value, self.seed_test.compute_p_value(self.differences.mean())) if self.seed_test else p_value

    @cached_property
    def difference(self) -> Estimate:
        estimate = run_paired_test(self.differences, self.person_codes)[0]
        value, margin = estimate.value, self.seed_test.compute_margin() if self.seed_test else 0
        lower, upper = min(estimate.lower, value - margin), max(estimate.upper, value + margin)
        return Estimate(value, max(lower, -1.0), min(upper, 1.0))

    @property
    def is_significant(self) -> bool:
        return self.p_value < ALPHA


def compare_paired(
    first_values: Array, second_values: Array, person_codes: Array, seed_test: SeedTest | None = None
) -> PairedComparison | None:
    """Compare two (queries,) arrays of booleans or values in [0, 1]. Returns None if they are empty."""
    if len(person_codes) == 0:
        return None
    differences, means = (
        np.subtract(first_values, second_values, dtype=float),
        (first_values.mean(), second_values.mean()),
    )
    return PairedComparison(differences, person_codes, float(means[0]), float(means[1]), seed_test)


def run_paired_test(differences: Array, person_codes: Array) -> tuple[Estimate, float]:
    """The mean of (queries,) differences in [-1, 1], and the two-sided p-value for a mean of 0.

    The interval holds every mean that the sign-flip test accepts. That test assumes symmetry, which rare differences
    lack, so the interval also covers that of `estimate_mean`. It excludes 0 exactly when p < ALPHA.
    """
    sums, query_counts = sum_by_identity(differences, person_codes)
    value, correction = float(differences.mean()), _get_continuity_correction(sums)
    p_value = compute_sign_flip_p_value(sums, correction)

    def is_rejected(mean: float) -> bool:
        return compute_sign_flip_p_value(sums - mean * query_counts, correction) < ALPHA

    def find_bound(sign: int, minimum_extent: float) -> float:
        accepted, rejected = value, float(sign)
        if p_value < ALPHA and sign * value < 0:
            rejected = 0.0
            if sign * minimum_extent < 0 and is_rejected(accepted := minimum_extent):
                return accepted
        else:
            accepted = sign * max(sign * minimum_extent, 0, sign * value)
            if is_rejected(accepted):
                return accepted
            if not is_rejected(rejected):
                return rejected
        for _ in range(18):
            middle = (accepted + rejected) / 2
            accepted, rejected = (accepted, middle) if is_rejected(middle) else (middle, rejected)
        return accepted

    low, high = min(float(differences.min()), 0), max(float(differences.max()), 0)
    if high - low < _TOLERANCE:  # the Wilson upper bound for a rate with zero observed events
        high = Z_95**2 / (len(sums) + Z_95**2)
        extents = [-high, high]
    else:
        scaled = estimate_mean((differences - low) / (high - low), person_codes)
        extents = [low + (high - low) * bound for bound in scaled.interval]
    return Estimate(value, find_bound(-1, extents[0]), find_bound(1, extents[1])), p_value


def _get_continuity_correction(sums: Array) -> float:
    """Half of the smallest change that flipping one sign makes to the total."""
    magnitudes = np.abs(sums)[np.abs(sums) > _TOLERANCE]
    return float(magnitudes.min()) if len(magnitudes) else 0.0


def compute_sign_flip_p_value(sums: Array, correction: float) -> float:
    """The probability of a total at least as far from 0 as that of (identities,) `sums`, if each had a random sign.

    The signs of the dominant sums are enumerated, and the total of the rest is approximated as normal. With one binary
    outcome per identity and many of them, this is McNemar's test with continuity correction.
    """
    squares = np.sort(np.square(sums))[::-1]
    remaining = np.append(squares[::-1].cumsum()[::-1], 0)[: _MAX_ENUMERATED + 1]
    dominant = np.flatnonzero(squares[:_MAX_ENUMERATED] > _MAX_NORMAL_VARIANCE_FRACTION * remaining[:-1])
    count = dominant[-1] + 1 if len(dominant) else 0
    gaps = abs(sums.sum()) - correction - _TOLERANCE - _SIGNS[: 2**count, :count] @ np.sqrt(squares[:count])
    scale = max(math.sqrt(2 * remaining[count]), _TOLERANCE / 100)
    return min(sum(map(math.erfc, (gaps / scale).tolist())) / len(gaps), 1.0)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    factors = len(order) - np.arange(len(order))
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * factors)
    return np.minimum(corrected, 1).tolist()
