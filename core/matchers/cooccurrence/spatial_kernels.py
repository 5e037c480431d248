"""The three spatial kernels, which convert a word image to a (positions, words) map.

A pair's co-occurrence matrix is always query_map.T @ gallery_map.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from core.arrays import Array
from core.features.silhouette import compute_center_weights

Kernel = Literal["identity", "rbf", "latent"]

MIN_KERNEL_WEIGHT = 0.01
"""The Gaussian is truncated below this fraction of its peak, at about three sigmas."""

_CENTER_SIGMA = 0.3


class KernelSupport(NamedTuple):
    """The cells of a flattened word image within each position's kernel, and their weights.

    cells, weights: (positions, neighbors), by descending weight. A word's value at a position is its largest weight.
    norms: (positions,) the L2 norm to which each position's values are scaled, or empty for no scaling.
    """

    cells: Array
    weights: Array
    norms: Array

    def compute_word_map(self, words: Array, codebook_size: int) -> Array:
        """Return the (positions, codebook_size) float32 map of one flattened word image."""
        values = np.zeros((len(self.cells), codebook_size), np.float32)
        slots = np.arange(0, values.size, codebook_size)[:, None] + words[self.cells]
        np.maximum.at(values.ravel(), slots.ravel(), self.weights.ravel())
        if len(self.norms):
            values *= (self.norms / np.sqrt(np.einsum("ij,ij->i", values, values) + 1e-12))[:, None]
        return values


@dataclass(frozen=True)
class Geometry:
    """The grids of words and positions in an image of `size` (height, width). Steps and `sigma` are in pixels.

    refined: the Gaussian is twice as wide as high, because viewpoint changes shift body parts horizontally, and each
    position's values are scaled to a norm that decreases towards the left and right borders.
    """

    kernel: Kernel
    size: tuple[int, int]
    feature_step: int
    latent_step: int
    sigma: float
    refined: bool

    @property
    def cell_grid(self) -> tuple[Array, Array]:
        """The centers of the word image's rows and columns."""
        return self._build_grid(self.feature_step, self.feature_step)

    @property
    def position_grid(self) -> tuple[Array, Array]:
        """The row and column centers of the positions that a co-occurrence matrix sums over."""
        if self.kernel != "latent":
            return self.cell_grid
        column_gap = self._aspect_ratio * (self.latent_step - 1)
        return self._build_grid(self.latent_step, column_gap + 1)

    def compute_kernel_factors(self, grid: tuple[Array, Array]) -> tuple[Array, Array]:
        """Return the separable Gaussian's factors: (grid rows, cell rows) and (grid columns, cell columns)."""
        vertical, horizontal = (
            np.exp(-0.5 * ((centers[:, None] - cells) / (self.sigma * ratio)) ** 2).astype(np.float32)
            for centers, cells, ratio in zip(grid, self.cell_grid, (1, self._aspect_ratio), strict=True)
        )
        return vertical, horizontal

    @cached_property
    def supports(self) -> tuple[KernelSupport, KernelSupport]:
        """The kernel supports of the query and of the gallery image."""
        rows, columns = map(len, self.position_grid)
        norms = np.tile(np.sqrt(compute_center_weights(columns, _CENTER_SIGMA)), rows if self.refined else 0)
        cell_indices = np.arange(rows * columns, dtype=np.int32)[:, None]
        delta = KernelSupport(cell_indices, np.ones(cell_indices.shape, np.float32), norms)
        if self.kernel == "identity":
            return delta, delta
        gaussian = KernelSupport(*_build_neighborhoods(*self.compute_kernel_factors(self.position_grid)), norms)
        return gaussian if self.kernel == "latent" else delta, gaussian

    @property
    def _aspect_ratio(self) -> int:
        return 2 if self.refined else 1

    def _build_grid(self, *steps: int) -> tuple[Array, Array]:
        """Return the row and column centers of equal cells, about `steps` pixels apart, that cover the image."""
        counts = [max(1, round(length / step)) for length, step in zip(self.size, steps, strict=True)]
        rows, columns = ((np.arange(n) + 0.5) * length / n - 0.5 for length, n in zip(self.size, counts, strict=True))
        return rows, columns


def _build_neighborhoods(vertical: Array, horizontal: Array) -> tuple[Array, Array]:
    """Return a support's cells and weights, built one row of positions at a time to bound memory."""
    by_row = [_sort_by_weight((row[:, None] * horizontal[:, None, :]).reshape(len(horizontal), -1)) for row in vertical]
    max_width = max(cells.shape[1] for cells, _ in by_row)
    cells, weights = (
        np.concatenate([np.pad(array, [(0, 0), (0, max_width - array.shape[1])]) for array in arrays])
        for arrays in zip(*by_row, strict=True)
    )
    return cells, weights


def _sort_by_weight(weights: Array) -> tuple[Array, Array]:
    weights = weights * (weights >= MIN_KERNEL_WEIGHT)
    order = np.argsort(-weights, axis=1, kind="stable")[:, : np.count_nonzero(weights, axis=1).max()]
    return order.astype(np.int32), np.take_along_axis(weights, order, axis=1)
