"""SDALF, symmetry-driven accumulation of local features: Farenzena, Bazzani, Perina, Murino and Cristani, 2010."""

from itertools import pairwise

import cv2
import numpy as np
from pydantic import Field

from core.arrays import Array
from core.datasets.images import Images
from core.features.body_axes import BodyAxes, find_body_axes
from core.features.color import apply_gray_world, compute_equalized_hsv, equalize_value
from core.features.histograms import compute_bhattacharyya
from core.features.mscr import Regions, find_stable_regions
from core.features.recurrent_patches import PATTERN_COUNT, SAMPLE_COUNT, extract_recurrent_patches
from core.features.silhouette import get_silhouette_mask
from core.kernel_cache import compile_kernel
from core.matchers.base import Cost, Matcher, Settings, Workload
from core.matchers.stores import FeatureStore, PairStore, estimate_pair_count, estimate_scoring_bytes, score_in_tiles
from core.ranking.scores import MatrixScores

IMAGE_SIZE = (128, 48)
MAX_REGIONS = 128
_BINS = (16, 16, 4)
_CHANNEL_MEAN = 98
_DUPLICATE_RADIUS = 5  # pixels between the centers of two regions
_LAB_WEIGHTS = (0.5, 1, 1)  # lightness differs most between cameras

SIGNATURE_DTYPE = np.dtype(
    [
        ("histogram", np.float32, 2 * sum(_BINS)),  # square roots of frequencies
        ("regions", np.float32, (4, MAX_REGIONS)),  # row, L, a, b
        ("patches", np.float32, (SAMPLE_COUNT // 2, PATTERN_COUNT)),  # square roots of frequencies
        ("region_count", np.int32),
        ("patch_count", np.int32),
    ]
)

_OUTLIER_DEVIATIONS = 3.5
_ROW_WEIGHT = 0.4  # in the cost of matching two regions; color has weight 1 - _ROW_WEIGHT
_DEFAULT_TEXTURE_DISTANCE = 0.5


class SdalfSettings(Settings):
    region_weight: float = Field(default=1.0, ge=0, le=100, description="region weight; the histogram has 1")
    texture_weight: float = Field(default=0.1, ge=0, le=100, description="texture weight; the paper uses 0.5")


class Sdalf(Matcher):
    """The score is the negated weighted sum of the histogram, region and texture distances. It needs no training."""

    declared_name = "sdalf"
    version = 1
    settings_type = SdalfSettings

    def __init__(self, images: Images, settings: SdalfSettings) -> None:
        super().__init__(images, settings)
        signatures = FeatureStore(images, extract_signature, IMAGE_SIZE)
        self._pair_store = PairStore(signatures, compare_signatures, len(images), value_count=4)

    def cost(self, workload: Workload) -> Cost:
        return Cost(
            seconds=1 + 2.5e-3 * workload.images + 1e-6 * estimate_pair_count(workload),
            bytes=2e8 + SIGNATURE_DTYPE.itemsize * workload.images + estimate_scoring_bytes(workload, value_count=4),
        )

    def score(self, queries: Array, gallery: Array) -> MatrixScores:
        region_weight = self.settings.region_weight
        weights = 1.0, 0.4 * region_weight, 0.6 * region_weight, self.settings.texture_weight
        return score_in_tiles(lambda rows: self.compute_weighted_sum(queries[rows], gallery, weights), queries, gallery)

    def compute_weighted_sum(self, queries: Array, gallery: Array, weights: tuple[float, float, float, float]) -> Array:
        """Return (queries, gallery) sums of the histogram, region row, region color and texture distances.

        The two region distances are divided by each query's maximum.
        """
        terms = self._pair_store.get_values(queries, gallery)
        regions = terms[..., 1:3]
        maxima = np.maximum(regions.max(axis=1, keepdims=True), 1e-6)
        regions[:] = np.where(regions < 0, 1, regions / maxima)
        return (terms * np.array(weights, np.float32)).sum(axis=2)


def extract_signature(image: Array) -> Array:
    """Return the SIGNATURE_DTYPE record of a uint8 BGR `image` of IMAGE_SIZE."""
    mask = get_silhouette_mask(*IMAGE_SIZE)
    hsv = compute_equalized_hsv(image, mask)
    axes = find_body_axes(hsv, mask)
    weights = axes.compute_weights(*IMAGE_SIZE)
    regions = extract_color_regions(image, mask, axes)[:MAX_REGIONS]
    torso = weights * mask
    torso[axes.waist :] = 0
    patches = extract_recurrent_patches(image, torso)

    record = np.zeros((), SIGNATURE_DTYPE)
    record["histogram"] = np.sqrt(compute_weighted_histogram(hsv, weights, axes.waist))
    record["regions"][:, : len(regions)] = regions.T
    record["patches"][: len(patches)] = np.sqrt(patches)
    record["region_count"], record["patch_count"] = len(regions), len(patches)
    return record


def compute_weighted_histogram(hsv: Array, weights: Array, waist: int) -> Array:
    """Return a (72,) L1-normalized histogram: H, S and V above `waist`, then below it."""
    bins = (hsv * (np.array(_BINS, np.float32) - 1)).astype(np.intp) + np.cumsum([0, *_BINS[:-1]])
    bins[waist:] += sum(_BINS)
    totals = np.bincount(bins.ravel(), np.repeat(weights, 3), 2 * sum(_BINS))
    return totals / totals.sum()


def extract_color_regions(image: Array, mask: Array, axes: BodyAxes) -> Array:
    """Return (regions, 4): the row and the mean L (halved), a and b of the regions of the head, torso and legs."""
    balanced = equalize_value(cv2.convertScaleAbs(apply_gray_world(image), alpha=_CHANNEL_MEAN), mask)
    balanced[~mask] = 0
    stripe_regions = []
    for top, bottom in pairwise([0, axes.neck, axes.waist, len(image)]):
        regions = find_stable_regions(balanced[top:bottom], mask[top:bottom])
        features = np.column_stack([top + regions.centers[:, 1], regions.colors])
        stripe_regions.append(features[_mask_distinct_regions(regions)])
    pooled = np.concatenate(stripe_regions).astype(np.float32)
    if len(pooled):
        pooled[:, 1:] = cv2.cvtColor(pooled[None, :, 1:], cv2.COLOR_BGR2Lab)[0] * _LAB_WEIGHTS
    return pooled


def _mask_distinct_regions(regions: Regions) -> Array:
    """Return False for each region that duplicates an earlier region's position and area."""
    is_near = np.square(regions.centers[:, None] - regions.centers).sum(axis=2) < _DUPLICATE_RADIUS**2
    has_similar_area = np.abs(regions.areas[:, None] / regions.areas - 1) < 0.4
    return ~np.triu(is_near & has_similar_area, 1).any(axis=0)


@compile_kernel()
def compare_signatures(firsts: Array, seconds: Array, pairs: Array, out: Array) -> None:
    """Fill `out` (pairs, 4). The region distances are -1 if only one of the images has regions."""
    tables = np.empty((2, MAX_REGIONS, MAX_REGIONS), np.float32)
    minima = np.empty((2, MAX_REGIONS), np.float32)
    for i in range(len(pairs)):
        first, second = firsts[pairs[i, 0]], seconds[pairs[i, 1]]
        out[i, 0] = compute_bhattacharyya(first.histogram, second.histogram)

        smaller, larger = (first, second) if first.region_count <= second.region_count else (second, first)
        if smaller.region_count == 0:
            out[i, 1] = out[i, 2] = -1 if larger.region_count else 0
        else:
            rows, columns = smaller.region_count, larger.region_count
            _fill_distance_tables(smaller.regions, larger.regions, rows, columns, tables, minima)
            out[i, 1], out[i, 2] = _match_regions(tables, minima, rows, columns)

        texture = 1.0 if first.patch_count and second.patch_count else _DEFAULT_TEXTURE_DISTANCE
        for a in range(first.patch_count):
            for b in range(second.patch_count):
                texture = min(texture, compute_bhattacharyya(first.patches[a], second.patches[b]))
        out[i, 3] = texture


@compile_kernel(fastmath=True)
def _fill_distance_tables(smaller: Array, larger: Array, rows: int, columns: int, tables: Array, minima: Array) -> None:
    """Fill `tables` with the row and color distances of all region pairs, and `minima` with their row minima."""
    for a in range(rows):
        y, lightness, green_red, blue_yellow = smaller[0, a], smaller[1, a], smaller[2, a], smaller[3, a]
        for b in range(columns):
            tables[0, a, b] = abs(larger[0, b] - y)
            d1, d2, d3 = larger[1, b] - lightness, larger[2, b] - green_red, larger[3, b] - blue_yellow
            tables[1, a, b] = np.sqrt(d1 * d1 + d2 * d2 + d3 * d3)
        row, color = tables[0, a, 0], tables[1, a, 0]
        for b in range(columns):
            row, color = min(row, tables[0, a, b]), min(color, tables[1, a, b])
        minima[0, a], minima[1, a] = row, color


@compile_kernel(fastmath=True)
def _match_regions(tables: Array, minima: Array, rows: int, columns: int) -> tuple[float, float]:
    """Return the mean row and color distances from each non-outlier region to its nearest region."""
    row_limit, color_limit = _compute_outlier_limit(minima[0], rows), _compute_outlier_limit(minima[1], rows)
    max_row = max_color = np.float32(1e-6)
    for a in range(rows):
        if minima[0, a] <= row_limit and minima[1, a] <= color_limit:
            for b in range(columns):
                max_row = max(max_row, tables[0, a, b])
                max_color = max(max_color, tables[1, a, b])
    row_weight = np.float32(_ROW_WEIGHT / max_row)
    color_weight = np.float32((1 - _ROW_WEIGHT) / max_color)

    row_sum, color_sum, count = 0.0, 0.0, 0
    for a in range(rows):
        if minima[0, a] <= row_limit and minima[1, a] <= color_limit:
            nearest, min_cost = 0, np.float32(2)
            for b in range(columns):
                cost = row_weight * tables[0, a, b] + color_weight * tables[1, a, b]
                if cost < min_cost:
                    nearest, min_cost = b, cost
            row_sum += tables[0, a, nearest]
            color_sum += tables[1, a, nearest]
            count += 1
    return row_sum / count, color_sum / count


@compile_kernel()
def _compute_outlier_limit(values: Array, count: int) -> float:
    """By Chebyshev's inequality, under 1/12 of `values` exceed the limit, so some regions always remain."""
    mean, squared_error = 0.0, 0.0
    for i in range(count):
        mean += values[i]
    mean /= count
    for i in range(count):
        squared_error += (values[i] - mean) ** 2
    return mean + _OUTLIER_DEVIATIONS * np.sqrt(squared_error / max(count - 1, 1))
