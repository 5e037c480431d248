"""SDALF's axes of horizontal asymmetry (neck, waist) and vertical symmetry (torso, legs)."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel


@dataclass(frozen=True)
class BodyAxes:
    """The first rows of the torso and of the legs, and the symmetry column of each."""

    neck: int
    waist: int
    torso_column: int
    legs_column: int

    def compute_weights(self, height: int, width: int) -> Array:
        """Return (height, width) float32 Gaussian weights around each symmetry column, with 0 on the head."""
        weights = np.zeros((height, width), np.float32)
        for top, column in (self.neck, self.torso_column), (self.waist, self.legs_column):
            weights[top:] = np.exp(-0.5 * ((np.arange(width) - column) / (width / 5)) ** 2)
        return weights


def find_body_axes(hsv: Array, mask: Array) -> BodyAxes:
    """Find the axes of the float32 `hsv` image (values in 0..1), given its bool foreground `mask`."""
    height = len(mask)
    radius = height // 4
    rows = np.arange(radius, height - radius)
    difference, imbalance = _measure_asymmetry(hsv, mask, rows, radius)
    waist = int(rows[np.argmin(imbalance - difference)])

    area_above = np.r_[0, np.cumsum(mask.sum(axis=1))]
    rows = np.arange(5, waist)
    area_change = area_above[rows + radius] - 2 * area_above[rows] + area_above[np.maximum(rows - radius, 0)]
    neck = int(rows[np.argmax(np.abs(area_change))])

    torso, legs = slice(neck, waist), slice(waist, height)
    return BodyAxes(neck, waist, *(_find_symmetry_column(hsv[region], mask[region]) for region in (torso, legs)))


def _find_symmetry_column(hsv: Array, mask: Array) -> int:
    radius = mask.shape[1] // 3
    columns = np.arange(radius, mask.shape[1] - radius)
    difference, imbalance = _measure_asymmetry(hsv.swapaxes(0, 1), mask.T, columns, radius)
    return int(columns[np.argmin(difference + imbalance)])


def _measure_asymmetry(hsv: Array, mask: Array, axis_rows: Array, radius: int) -> tuple[Array, Array]:
    """Return, per axis row, the color distance between the `radius` rows above and below, and the area imbalance."""
    counts = mask.sum(axis=1)
    area_through = np.cumsum(counts)[axis_rows]
    larger_area = np.maximum(axis_rows + 1, len(mask) - axis_rows) * mask.shape[1]
    imbalance = np.abs(2 * area_through - counts[axis_rows] - counts.sum()) / larger_area
    flat_rows = np.ascontiguousarray(hsv).reshape(len(hsv), -1)
    return _compute_reflection_distances(flat_rows, axis_rows, radius) / (radius + 1), imbalance


@compile_kernel(fastmath=True)
def _compute_reflection_distances(flat_rows: Array, axis_rows: Array, radius: int) -> Array:
    distances = np.empty(len(axis_rows))
    for i in range(len(axis_rows)):
        squared_distance = np.float32(0)
        for offset in range(1, radius + 1):
            before, after = flat_rows[axis_rows[i] - offset], flat_rows[axis_rows[i] + offset]
            for k in range(len(before)):
                squared_distance += (before[k] - after[k]) * (before[k] - after[k])
        distances[i] = np.sqrt(squared_distance)
    return distances
