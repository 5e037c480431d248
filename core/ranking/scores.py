"""Query-by-gallery score matrices that are computed one block of rows at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from core.arrays import Array


class Scores(Protocol):
    @property
    def higher_is_better(self) -> bool: ...

    @property
    def dtype(self) -> np.dtype: ...

    def compute_block(self, rows: slice) -> Array:
        """The scores of a range of queries. Must be thread-safe."""


@dataclass(frozen=True, eq=False)
class MatrixScores:
    """A (queries, gallery) matrix, possibly memory-mapped. `rows` and `columns` select a submatrix.

    metric: the features' metric, if the matrix contains means of feature scores.
    """

    matrix: Array
    higher_is_better: bool = True
    rows: Array | None = None
    columns: Array | None = None
    metric: str = ""

    @property
    def dtype(self) -> np.dtype:
        return _get_float_dtype(self.matrix)

    def compute_block(self, rows: slice) -> Array:
        block = self.matrix[rows] if self.rows is None else self.matrix[self.rows[rows]]
        if self.columns is not None:
            block = block.take(self.columns, axis=1)
        return np.ascontiguousarray(block, self.dtype)


@dataclass(frozen=True, eq=False)
class FeatureScores:
    """The dot product, cosine or negated squared Euclidean distance of (queries, D) and (gallery, D) features."""

    queries: Array
    gallery: Array
    metric: Literal["dot", "cosine", "euclidean"] = "cosine"
    higher_is_better = True

    @property
    def dtype(self) -> np.dtype:
        return _get_float_dtype(self.queries, self.gallery)

    def compute_block(self, rows: slice) -> Array:
        queries = np.asarray(self.queries[rows], self.dtype)
        if self.metric == "dot":
            return queries @ self._gallery.T
        if self.metric == "cosine":
            block = (queries * _compute_inverse_norms(queries)[:, None]) @ self._gallery.T
            block *= self._gallery_term
            return block
        queries = queries - self._center
        block = (2 * queries) @ self._gallery.T
        block -= self._gallery_term
        block -= compute_squared_norms(queries)[:, None]
        return block

    @cached_property
    def _center(self) -> Array:
        return estimate_median(self.gallery).astype(self.dtype)

    @cached_property
    def _gallery(self) -> Array:
        if self.metric == "euclidean":
            return np.subtract(self.gallery, self._center, dtype=self.dtype)
        return np.asarray(self.gallery, self.dtype)

    @cached_property
    def _gallery_term(self) -> Array:
        return (_compute_inverse_norms if self.metric == "cosine" else compute_squared_norms)(self._gallery)


def estimate_median(features: Array) -> Array:
    """The column-wise median of a sample of rows. Subtracting it prevents cancellation in Euclidean distances.

    It consists of values that occur, so integer features and their ties stay exact.
    """
    sample = features[:: max(1, len(features) // 64)]
    return np.sort(sample, axis=0)[len(sample) // 2]


def compute_squared_norms(features: Array) -> Array:
    return np.einsum("ij,ij->i", features, features)


def _compute_inverse_norms(features: Array) -> Array:
    norms = np.sqrt(compute_squared_norms(features))
    return 1 / np.where(norms > 0, norms, 1)


def _get_float_dtype(*arrays: Array) -> np.dtype:
    """float32 if it preserves the arrays' precision, otherwise float64."""
    return np.dtype(np.float32 if np.result_type(np.float32, *arrays) == np.float32 else np.float64)
