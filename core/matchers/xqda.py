"""Cross-view Quadratic Discriminant Analysis (XQDA): Liao, Hu, Zhu and Li, CVPR 2015."""

import numpy as np

from core.arrays import Array
from core.matchers.cross_view import assign_view_codes, check_trainable, combine_codes

MAX_BASIS = 3000
"""The maximum dimension of the eigenproblem, whose time is cubic in it."""


def fit_xqda(features: Array, person_codes: Array, cameras: Array, ridge: float = 1e-3) -> Array:
    """Return a (features, dimensions) float32 projection under which squared Euclidean distance is XQDA's distance.

    `features` is (images, features) float32. `person_codes` and `cameras` are (images,), with -1 for an unknown camera.
    It retains the directions whose extra-personal variance exceeds the intra-personal variance, each scaled by
    sqrt(1 / intra-personal variance - 1 / extra-personal variance).
    """
    from scipy.linalg import eigh

    check_trainable(person_codes)
    person_codes = np.unique(person_codes, return_inverse=True)[1]
    views = assign_view_codes(person_codes, cameras)
    spanning = _select_spanning_vectors(features, person_codes, views)
    gram = spanning @ spanning.T
    to_basis = _compute_basis_transform(gram)
    coordinates = (gram if spanning is features else features @ spanning.T) @ to_basis
    coordinates -= coordinates.mean(axis=0)

    intra, intra_count = _compute_pair_scatter(coordinates, person_codes, views)
    total, total_count = _compute_pair_scatter(coordinates, np.zeros_like(person_codes), views)
    extra = (total - intra) / (total_count - intra_count)
    ratios, directions = eigh(extra, intra / intra_count + ridge * np.eye(len(intra)))
    mask = ratios >= ratios[ratios > 1].min(initial=ratios[-1])
    scaled = directions[:, mask] * np.sqrt(np.where(ratios[mask] > 1, 1 - 1 / np.maximum(ratios[mask], 1), 1))
    return spanning.T @ (to_basis @ scaled).astype(np.float32)


def _sum_by_group(values: Array, groups: Array) -> Array:
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(groups), values.dtype), (groups, np.arange(len(groups))))) @ values


def _select_spanning_vectors(features: Array, person_codes: Array, views: Array) -> Array:
    """Return at most MAX_BASIS vectors that span the search space: the features, or sums of them sorted by identity."""
    if len(features) <= MAX_BASIS:
        return features
    order = np.lexsort((views, person_codes))
    groups = np.empty(len(features), np.intp)
    groups[order] = np.arange(len(features)) * MAX_BASIS // len(features)
    return _sum_by_group(features, groups)


def _compute_basis_transform(gram: Array) -> Array:
    """Return (vectors, rank) coefficients that combine vectors with Gram matrix `gram` into an orthonormal basis."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram.astype(np.float64))
    # Eigenvalues below the Gram matrix's float32 rounding error are noise.
    rank = max(1, int(np.sum(eigenvalues > 1e-7 * eigenvalues[-1])))
    return eigenvectors[:, -rank:] / np.sqrt(np.maximum(eigenvalues[-rank:], 1e-30))


def _compute_pair_scatter(points: Array, groups: Array, views: Array) -> tuple[Array, int]:
    """Return the sum of (a - b)(a - b)ᵀ over same-group, cross-view pairs, and the number of such pairs."""
    subgroup_codes = combine_codes(groups, views)
    pair_counts = np.bincount(groups)[groups] - np.bincount(subgroup_codes)[subgroup_codes]
    weighted = points * np.sqrt(pair_counts)[:, None]
    group_sums, subgroup_sums = _sum_by_group(points, groups), _sum_by_group(points, subgroup_codes)
    scatter = weighted.T @ weighted - group_sums.T @ group_sums + subgroup_sums.T @ subgroup_sums
    return scatter, int(pair_counts.sum()) // 2
