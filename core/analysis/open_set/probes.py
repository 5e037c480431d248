"""Open-set probes: each query as it was ranked (mated), and again without its true matches (non-mated)."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache

import numpy as np

from core.ambiguity.candidate_lists import CandidateLists
from core.ambiguity.confidence_features import compute_confidence_features
from core.ambiguity.error_probability import CrossFittedErrorModel
from core.ambiguity.measures import MEASURES
from core.ambiguity.risk_scale import RiskScale
from core.analysis.ambiguity import has_measure
from core.analysis.confidence import compute_mated_features
from core.arrays import Array
from core.errors import UserError
from core.metrics.cmc import count_identities
from core.metrics.intervals import compute_kish_size
from core.ranking.identities import get_identity_codes
from core.workspace.metadata import TrialResult
from core.workspace.run import Run


class ProbeKind(IntEnum):
    """The ground truth of a probe's top-1 candidate."""

    CORRECT = 0
    INCORRECT = 1
    NON_MATED = 2


@dataclass(frozen=True, eq=False)
class Probes:
    """Arrays have one row per probe. `rows` holds the query's row in the run, or -1 if it has no true match."""

    scale: RiskScale
    kinds: Array
    queries: Array
    person_codes: Array
    rows: Array
    top1: Array
    features: Array

    @cached_property
    def mated_identity_count(self) -> int:
        return count_identities(self.person_codes[self.kinds != ProbeKind.NON_MATED])

    @cached_property
    def mated_sample_size(self) -> float:
        """A lower bound of the effective sample size, which holds at every threshold."""
        return compute_kish_size(np.bincount(self.person_codes[self.kinds != ProbeKind.NON_MATED]))

    @cached_property
    def cross_fit(self) -> CrossFittedErrorModel | None:
        if self.scale.criterion != "doubt":
            return None
        return CrossFittedErrorModel.fit(self.features, self.kinds == ProbeKind.CORRECT, self.person_codes)

    @cached_property
    def risks(self) -> Array:
        """Out-of-fold risks: lower for a more confident top-1, and infinite without a candidate."""
        return self.scale.compute_risks(self.features, self.cross_fit.predict_held_out if self.cross_fit else None)

    def compute_fold_risks(self, fold: int) -> Array:
        """Return the risks of all probes under the model that was fitted without `fold`."""
        if self.cross_fit is None:
            return self.risks
        return self.scale.compute_risks(self.features, self.cross_fit.fold_models[fold].predict_error)


def get_score_unit(run: Run) -> str:
    return run.results[0].ranking.remainder.unit


def build_probes(run: Run, by: str = "doubt") -> Probes:
    """`by` is "doubt" or "score". Doubt falls back to the margin if there are too few identities to calibrate it."""
    if run.metadata.ranks_only:
        raise UserError(
            f"{run.name} contains only ranks, but a threshold requires scores.",
            "Import its distances, similarities or features.",
        )
    return _build_probes(run, "margin" if by == "doubt" and not has_measure(run, MEASURES["doubt"]) else by)


@lru_cache(maxsize=64)
def _build_probes(run: Run, criterion: str) -> Probes:
    is_valid = run.dataset.labels.person_codes[run.all_queries] >= 0  # junk queries yield no probe
    queries = np.concatenate([run.queries, run.all_queries[is_valid]])
    mated_kinds = np.where(run.first_ranks == 1, ProbeKind.CORRECT, ProbeKind.INCORRECT)
    non_mated_rows = np.where(run.scored_mask, run.scored_mask.cumsum() - 1, -1)
    non_mated_top1, non_mated_features = _rank_non_mated(run)
    return Probes(
        scale=RiskScale(criterion, get_score_unit(run)),
        kinds=np.concatenate([mated_kinds, np.full(is_valid.sum(), ProbeKind.NON_MATED)]),
        queries=queries,
        person_codes=run.dataset.labels.person_codes[queries],
        rows=np.concatenate([np.arange(len(run)), non_mated_rows[is_valid]]),
        top1=np.concatenate([run.query_results.candidates[:, 0], non_mated_top1[is_valid]]),
        features=np.concatenate([compute_mated_features(run), non_mated_features[is_valid]]),
    )


@lru_cache(maxsize=32)
def _rank_non_mated(run: Run) -> tuple[Array, Array]:
    """Return the top-1 candidates and confidence features of `run.all_queries` without their true matches."""
    trial_lists = [_remove_true_matches(run, result) for result in run.results]
    top1 = np.concatenate([lists.candidates[:, 0] for lists in trial_lists])
    return top1, np.concatenate([compute_confidence_features(lists) for lists in trial_lists])


def _remove_true_matches(run: Run, result: TrialResult) -> CandidateLists:
    codes, remainder = get_identity_codes(run.dataset.labels, result.trial.queries), result.ranking.remainder
    lists = CandidateLists.from_ranking(result.ranking, codes)
    is_impostor = (lists.identity_codes != codes[result.trial.queries, None]) & (lists.identity_codes >= 0)
    lists = lists.select_candidates(is_impostor, is_impostor.shape[1])
    return replace(lists, row_mean=remainder.non_mated_mean, row_std=remainder.non_mated_std)
