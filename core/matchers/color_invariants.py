"""A reconstruction of Color Invariants, which needs no training: Kviatkovsky, Adam and Rivlin, TPAMI 2013."""

from functools import lru_cache

import cv2
import numpy as np

from core.arrays import Array
from core.datasets.images import Images
from core.features.color import equalize_value
from core.features.histograms import compute_bhattacharyya, compute_histograms
from core.features.silhouette import get_silhouette_mask
from core.kernel_cache import compile_kernel
from core.matchers.assignment import MAX_COST, POINT_COUNT, solve_assignment
from core.matchers.base import Cost, Matcher, Settings, Workload
from core.matchers.stores import FeatureStore, PairStore, estimate_pair_count, estimate_scoring_bytes, score_in_tiles
from core.ranking.scores import MatrixScores

IMAGE_SIZE = (128, 48)

# A region is the silhouette's rows between two fractions of the image height.
_UPPER_BODY, _LOWER_BODY = (0.2, 0.5), (0.55, 0.9)
_COVARIANCE_REGIONS = ((0.07, 0.2), (0.2, 0.375), (0.375, 0.55), (0.55, 0.725), (0.725, 0.9), (0.1, 0.9))

_UPPER_POINTS = 400
_ANGLE_BINS = 8
_RING_EDGES = (0.08, 0.25)  # bin edges for the norm of an offset in log-chromaticity
_BRIGHTNESS_EDGE = 0.4  # log ratio beyond which a point counts as darker or brighter
CONTEXT_BINS = _ANGLE_BINS * 3 * 3

_HISTOGRAM_BINS = 16  # per axis, over -0.5..0.5
_DARK_OFFSET = 16  # suppresses the chroma noise of dark pixels
_MEAN_SCALE = 0.3
_RIDGE = 1e-3

SIGNATURE_DTYPE = np.dtype(
    [
        ("contexts", np.float32, (CONTEXT_BINS, POINT_COUNT)),
        ("histograms", np.float32, (2, _HISTOGRAM_BINS**2)),
        ("covariances", np.float32, (len(_COVARIANCE_REGIONS), 25)),
    ]
)


class ColorInvariants(Matcher):
    """The score is the negated sum of three distances, each divided by the query's mean over the gallery."""

    declared_name = "ci"
    version = 1

    def __init__(self, images: Images, settings: Settings) -> None:
        super().__init__(images, settings)
        signatures = FeatureStore(images, extract_signature, IMAGE_SIZE)
        self._pair_store = PairStore(signatures, compare_signatures, len(images), value_count=3)

    def cost(self, workload: Workload) -> Cost:
        return Cost(
            seconds=1 + 1e-3 * workload.images + 8e-6 * estimate_pair_count(workload),
            bytes=2e8 + SIGNATURE_DTYPE.itemsize * workload.images + estimate_scoring_bytes(workload, value_count=3),
        )

    def score(self, queries: Array, gallery: Array) -> MatrixScores:
        def compute_distances(rows: slice) -> Array:
            terms = self._pair_store.get_values(queries[rows], gallery)
            return (terms / np.maximum(terms.mean(axis=1, keepdims=True), 1e-4)).sum(axis=2)

        return score_in_tiles(compute_distances, queries, gallery)


@compile_kernel()
def compare_signatures(firsts: Array, seconds: Array, pairs: Array, out: Array) -> None:
    """Fill `out` (pairs, 3) with the shape, histogram and covariance distances."""
    costs = np.empty((POINT_COUNT, POINT_COUNT), np.int32)
    for i in range(len(pairs)):
        first, second = firsts[pairs[i, 0]], seconds[pairs[i, 1]]
        _fill_context_costs(first.contexts, second.contexts, costs)
        out[i, 0] = solve_assignment(costs) / (POINT_COUNT * MAX_COST)
        upper = compute_bhattacharyya(first.histograms[0], second.histograms[0])
        out[i, 1] = (upper + compute_bhattacharyya(first.histograms[1], second.histograms[1])) / 2
        total = 0.0
        for region in range(len(first.covariances)):
            squared_distance = 0.0
            for k in range(first.covariances.shape[1]):
                squared_distance += (first.covariances[region, k] - second.covariances[region, k]) ** 2
            total += np.sqrt(squared_distance)
        out[i, 2] = total


@compile_kernel()
def _fill_context_costs(first: Array, second: Array, costs: Array) -> None:
    """Fill `costs` with MAX_COST * (1 - Σ sqrt(pq)) for all context pairs, skipping the many empty bins."""
    overlaps = np.empty(POINT_COUNT, np.float32)
    for a in range(POINT_COUNT):
        overlaps.fill(0)
        for k in range(CONTEXT_BINS):
            first_root, second_roots = first[k, a], second[k]
            if first_root > 0:
                for b in range(POINT_COUNT):
                    overlaps[b] += first_root * second_roots[b]
        for b in range(POINT_COUNT):
            costs[a, b] = MAX_COST - np.int32(overlaps[b] * np.float32(MAX_COST) + np.float32(0.5))


def extract_signature(image: Array) -> Array:
    """Return the record of a uint8 BGR `image` of IMAGE_SIZE. Contexts and histograms are stored as square roots."""
    equalized = equalize_value(image, get_silhouette_mask(*IMAGE_SIZE)).reshape(-1, 3)
    record = np.zeros((), SIGNATURE_DTYPE)
    record["contexts"] = np.sqrt(compute_shape_contexts(image)).T
    for index, region in enumerate((_UPPER_BODY, _LOWER_BODY)):
        record["histograms"][index] = np.sqrt(compute_chromaticity_histogram(equalized[_get_pixel_indices(region)]))
    record["covariances"] = compute_log_covariances(equalized).reshape(-1, 25)
    return record


def compute_shape_contexts(image: Array) -> Array:
    """Return (POINT_COUNT, 72) histograms of upper-body colors relative to sampled lower-body colors.

    The bins are 8 directions x 3 radii of the log-chromaticity offset x 3 brightness levels. A per-channel gain
    only shifts the logarithms, so the offsets are invariant to it.
    """
    smoothed = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1).reshape(-1, 3)
    upper = np.log(np.maximum(smoothed[_sample_pixel_indices(_UPPER_BODY, _UPPER_POINTS)], 1))
    lower = np.log(np.maximum(smoothed[_sample_pixel_indices(_LOWER_BODY, POINT_COUNT)], 1))
    red, blue = _compute_chromaticity(upper)[:, None] - _compute_chromaticity(lower)[:, :, None]
    log_ratio = upper.mean(axis=1) - lower.mean(axis=1)[:, None]
    direction = (np.arctan2(blue, red) * np.float32(_ANGLE_BINS / 2 / np.pi) + _ANGLE_BINS + 0.5).astype(np.uint8)
    lengths = np.sqrt(red * red + blue * blue)
    ring = (lengths > _RING_EDGES[0]).view(np.uint8) + (lengths > _RING_EDGES[1])
    level = (log_ratio > -_BRIGHTNESS_EDGE).view(np.uint8) + (log_ratio > _BRIGHTNESS_EDGE)
    return compute_histograms((level * 3 + ring) * _ANGLE_BINS + direction % _ANGLE_BINS, CONTEXT_BINS) / _UPPER_POINTS


def compute_chromaticity_histogram(pixels: Array) -> Array:
    """Return the smoothed, L1-normalized (256,) log-chromaticity histogram of (pixels, 3) BGR values."""
    chromaticity = _compute_chromaticity(np.log(pixels + np.float32(_DARK_OFFSET)))
    red, blue = np.clip((chromaticity + 0.5) * _HISTOGRAM_BINS, 0, _HISTOGRAM_BINS - 1).astype(np.intp)
    counts = compute_histograms(red * _HISTOGRAM_BINS + blue, _HISTOGRAM_BINS**2).astype(np.float32)
    blurred = cv2.GaussianBlur(counts.reshape(_HISTOGRAM_BINS, -1), (0, 0), 0.5).ravel()
    return blurred / blurred.sum()


def compute_log_covariances(pixels: Array) -> Array:
    """Return (regions, 5, 5) matrix logarithms of the second moments of B, G, R, y and a constant.

    The constant embeds the mean color in the matrix. The log-Euclidean distance approximates the generalized
    eigenvalue distance, and equals it for matrices that commute.
    """
    moments = []
    for region in _COVARIANCE_REGIONS:
        indices = _get_pixel_indices(region)
        heights = indices // IMAGE_SIZE[1] / IMAGE_SIZE[0]
        constant = np.full(len(indices), _MEAN_SCALE)
        values = np.vstack([pixels[indices].T / 255 - 0.5, heights - heights.mean(), constant])
        moments.append(np.einsum("ik,jk->ij", values, values) / len(indices) + _RIDGE * np.eye(5))
    variances, axes = np.linalg.eigh(moments)
    return np.einsum("pik,pk,pjk->pij", axes, np.log(variances), axes)


def _compute_chromaticity(logarithms: Array) -> Array:
    """Return (2, pixels) ln(R/G) and ln(B/G), given (pixels, 3) logarithms of BGR."""
    return np.stack([logarithms[:, 2], logarithms[:, 0]]) - logarithms[:, 1]


@lru_cache
def _get_pixel_indices(region: tuple[float, float]) -> Array:
    heights = np.arange(IMAGE_SIZE[0])[:, None] / IMAGE_SIZE[0]
    return np.flatnonzero(get_silhouette_mask(*IMAGE_SIZE) & (region[0] <= heights) & (heights < region[1]))


@lru_cache
def _sample_pixel_indices(region: tuple[float, float], count: int) -> Array:
    """Sample `count` pixels deterministically. Golden-ratio steps avoid aliasing with the image columns."""
    pixels = _get_pixel_indices(region)
    return pixels[((np.arange(count) + 0.5) * (5**0.5 - 1) / 2 % 1 * len(pixels)).astype(np.intp)]
