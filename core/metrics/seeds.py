"""The variance between training seeds, crossed with the variance between identities."""

import math
from typing import NamedTuple, Self

import numpy as np

from core.arrays import Array
from core.metrics.intervals import Estimate, estimate_mean


class SeedSample(NamedTuple):
    """means: (seeds,). influences: (seeds, identities), each identity's contribution to the error of each mean."""

    means: Array
    influences: Array

    @classmethod
    def from_queries(cls, values: Array, person_codes: Array, seed_codes: Array) -> Self:
        """The arrays have one row per seed and query. Two samples must cover the same identities to be compared."""
        identities, seeds = (np.unique(codes, return_inverse=True)[1] for codes in (person_codes, seed_codes))
        query_counts, shape = np.bincount(seeds), (seeds.max() + 1, identities.max() + 1)
        means = np.bincount(seeds, values) / query_counts
        residuals = (values - means[seeds]) / query_counts[seeds]
        return cls(means, np.bincount(seeds * shape[1] + identities, residuals, math.prod(shape)).reshape(shape))


class SeedTest(NamedTuple):
    """Student's t test of a difference between two methods."""

    standard_error: float
    degrees_of_freedom: float

    def compute_p_value(self, difference: float) -> float:
        from scipy.special import stdtr

        return float(2 * stdtr(self.degrees_of_freedom, -abs(difference) / self.standard_error))

    def compute_margin(self) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(self.degrees_of_freedom, 0.975) * self.standard_error)


def build_seed_test(first: SeedSample, second: SeedSample) -> SeedTest | None:
    """Welch's test on the seeds' means, plus the variance of the method-by-identity interaction.

    The seeds' variance already contains their sampling noise, so that noise is subtracted from the interaction, and is
    also a lower bound of the seeds' variance. A method with one seed is assumed to vary as much as the other one.
    Returns None if neither method varies between seeds.
    """
    samples, terms, noise_variance = (first, second), list[tuple[float, int]](), 0.0
    single_seed_count = sum(len(sample.means) == 1 for sample in samples)
    for means, influences in samples:
        if (seed_count := len(means)) > 1:
            weight, noise = 1 / seed_count + single_seed_count, influences.var(axis=0, ddof=1).sum()
            terms.append((weight * max(means.var(ddof=1), noise), seed_count - 1))
            noise_variance += noise / seed_count
    if sum(variance for variance, _ in terms) < 1e-18:
        return None
    interaction = first.influences.mean(axis=0) - second.influences.mean(axis=0)
    if single_seed_count:  # the single seed's noise is in the interaction too
        noise_variance *= len(first.means) + len(second.means)
    terms.append((max(float(interaction @ interaction) - noise_variance, 0), max(len(interaction) - 1, 1)))
    variance = sum(term for term, _ in terms)
    return SeedTest(math.sqrt(variance), variance**2 / sum(term**2 / count for term, count in terms))


def estimate_seed_mean(values: Array, person_codes: Array, seed_means: Array) -> Estimate:
    """The mean of two or more `seed_means`. Its margins over identities and over seeds are added in quadrature."""
    mean, pooled = float(seed_means.mean()), estimate_mean(values, person_codes)
    margin = SeedTest(seed_means.std(ddof=1) / math.sqrt(len(seed_means)), len(seed_means) - 1).compute_margin()
    below, above = (math.hypot(margin, bound - pooled.value) for bound in pooled.interval)
    return Estimate(mean, max(mean - below, 0), min(mean + above, 1))
