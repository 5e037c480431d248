"""A run's candidate lists, confidence features, top-1 error probabilities and their calibration."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from core.ambiguity.candidate_lists import CandidateLists
from core.ambiguity.confidence_features import compute_confidence_features
from core.ambiguity.error_probability import CrossFittedErrorModel
from core.ambiguity.measures import QueryResults
from core.arrays import Array
from core.metrics.intervals import Estimate, estimate_mean
from core.ranking.identities import get_identity_codes
from core.workspace.metadata import TrialResult
from core.workspace.run import Run

_BIN_COUNT = 10


def _build_candidate_lists(run: Run, result: TrialResult) -> CandidateLists:
    return CandidateLists.from_ranking(result.ranking, get_identity_codes(run.dataset.labels, result.trial.queries))


@lru_cache(maxsize=16)
def get_identity_candidates(run: Run) -> QueryResults:
    """Return the query results with only the best image of each gallery identity, and NaN for masked scores."""
    trial_lists = [_build_candidate_lists(run, result).deduplicate_identities() for result in run.results]
    return replace(
        run.query_results,
        candidates=np.concatenate([lists.candidates for lists in trial_lists])[run.scored_mask],
        scores=np.concatenate([lists.scores for lists in trial_lists])[run.scored_mask],
    )


@lru_cache(maxsize=64)
def compute_mated_features(run: Run) -> Array:
    features = [compute_confidence_features(_build_candidate_lists(run, result)) for result in run.results]
    return np.concatenate(features)[run.scored_mask]


@lru_cache(maxsize=256)
def compute_error_probability(run: Run) -> Array:
    """Return (queries,) probabilities of an incorrect top-1, given that the identity is in the gallery."""
    features = compute_mated_features(run)
    return CrossFittedErrorModel.fit(features, run.first_ranks == 1, run.person_codes).predict_held_out(features)


@dataclass(frozen=True)
class CalibrationBin:
    query_count: int
    error_probability: float
    error_rate: Estimate


def compute_calibration_bins(run: Run) -> list[CalibrationBin]:
    """Return the non-empty bins of equal width. The run must have the doubt measure."""
    probabilities, bins = compute_error_probability(run), []
    bin_indices = np.minimum((probabilities * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
    for mask in (bin_indices == index for index in np.unique(bin_indices)):
        error_rate = estimate_mean(run.first_ranks[mask] > 1, run.person_codes[mask])
        bins.append(CalibrationBin(int(mask.sum()), float(probabilities[mask].mean()), error_rate))
    return bins


def compute_calibration_error(run: Run) -> float:
    """Return the expected calibration error (ECE)."""
    bins = compute_calibration_bins(run)
    return sum(bin_.query_count * abs(bin_.error_probability - bin_.error_rate.value) for bin_ in bins) / len(run)
