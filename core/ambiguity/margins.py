"""Ambiguity from the top-1 score's margin over the next identities, in standard deviations of the score row."""

import numpy as np

from core.arrays import Array

_RUNNER_UP_COUNT = 4
_MAX_QUERY_MARGIN = 4.0


def compute_margin_ambiguity(scores: Array, row_std: Array) -> Array:
    """exp(-margin), the margin being the top-1 score minus the mean of the next four.

    scores: (queries, identities) in rank order, NaN if missing or masked. One valid score gives 0, and none gives 1.
    """
    return np.exp(-_compute_margins(scores, row_std))


def compute_batch_margin_ambiguity(scores: Array, row_std: Array, competing_scores: Array) -> Array:
    """1 / (1 + exp(2 x - 1)), where x is the margin plus the margin over the best other query for the top-1 candidate.

    The second margin is capped at _MAX_QUERY_MARGIN, which is also its value where `competing_scores` is NaN.
    """
    query_margins = np.fmin(_standardize_gaps(scores[:, 0], competing_scores, row_std), _MAX_QUERY_MARGIN)
    ambiguity = (1 - np.tanh(_compute_margins(scores, row_std) + query_margins - 0.5)) / 2
    return np.where(np.isnan(scores[:, 0]), 1.0, ambiguity)


def compute_row_nanmean(values: Array) -> Array:
    """`np.nanmean(values, axis=1)` without the warning for all-NaN rows."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    return np.nansum(values, axis=1) / np.where(counts > 0, counts, np.nan)


def _compute_margins(scores: Array, row_std: Array) -> Array:
    gaps = _standardize_gaps(scores[:, :1], scores[:, 1 : 1 + _RUNNER_UP_COUNT], row_std[:, None])
    margins = compute_row_nanmean(gaps)
    return np.select([np.isnan(scores[:, 0]), np.isnan(margins)], [0.0, np.inf], margins)


def _standardize_gaps(top1_scores: Array, scores: Array, row_std: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.clip((top1_scores - scores) / np.where(row_std > 0, row_std, 1), -1e6, 1e6)
