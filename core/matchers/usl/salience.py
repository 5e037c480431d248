"""Patch salience: the distance to reference patches. `matches` holds packed (images, references, patches) uint16.

The one-class SVM solves hundreds of thousands of small problems. Its rows are padded to a fixed width, and gradients
are compared as fixed-point integers whose low bits hold their index, so each scan compiles to a few SIMD instructions.
"""

import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel
from core.matchers.usl.patches import BYTE_SCALE, COLUMN_BITS, COLUMN_COUNT, COLUMN_MASK, ROW_COUNT, SQUARED_DISTANCES
from core.parallel import limit_blas_threads, map_in_threads

_GAMMA = 0.07
_NU = 0.5

_INDEX_BITS = 7
MAX_POINTS = 2**_INDEX_BITS
_FIXED_POINT_SCALE = 2**16
_TOLERANCE = 1e-3
_MAX_STEPS = 10_000
_MAX_KEY = 2**31 - 1


def compute_knn_salience(matches: Array) -> Array:
    """Return (images, patches) distances to the k-th nearest match, where k is half the reference count."""
    ordered = np.sort(np.ascontiguousarray(matches.swapaxes(1, 2)))
    return _unpack_distances(ordered[..., (matches.shape[1] - 1) // 2])


def compute_svm_salience(matches: Array, references: Array) -> Array:
    """Return (images, patches) distances to the highest-density match under a one-class SVM on the matches.

    `references` holds PATCHES_DTYPE records.
    """

    def process_row(row: int) -> Array:
        # All matches of a row come from these patches, so one kernel matrix serves all its problems.
        values = references["values"][:, row].reshape(len(references) * COLUMN_COUNT, -1).astype(np.float32)
        products = values @ values.T  # integers below 2^24, hence exact
        kernel = products - products.diagonal() / 2
        kernel -= products.diagonal()[:, None] / 2
        kernel *= 2 * _GAMMA / BYTE_SCALE**2
        np.exp(kernel, out=kernel)
        row_matches = np.ascontiguousarray(matches[:, :, row * COLUMN_COUNT : (row + 1) * COLUMN_COUNT].swapaxes(1, 2))
        densest = _select_densest_matches(row_matches.reshape(-1, len(references)), kernel, products)
        return densest.reshape(-1, COLUMN_COUNT)

    with limit_blas_threads():
        return _unpack_distances(np.hstack(map_in_threads(process_row, range(ROW_COUNT))))


def _unpack_distances(matches: Array) -> Array:
    return np.sqrt(SQUARED_DISTANCES[matches >> COLUMN_BITS])


@compile_kernel()
def _select_densest_matches(matches: Array, kernel: Array, products: Array) -> Array:
    """Return, per row of (patches, references) `matches`, the match most aligned with the SVM's weight vector."""
    count = matches.shape[1]
    densest = np.empty(len(matches), np.uint16)
    indices = np.empty(count, np.uint32)
    submatrix = np.zeros((count, MAX_POINTS), np.float32)
    alignment = np.empty(count, np.float32)
    for patch in range(len(matches)):
        for k in range(count):
            indices[k] = k * COLUMN_COUNT + (matches[patch, k] & COLUMN_MASK)
        for i in range(count):
            source, target = kernel[indices[i]], submatrix[i]
            for k in range(count):
                target[k] = source[indices[k]]
        coefficients = fit_one_class_svm(submatrix, _NU)
        alignment.fill(0)
        for i in range(count):
            if coefficients[i] > 0:
                source = products[indices[i]]
                for k in range(count):
                    alignment[k] += coefficients[i] * source[indices[k]]
        densest[patch] = matches[patch, alignment.argmax()]
    return densest


@compile_kernel(error_model="numpy")
def fit_one_class_svm(kernel: Array, nu: float) -> Array:
    """Return the (points,) float32 coefficients c in 0..1 that minimize cᵀKc subject to sum(c) = `nu` * points.

    `kernel` is (points, MAX_POINTS) float32 in 0..1, with a unit diagonal and zero padding. The method is SMO.
    """
    size = len(kernel)
    state = np.zeros((3, MAX_POINTS), np.float32)
    coefficients, slack, gradient = state[0], state[1], state[2]

    # Initialize with the points of lowest kernel sum, which are the most likely support vectors.
    for i in range(size):
        for k in range(MAX_POINTS):
            gradient[k] += kernel[i, k]
    keys = np.empty(MAX_POINTS, np.int32)
    for k in range(MAX_POINTS):
        keys[k] = _pack_key(gradient[k], k) if k < size else _MAX_KEY
        gradient[k] = 0
    for i in range(size):
        rank = np.int32(0)
        for k in range(MAX_POINTS):
            rank = np.int32(rank + (keys[k] < keys[i]))
        weight = np.float32(min(max(nu * size - rank, 0), 1))
        coefficients[i], slack[i] = weight, 1 - weight
        if weight > 0:
            for k in range(MAX_POINTS):
                gradient[k] += weight * kernel[i, k]

    for _ in range(_MAX_STEPS):
        min_key, max_key = np.int32(_MAX_KEY), np.int32(0)
        for k in range(MAX_POINTS):
            key = _pack_key(gradient[k], k)
            min_key = min(min_key, key if slack[k] > 0 else np.int32(_MAX_KEY))
            max_key = max(max_key, key if coefficients[k] > 0 else np.int32(0))
        if max_key - min_key < _TOLERANCE * _FIXED_POINT_SCALE * MAX_POINTS:
            break
        target, source = min_key % MAX_POINTS, max_key % MAX_POINTS
        optimal_step = (gradient[source] - gradient[target]) / max(2 - 2 * kernel[target, source], 1e-12)
        step = np.float32(min(optimal_step, slack[target], coefficients[source]))
        coefficients[target], slack[target] = coefficients[target] + step, slack[target] - step
        coefficients[source], slack[source] = coefficients[source] - step, slack[source] + step
        for k in range(MAX_POINTS):
            gradient[k] += step * (kernel[target, k] - kernel[source, k])
    return coefficients[:size]


@compile_kernel()
def _pack_key(gradient: np.float32, index: int) -> np.int32:
    return np.int32(np.int32(gradient * np.float32(_FIXED_POINT_SCALE)) << _INDEX_BITS | index)
