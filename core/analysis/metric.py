"""The metric by which runs are compared."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from core.arrays import Array
from core.errors import UserError
from core.metrics.intervals import Estimate, estimate_rate
from core.ranking.results import TOP_K
from core.workspace.run import Run


@dataclass(frozen=True)
class Metric:
    """CMC accuracy at `rank`. If `rank` is None, mAP, or mINP with `is_inp`."""

    rank: int | None = 1
    is_inp: bool = False

    @classmethod
    def parse(cls, name: str) -> Self:
        if match := re.fullmatch(r"map|minp|r(?:ank)?[-_ ]?([0-9]{1,3})", str(name).strip().lower()):
            rank = int(match[1]) if match[1] else None
            if rank is None or 1 <= rank <= TOP_K:
                return cls(rank, is_inp=match[0] == "minp")
        raise UserError(f"Unknown metric '{name}'.", f"Use map, minp, or rank-1 to rank-{TOP_K}.")

    @property
    def name(self) -> str:
        return f"rank-{self.rank}" if self.rank else self.label.lower()

    @property
    def label(self) -> str:
        return f"Rank {self.rank}" if self.rank else "mINP" if self.is_inp else "mAP"

    def get_query_values(self, run: Run) -> Array:
        """Return one value per scored query. Their mean is the metric."""
        if self.rank:
            return run.outcomes["first_rank"] <= self.rank
        return run.outcomes["inverse_negative_penalty" if self.is_inp else "average_precision"]

    def get_value(self, run: Run) -> float:
        """Return the metric from the catalog, without opening the run's file."""
        if self.rank:
            return int(run.metrics.match_counts[self.rank - 1]) / len(run)
        return run.metrics.minp if self.is_inp else run.metrics.map

    def get_estimate(self, run: Run) -> Estimate:
        """Return the metric with its 95% interval."""
        return estimate_rate(self.get_value(run), self.get_sample_size(run))

    def get_sample_size(self, run: Run) -> float:
        sizes = run.metrics.sample_sizes
        return sizes["cmc"][self.rank - 1] if self.rank else sizes["minp"] if self.is_inp else sizes["map"]


MAP, MINP = Metric(None), Metric(None, is_inp=True)


def sort_by_rank1(runs: Sequence[Run]) -> list[Run]:
    """Sort in descending order."""
    return sorted(runs, key=lambda run: -run.metrics.cmc[0])


def rank_dataset_runs(runs: Sequence[Run], dataset_key: str) -> list[Run]:
    """Return those of `runs` that belong to the dataset, by descending rank-1."""
    return sort_by_rank1([run for run in runs if run.dataset.key == dataset_key])
