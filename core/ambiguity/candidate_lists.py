"""Ranked candidates with their identities and unmasked scores."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from core.arrays import Array
from core.ranking.identities import mark_first_occurrences
from core.ranking.results import TOP_K, Ranking


@dataclass(frozen=True, eq=False)
class CandidateLists:
    """One row per query, in rank order.

    candidates, identity_codes: (queries, any) image indices and their identities, padded with -1.
    scores: the same shape, with NaN for padding and for masked scores.
    row_mean, row_std: (queries,) over the full row of scores.
    """

    candidates: Array
    identity_codes: Array
    scores: Array
    row_mean: Array
    row_std: Array

    @classmethod
    def from_ranking(cls, ranking: Ranking, identity_codes: Array) -> Self:
        """All stored candidates. Beyond TOP_K, their ranks are not consecutive."""
        candidates = np.hstack([ranking.candidates, ranking.remainder.candidates])
        scores = np.hstack([ranking.scores, ranking.remainder.scores])
        scores = np.where(scores > ranking.remainder.mask_thresholds[:, None], scores, np.nan)
        codes = np.append(identity_codes, np.int32(-1))[candidates]
        return cls(candidates, codes, scores, ranking.row_mean, ranking.row_std)

    def deduplicate_identities(self, top_k: int = TOP_K) -> Self:
        """Keep only each identity's best image."""
        return self.select_candidates(mark_first_occurrences(self.identity_codes), top_k)

    def select_candidates(self, mask: Array, top_k: int) -> Self:
        """Keep the first `top_k` candidates of each row for which `mask` is true."""
        fields = (self.candidates, -1), (self.identity_codes, -1), (self.scores, np.nan)
        if (mask | (self.candidates < 0))[:, :top_k].all():
            candidates, codes, scores = (values[:, :top_k] for values, _ in fields)
        else:
            mask = mask & (mask.cumsum(axis=1, dtype=np.int16) <= top_k)
            filled = np.arange(top_k) < mask.sum(axis=1)[:, None]
            candidates, codes, scores = (np.full(filled.shape, padding, values.dtype) for values, padding in fields)
            candidates[filled], codes[filled], scores[filled] = (values[mask] for values, _ in fields)
        return replace(self, candidates=candidates, identity_codes=codes, scores=scores)
