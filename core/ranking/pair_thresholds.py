"""Verification thresholds: the scores that fixed fractions of the non-mated pairs exceed."""

from bisect import bisect_left

import numpy as np

from core.arrays import Array
from core.ranking.results import TOP_K, Matches

FALSE_POSITIVE_RATES = 10.0 ** -np.arange(1, 7)
MAX_SAMPLED_PAIRS = 1_000_000
"""In a trial with more pairs, each query's top k are counted exactly and the remaining pairs are sampled."""


def get_sample_stride(query_count: int, column_count: int) -> int:
    return min(-(-query_count * column_count // MAX_SAMPLED_PAIRS), column_count)


def mask_true_matches(top_scores: Array, matches: Matches) -> Array:
    """A copy of the (queries, TOP_K) scores with -inf for true matches and padding."""
    masked, in_top_k = np.fmax(top_scores, -np.inf), matches.ranks <= TOP_K
    masked[matches.query_rows[in_top_k], matches.ranks[in_top_k] - 1] = -np.inf
    return masked


def compute_pair_thresholds(top_scores: Array, sample: Array, stride: int, pair_count: int) -> Array:
    """For each of FALSE_POSITIVE_RATES, the lowest score that at most that fraction of the pairs exceeds.

    An element of `top_scores` counts as one pair, an element of `sample` as `stride` pairs, and -inf as none.
    The threshold is NaN for a rate below 1 / pair_count.
    """
    top_scores, sample = np.sort(top_scores, axis=None), np.sort(sample, axis=None)

    def count_above(score: float) -> int:
        exact, sampled = (len(scores) - int(scores.searchsorted(score, "right")) for scores in (top_scores, sample))
        return exact + stride * sampled

    def find_threshold(scores: Array, max_count: int) -> float:
        index = bisect_left(scores, True, key=lambda score: count_above(score) <= max_count)
        return float(scores[index]) if index < len(scores) else np.inf

    limits = pair_count // np.rint(1 / FALSE_POSITIVE_RATES).astype(np.int64)
    return np.array([min(find_threshold(top_scores, n), find_threshold(sample, n)) if n else np.nan for n in limits])
