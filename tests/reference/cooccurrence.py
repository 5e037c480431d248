"""Pair matrices built entry by entry from the three kernels' formulas."""

import itertools

import numpy as np


def build_matrix(query, gallery, size, geometry, min_weight=0.0):
    """Return the (size, size) co-occurrence matrix of two word images."""
    cells = list(itertools.product(*geometry.cell_grid))
    query, gallery = query.ravel(), gallery.ravel()

    def compute_gaussian(u, v):
        dx = (u[1] - v[1]) / (2 if geometry.refined else 1)
        value = np.exp(-((u[0] - v[0]) ** 2 + dx**2) / (2 * geometry.sigma**2))
        return value if value >= min_weight else 0

    def compute_max_weights(words, position):
        return [
            max(
                (compute_gaussian(cell, position) for cell, w in zip(cells, words, strict=True) if w == word), default=0
            )
            for word in range(size)
        ]

    total = np.zeros((size, size))
    for index, position in enumerate(itertools.product(*geometry.position_grid)):
        left = compute_max_weights(query, position) if geometry.kernel == "latent" else np.eye(size)[query[index]]
        right = (
            np.eye(size)[gallery[index]] if geometry.kernel == "identity" else compute_max_weights(gallery, position)
        )
        term = np.outer(left, right)
        if geometry.refined and term.any():
            from_center = (position[1] + 0.5) / geometry.size[1] - 0.5
            term *= np.exp(-(from_center**2) / (2 * 0.3**2)) / np.linalg.norm(term)
        total += term
    return total


def build_all_matrices(queries, gallery, size, geometry, min_weight=0.0):
    """Return an array of shape (queries, gallery, size, size)."""
    return np.array([[build_matrix(q, g, size, geometry, min_weight) for g in gallery] for q in queries])
