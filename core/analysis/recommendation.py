"""The selection of the run to deploy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from core.ambiguity.error_probability import MIN_CALIBRATION_IDENTITIES
from core.analysis.comparison.pairing import compare_runs
from core.analysis.metric import Metric, sort_by_rank1
from core.analysis.tracks import get_gap
from core.metrics.significance import PairedComparison
from core.workspace.run import Run


@dataclass(frozen=True)
class Recommendation:
    """`run` has the best rank-1 of `candidates`. It is transductive only if every run is.

    candidates: the inductive runs that share the most common splits, by descending rank-1.
    incomparable_count: the inductive runs on other splits.
    better_transductive_run: the best transductive run, if its rank-1 is above that of `run`.
    """

    candidates: Sequence[Run]
    comparison: PairedComparison | None  # against `runner_up`
    incomparable_count: int
    better_transductive_run: Run | None

    @property
    def run(self) -> Run:
        return self.candidates[0]

    @property
    def runner_up(self) -> Run | None:
        return self.candidates[1] if len(self.candidates) > 1 else None

    @property
    def is_deployable(self) -> bool:
        return not self.run.metadata.is_transductive

    @property
    def has_enough_data(self) -> bool:
        return self.run.metrics.identity_count >= MIN_CALIBRATION_IDENTITIES


def select_comparable_runs(runs: Sequence[Run]) -> list[Run]:
    """Return the runs on the most common splits, by descending rank-1. In a gap sweep, the longest gap wins a tie."""
    ranked_runs = sort_by_rank1(runs)
    # The first trial identifies the splits, since runs with one seed may differ in their trial count.
    first_splits = [next(iter(run.splits)) for run in sorted(ranked_runs, key=get_gap, reverse=True)]
    ((common_split, _),) = Counter(first_splits).most_common(1)
    return [run for run in ranked_runs if common_split in run.splits]


def recommend_run(runs: Sequence[Run]) -> Recommendation:
    """`runs` belong to one dataset. A transductive run cannot score a single query, so it cannot be deployed."""
    ranked_runs = sort_by_rank1(runs)
    eligible_runs = [run for run in ranked_runs if not run.metadata.is_transductive] or ranked_runs
    candidates = select_comparable_runs(eligible_runs)
    common_split = next(iter(candidates[0].splits))
    preceding_runs = ranked_runs[: ranked_runs.index(candidates[0])]
    return Recommendation(
        candidates,
        compare_runs(candidates[0], candidates[1], Metric(1)) if len(candidates) > 1 else None,
        len(eligible_runs) - len(candidates),
        next((run for run in preceding_runs if run not in eligible_runs and common_split in run.splits), None),
    )
