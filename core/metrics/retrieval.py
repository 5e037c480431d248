"""The CMC, mAP and mINP of one or more trials."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypedDict

import numpy as np

from core.arrays import Array
from core.metrics.cmc import CmcCurve, count_identities, count_matches_by_rank
from core.metrics.intervals import estimate_cumulative_sample_sizes, estimate_rate, estimate_sample_size
from core.ranking.results import TOP_K, Matches


class SampleSizes(TypedDict):
    """The effective sample size of each metric. `cmc` has one per rank."""

    cmc: list[float]
    map: float
    minp: float


def estimate_sample_sizes(
    first_ranks: Array, precisions: Array, penalties: Array, person_codes: Array, max_rank: int = TOP_K
) -> SampleSizes:
    """The arrays cover the scored queries."""
    return {
        "cmc": estimate_cumulative_sample_sizes(first_ranks - 1, person_codes, max_rank).tolist(),
        "map": estimate_sample_size(precisions, person_codes),
        "minp": estimate_sample_size(penalties, person_codes),
    }


@dataclass(frozen=True, eq=False, repr=False)
class RetrievalMetrics:
    """Rates are fractions. Unpacks and indexes as `cmc, map`.

    match_counts: the cumulative number of matched queries at each rank, from rank 1.
    queries, skipped: the numbers of queries with and without a true match in the gallery. Only the former are scored.
    sample_size_source: the sample sizes, or a function that computes them for a run that was stored without them.
    """

    match_counts: Array
    queries: int
    skipped: int
    identity_count: int
    map: float
    map_trapezoid: float
    minp: float
    sample_size_source: SampleSizes | Callable[[], SampleSizes] | None

    @classmethod
    def from_matches(
        cls, matches_per_trial: Sequence[Matches], query_person_codes: Array, max_rank: int = TOP_K
    ) -> Self:
        """`query_person_codes` covers all queries of all trials, including those without a match."""
        per_trial = [
            (m.first_ranks, m.average_precisions, m.trapezoid_average_precisions, m.inverse_negative_penalties)
            for m in matches_per_trial
        ]
        first_ranks, precisions, trapezoid_precisions, penalties = map(np.concatenate, zip(*per_trial, strict=True))
        scored = first_ranks > 0
        scored_columns = first_ranks[scored], precisions[scored], penalties[scored], query_person_codes[scored]
        return cls(
            match_counts=count_matches_by_rank(first_ranks, max_rank=max_rank),
            queries=int(scored.sum()),
            skipped=int((~scored).sum()),
            identity_count=count_identities(query_person_codes[scored]),
            map=float(precisions[scored].mean()),
            map_trapezoid=float(trapezoid_precisions[scored].mean()),
            minp=float(penalties[scored].mean()),
            sample_size_source=estimate_sample_sizes(*scored_columns, max_rank),
        )

    @cached_property
    def sample_sizes(self) -> SampleSizes:
        source = self.sample_size_source
        assert source is not None, "A stored run's metrics are read through its Run."
        return source() if callable(source) else source

    @property
    def map_interval(self) -> tuple[float, float]:
        return estimate_rate(self.map, self.sample_sizes["map"]).interval

    @property
    def curve(self) -> CmcCurve:
        return CmcCurve(
            self.queries, self.identity_count, self.match_counts, lambda: np.array(self.sample_sizes["cmc"])
        )

    @property
    def cmc(self) -> Array:
        return self.curve.rates

    def __iter__(self) -> Iterator[Any]:
        return iter((self.cmc, self.map))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def __len__(self) -> int:
        return 2

    def __repr__(self) -> str:
        ranks = ", ".join(f"rank-{rank} {self.cmc[rank - 1]:.1%}" for rank in (1, 5, 10) if rank <= len(self.cmc))
        lower, upper = self.map_interval
        skipped = f"; {self.skipped:,} without a true match were skipped" if self.skipped else ""
        return (
            f"{ranks}, mAP {self.map:.1%} (95% interval {lower:.1%} to {upper:.1%}), mINP {self.minp:.1%} "
            f"on {self.queries:,} queries{skipped}"
        )
