"""How well ambiguity predicts a rank-1 error."""

import numpy as np

from core.arrays import Array
from core.metrics.cmc import count_identities
from core.metrics.intervals import Z_95, Estimate, estimate_sample_size, get_t_ratio

REVIEW_FRACTIONS = np.arange(0, 96) / 100


def compute_failure_auroc(ambiguity: Array, first_ranks: Array, person_codes: Array) -> Estimate | None:
    """The probability that a failed query is more ambiguous than a successful one, or None if either class is empty.

    The interval is DeLong's, at the effective sample size of its influence values, and taken on the logit scale.
    """
    failed = first_ranks > 1
    failure_count, success_count = int(failed.sum()), int((~failed).sum())
    if not failure_count or not success_count:
        return None
    failures, successes, levels = _count_outcomes_by_level(ambiguity, failed)
    successes_below = (successes.cumsum() - successes / 2) / success_count
    failures_above = 1 - (failures.cumsum() - failures / 2) / failure_count
    auroc = float(failures @ successes_below / failure_count)
    cluster_count = min(count_identities(person_codes[failed]), count_identities(person_codes[~failed]))
    if cluster_count < 5 or not 1e-9 < auroc < 1 - 1e-9:
        return Estimate(auroc, 0.0, 1.0)  # the variance cannot be estimated
    influence = np.where(
        failed, (successes_below[levels] - auroc) / failure_count, (failures_above[levels] - auroc) / success_count
    )
    span = max(float(np.ptp(influence)), 1e-12)
    scaled = (influence - influence.min()) / span
    scaled_variance = scaled.mean() * (1 - scaled.mean()) / estimate_sample_size(scaled, person_codes)
    standard_error = len(influence) * span * np.sqrt(scaled_variance)
    half_width = Z_95 * get_t_ratio(cluster_count - 1) * standard_error / (auroc * (1 - auroc))
    lower, upper = (1 / (1 + (1 - auroc) / auroc * np.exp(-offset)) for offset in (-half_width, half_width))
    return Estimate(auroc, float(lower), float(upper))


def compute_review_curve(ambiguity: Array, first_ranks: Array) -> Array:
    """Rank-1 of the queries that remain when each of REVIEW_FRACTIONS is removed, most ambiguous first.

    Tied queries are removed proportionally, so their order does not matter.
    """
    failures, successes, _ = _count_outcomes_by_level(ambiguity, first_ranks > 1)
    remaining = len(ambiguity) * (1 - REVIEW_FRACTIONS)
    query_counts, success_counts = np.append(0, (failures + successes).cumsum()), np.append(0, successes.cumsum())
    return np.interp(remaining, query_counts, success_counts) / remaining


def _count_outcomes_by_level(ambiguity: Array, failed: Array) -> tuple[Array, Array, Array]:
    """Failure and success counts per distinct ambiguity, ascending, and each query's index into them."""
    levels = np.unique(ambiguity, return_inverse=True)[1]
    return np.bincount(levels, failed), np.bincount(levels, ~failed), levels
