"""Maximally stable color regions (MSCR): Forssén, CVPR 2007.

Adjacent pixels are merged in order of color distance. A region is stable while raising the threshold barely grows it.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import chdtri

from core.arrays import Array
from core.kernel_cache import compile_kernel

_STEP_COUNT = 200
_MIN_AREA = 15
_MIN_MARGIN = 0.003
_MIN_VARIANCE = 0.5625  # along a region's minor axis, in square pixels: rejects thin lines
_MAX_GROWTH_RATIO = 1.05  # a larger growth in one step ends a stable period

# Thresholds in units of the mean edge weight, spaced so that each step merges about equally many edges.
_THRESHOLDS = chdtri(3, 1 - np.arange(1, _STEP_COUNT) / _STEP_COUNT) / 3
_THRESHOLDS = np.append(_THRESHOLDS, 100 * _THRESHOLDS[-1])


@dataclass(frozen=True, eq=False)
class Regions:
    """areas: (regions,) pixel counts; centers: (regions, 2) x and y; colors: (regions, 3) means in 0..1."""

    areas: Array
    centers: Array
    colors: Array


def find_stable_regions(image: Array, mask: Array) -> Regions:
    """Find the regions of a uint8 color `image` within the bool `mask`, in the order in which they become stable."""
    colors = image * np.float32(1 / 255)
    endpoints, weights = build_edges(colors, mask)
    thresholds = _THRESHOLDS * (weights.mean() if weights.any() else 1.0)
    steps = np.searchsorted(thresholds, weights).astype(np.uint8)
    order = np.argsort(steps, kind="stable")
    y, x = np.indices(mask.shape, np.float64).reshape(2, -1)
    sums = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y, colors.reshape(-1, 3)])
    snapshots, margins = _grow_regions(sums, endpoints[order], steps[order], thresholds)

    snapshots = snapshots[margins > _MIN_MARGIN]
    means = snapshots / snapshots[:, :1]
    x, y, xx, xy, yy = means[:, 1:6].T
    xx, xy, yy = xx - x * x, xy - x * y, yy - y * y
    is_wide = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy) > _MIN_VARIANCE
    return Regions(snapshots[is_wide, 0], means[is_wide, 1:3], means[is_wide, 6:])


def build_edges(colors: Array, mask: Array) -> tuple[Array, Array]:
    """Return the 4-connected edges within `mask`: (edges, 2) flat pixel indices, and their smoothed χ² distances."""
    pixels = np.arange(mask.size, dtype=np.int32).reshape(mask.shape)
    endpoints, weights = [np.empty((0, 2), np.int32)], [np.empty(0, np.float32)]
    for first, second in (np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1], np.s_[1:]):
        inside = mask[first] & mask[second]
        if inside.any():
            a, b = colors[first], colors[second]
            terms = (a - b) ** 2 / np.maximum(a + b, 1e-9)
            distances = np.sqrt(terms[..., 0] + terms[..., 1] + terms[..., 2])
            weights.append(cv2.GaussianBlur(distances, (3, 3), 0.6**0.5)[inside])
            endpoints.append(np.column_stack([pixels[first][inside], pixels[second][inside]]))
    return np.concatenate(endpoints), np.concatenate(weights)


@compile_kernel()
def _grow_regions(sums: Array, endpoints: Array, steps: Array, thresholds: Array) -> tuple[Array, Array]:
    """Merge regions along edges sorted by step. `sums` is (pixels, moments), area first, and is overwritten.

    Return each stable period's moment sums at its minimum growth rate, and its margin (the threshold range it spans).
    """
    pixel_count, moment_count = sums.shape
    parent = np.empty(pixel_count, np.int64)
    for pixel in range(pixel_count):
        parent[pixel] = pixel
    # Indexed by root: the area after the previous step, and the current stable period.
    previous_area, first_area = np.zeros(pixel_count), np.zeros(pixel_count)
    first_step, candidate = np.zeros(pixel_count, np.int64), np.zeros(pixel_count, np.int64)
    # Indexed by candidate; 0 means no candidate.
    snapshots = np.empty((pixel_count + 1, moment_count))
    margins, min_growth = np.zeros(pixel_count + 1), np.zeros(pixel_count + 1)
    roots = np.empty(pixel_count, np.int64)
    root_count, candidate_count, edge = 0, 0, 0

    while edge < len(steps) and steps[edge] < len(thresholds):
        step = steps[edge]
        while edge < len(steps) and steps[edge] == step:
            survivor, absorbed = _find_root(parent, endpoints[edge, 0]), _find_root(parent, endpoints[edge, 1])
            edge += 1
            if survivor == absorbed:
                continue
            if sums[survivor, 0] < sums[absorbed, 0]:
                survivor, absorbed = absorbed, survivor
            if sums[survivor, 0] == 1:
                roots[root_count] = survivor
                root_count += 1
                first_area[survivor], first_step[survivor] = 2, step
            parent[absorbed] = survivor
            for k in range(moment_count):
                sums[survivor, k] += sums[absorbed, k]

        previous_count, root_count = root_count, 0
        for i in range(previous_count):
            root = roots[i]
            if parent[root] != root:
                continue
            roots[root_count] = root
            root_count += 1
            area = sums[root, 0]
            if _MIN_AREA < area < 2 * first_area[root]:
                margin = thresholds[step] - thresholds[first_step[root]]
                growth = (area - first_area[root]) / margin if step - first_step[root] > 2 else np.inf
                is_first = candidate[root] == 0
                if is_first:
                    candidate_count += 1
                    candidate[root] = candidate_count
                if is_first or growth < min_growth[candidate[root]]:
                    min_growth[candidate[root]] = growth
                    for k in range(moment_count):
                        snapshots[candidate[root], k] = sums[root, k]
                margins[candidate[root]] = margin
            elif 2 * first_area[root] <= area < _MAX_GROWTH_RATIO * previous_area[root]:
                margins[candidate[root]] = 0  # the area doubled gradually, so it was never stable
            if area > _MAX_GROWTH_RATIO * previous_area[root]:
                first_area[root], first_step[root], candidate[root] = area, step, 0
            previous_area[root] = area
    return snapshots[1 : candidate_count + 1], margins[1 : candidate_count + 1]


@compile_kernel()
def _find_root(parent: Array, pixel: int) -> int:
    while parent[pixel] != pixel:
        parent[pixel] = parent[parent[pixel]]
        pixel = parent[pixel]
    return pixel
