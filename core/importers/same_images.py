"""Evidence that queries without names are also gallery images, each of which would match itself."""

from collections.abc import Sequence

import numpy as np

from core.arrays import Array
from core.datasets.dataset import JUNK
from core.importers.features import scale_to_safe_range

_SAMPLE_SIZE = 128
_MIN_COPY_RATE = 0.9
_MIN_Z = 3.5


def infer_same_images(
    arrays: Sequence[Array], query_ids: Sequence[str], gallery_ids: Sequence[str], higher_is_better: bool = False
) -> bool | None:
    """Return whether row n and column n are one image, or None if queries may be in the gallery but it is unproven.

    arrays: one (queries, gallery) matrix, or the query and the gallery features.
    """
    sign, is_aligned = -1.0 if higher_is_better else 1.0, list(query_ids) == list(gallery_ids)
    if is_aligned and len(set(query_ids)) < len(query_ids) and _is_self_comparison(arrays, sign):
        return True
    gallery_labels, evidence = np.array(gallery_ids), []
    for row in range(0, len(query_ids), max(1, len(query_ids) // _SAMPLE_SIZE)):
        if query_ids[row] != JUNK and len(columns := np.flatnonzero(gallery_labels == query_ids[row])[:1000]) > 1:
            distances = sign * arrays[0][row, columns] if len(arrays) == 1 else _compute_distances(arrays, row, columns)
            nearest, second = np.sort(abs(distances + (higher_is_better and len(arrays) == 1)))[:2]
            diagonal = distances[columns == row].sum()  # meaningful only if the labels are aligned
            is_extreme = (diagonal < distances).sum(), (diagonal > distances).sum()
            evidence.append([nearest < 1e-3 * second, *np.equal(is_extreme, len(columns) - 1), 1 / len(columns)])
    if len(evidence) < 4:
        return False
    copy_rate, best_rate, worst_rate, chance = np.mean(evidence, axis=0)
    max_rate = chance + _MIN_Z * np.sqrt(chance * (1 - chance) / len(evidence))
    is_ambiguous = copy_rate >= _MIN_COPY_RATE or (is_aligned and max(best_rate, worst_rate) >= max_rate)
    return None if is_ambiguous else False


def _is_self_comparison(arrays: Sequence[Array], sign: float) -> bool:
    """Equal features, or a symmetric matrix with an optimal diagonal."""
    if len(arrays) == 2:
        return np.array_equal(arrays[0], arrays[1])
    block = sign * arrays[0][:256, :256].astype(float)
    atol = 1e-3 * np.ptp(block[np.isfinite(block)]) if np.isfinite(block).any() else 0.0
    return np.allclose(block, block.T, atol=atol) and bool((block.diagonal() <= block.min(axis=1) + atol).all())


def _compute_distances(features: Sequence[Array], row: int, columns: Array) -> Array:
    """Cosine distances, so that rescaled copies are still copies."""
    pair = scale_to_safe_range(features[0][[row]].astype(float), features[1][columns].astype(float), "cosine")
    with np.errstate(all="ignore"):
        query, gallery = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in pair)
        return 1 - gallery @ query[0]
