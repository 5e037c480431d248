"""The stored summary of one trial's score matrix, and the per-query metrics derived from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.arrays import Array

TOP_K = 100
"""Candidates stored per query, and therefore the last rank of every CMC curve."""

NON_MATED_TOP_K = 30
"""Candidates guaranteed to remain for a query after its true matches are removed."""

DEFAULT_MASK_THRESHOLD = -1e30
"""Scores at or below this are always masked. That includes -inf, which is stored as its dtype's finite minimum."""


@dataclass(frozen=True, eq=False)
class Matches:
    """Each query's true matches in rank order: query q has the entries offsets[q]:offsets[q + 1].

    The metrics are (queries,) arrays, with NaN for a query without a match.

    identity_ranks: (queries,) first-match ranks, if the protocol counts identities instead of images.
    """

    offsets: Array
    images: Array
    ranks: Array
    identity_ranks: Array | None = None

    @cached_property
    def counts(self) -> Array:
        return np.diff(self.offsets)

    @cached_property
    def query_rows(self) -> Array:
        """(matches,) the query row of each entry."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def first_ranks(self) -> Array:
        """The 1-based rank of the best true match, or 0."""
        return self._get_first(self.ranks, default=0) if self.identity_ranks is None else self.identity_ranks

    @property
    def first_images(self) -> Array:
        """The image index of the best true match, or -1."""
        return self._get_first(self.images, default=-1)

    @property
    def average_precisions(self) -> Array:
        return self._average_by_query(self._hit_counts / self.ranks)

    @property
    def trapezoid_average_precisions(self) -> Array:
        """Average precision with each precision averaged with that of the previous rank (1 before rank 1)."""
        previous = np.where(self.ranks > 1, (self._hit_counts - 1) / np.maximum(self.ranks - 1, 1), 1.0)
        return self._average_by_query((previous + self._hit_counts / self.ranks) / 2)

    @property
    def inverse_negative_penalties(self) -> Array:
        """The number of true matches divided by the rank of the last."""
        last_ranks = np.append(self.ranks, 1)[self.offsets[1:] - 1]
        return np.where(self.counts > 0, self.counts / last_ranks, np.nan)

    @cached_property
    def _hit_counts(self) -> Array:
        return np.arange(1, len(self.ranks) + 1) - self.offsets[self.query_rows]

    def _get_first(self, values: Array, default: int) -> Array:
        return np.where(self.counts > 0, np.append(values, default)[self.offsets[:-1]], default).astype(np.int32)

    def _average_by_query(self, values: Array) -> Array:
        return np.bincount(self.query_rows, values, len(self.counts)) / np.where(self.counts > 0, self.counts, np.nan)


@dataclass(frozen=True, eq=False)
class Remainder:
    """What the ambiguity measures and open-set analysis need of the scores beyond the top k.

    candidates, scores: (queries, any), in rank order and padded with -1 and NaN. Together with the top k, they contain
        the best image of each of the best TOP_K identities, and the best NON_MATED_TOP_K non-matching images.
    mask_thresholds: (queries,) a score at or below its row's threshold only marks the pair as excluded.
    non_mated_mean, non_mated_std: (queries,) the row's moments without the true matches.
    match_scores: the score of each entry of `Matches`.
    pair_thresholds: from `compute_pair_thresholds`, estimated from a sample if `pairs_sampled`.
    unit: the unit of the matcher's scores. A "distance" or "squared distance" is stored negated.
    is_approximate: the values were reconstructed from the top k alone.
    """

    candidates: Array
    scores: Array
    mask_thresholds: Array
    non_mated_mean: Array
    non_mated_std: Array
    match_scores: Array
    pair_thresholds: Array
    pairs_sampled: bool
    unit: str
    is_approximate: bool = False


@dataclass(frozen=True, eq=False)
class Ranking:
    """One trial's results. Images are dataset indices, and a higher score is always better.

    candidates, scores: (queries, TOP_K), in rank order and padded with -1 and NaN.
    row_mean, row_std: (queries,) over the scores that are neither excluded by the protocol nor masked.
    best_queries, best_query_scores: (gallery, 2), each gallery image's two best queries, padded likewise.
    """

    candidates: Array
    scores: Array
    row_mean: Array
    row_std: Array
    matches: Matches
    best_queries: Array
    best_query_scores: Array
    remainder: Remainder
