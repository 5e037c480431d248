"""Cumulative match characteristic (CMC): the fraction of queries with a true match at each rank or better."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from core.arrays import Array
from core.metrics.intervals import compute_wilson_interval, estimate_cumulative_sample_sizes
from core.ranking.results import TOP_K


@dataclass(frozen=True, eq=False)
class CmcCurve:
    """match_counts: the cumulative number of matched queries at each rank, from rank 1.

    get_sample_sizes: returns the effective sample size at each rank. It is called only if the interval is read.
    """

    query_count: int
    identity_count: int
    match_counts: Array
    get_sample_sizes: Callable[[], Array]

    @classmethod
    def from_ranks(cls, first_ranks: Array, person_codes: Array) -> Self:
        get_sample_sizes = partial(estimate_cumulative_sample_sizes, first_ranks - 1, person_codes, TOP_K)
        match_counts = count_matches_by_rank(first_ranks)
        return cls(len(first_ranks), count_identities(person_codes), match_counts, get_sample_sizes)

    @property
    def rates(self) -> Array:
        return self.match_counts / max(self.query_count, 1)

    @cached_property
    def interval(self) -> tuple[Array, Array]:
        return compute_wilson_interval(self.rates, self.get_sample_sizes())


def count_identities(person_codes: Array) -> int:
    return int(np.count_nonzero(np.bincount(person_codes)))


def count_matches_by_rank(first_ranks: Array, weights: Array | None = None, max_rank: int = TOP_K) -> Array:
    return np.bincount(np.minimum(first_ranks, max_rank + 1), weights, max_rank + 2)[1:-1].cumsum()


def compute_weighted_cmc(first_ranks: Array, ambiguity: Array) -> Array:
    """The CMC with each query weighted by 1 - ambiguity, so that an error on an unambiguous query costs more."""
    weights = 1 - ambiguity if (ambiguity < 1).any() else np.ones(len(ambiguity))
    return count_matches_by_rank(first_ranks, weights) / weights.sum()
