"""SDALF's axes and distances, formula by formula."""

import numpy as np


def find_axis_row(hsv, mask, radius, sign):
    """Return the row that minimizes sign * (reflected color distance) + (foreground area imbalance)."""

    def compute_cost(row):
        before, after = hsv[row - radius : row + 1][::-1], hsv[row : row + radius + 1]
        halves = mask[: row + 1], mask[row:]
        imbalance = abs(halves[0].sum() - halves[1].sum()) / max(half.size for half in halves)
        return sign * np.linalg.norm(before - after) / (radius + 1) + imbalance

    return min(range(radius, len(mask) - radius), key=compute_cost)


def compute_bhattacharyya(first_roots, second_roots):
    p, q = first_roots.astype(float) ** 2, second_roots.astype(float) ** 2
    return np.sqrt(max(0, 1 - np.sqrt(p * q).sum()))


def compute_distances(first, second):
    regions = (record["regions"][:, : record["region_count"]].T for record in (first, second))
    smaller, larger = sorted(regions, key=len)
    rows = np.abs(smaller[:, None, 0] - larger[:, 0])
    colors = np.linalg.norm(smaller[:, None, 1:] - larger[:, 1:], axis=2)
    is_inlier = np.ones(len(smaller), bool)
    for minima in rows.min(axis=1), colors.min(axis=1):
        is_inlier &= minima <= minima.mean() + 3.5 * minima.std(ddof=1)
    rows, colors = rows[is_inlier], colors[is_inlier]
    nearest = (
        np.arange(len(rows)),
        np.argmin(0.4 * rows / rows.max() + 0.6 * colors / colors.max(), axis=1),
    )

    first_patches, second_patches = (record["patches"][: record["patch_count"]] for record in (first, second))
    texture = min((compute_bhattacharyya(a, b) for a in first_patches for b in second_patches), default=0.5)
    histogram = compute_bhattacharyya(first["histogram"], second["histogram"])
    return histogram, rows[nearest].mean(), colors[nearest].mean(), texture
