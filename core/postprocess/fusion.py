"""Score-level fusion of several matchers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Array
from core.ranking.scores import Scores, compute_squared_norms


@dataclass(frozen=True, eq=False)
class FusedScores:
    """The weighted sum of the standardized rows of `parts`, minus an offset per gallery image."""

    parts: Sequence[Scores]
    weights: Sequence[float]
    offsets: Array | float = 0.0
    higher_is_better = True
    dtype = np.dtype(np.float32)

    def compute_block(self, rows: slice) -> Array:
        terms = zip(self.parts, self.weights, strict=True)
        total = sum(weight * compute_standardized_block(scores, rows) for scores, weight in terms)
        return np.subtract(total, self.offsets, dtype=self.dtype)


def compute_standardized_block(scores: Scores, rows: slice) -> Array:
    """Row-wise z-scores, signed so that higher is better."""
    block = scores.compute_block(rows)
    block = block - block.mean(axis=1, keepdims=True)
    row_std = np.sqrt(compute_squared_norms(block) / block.shape[1])
    block /= np.where(row_std > 0, row_std if scores.higher_is_better else -row_std, 1)[:, None]
    return block
