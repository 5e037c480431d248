"""Batched logarithms of small positive definite matrices.

Over a known range, log x is approximately a constant plus a few terms weight / (x + shift). The same sum of matrix
inverses gives a matrix logarithm without an eigendecomposition, and each SIMD lane processes one matrix.
"""

import numpy as np
from numba import njit

from core.arrays import Array
from core.kernel_cache import compile_kernel
from core.simd import SIMD_WIDTH, broadcast_scalar, load_vector, store_vector


def fit_log_terms(low: float, high: float, count: int) -> Array:
    """Return (count, 2) float32 shifts and weights for eigenvalues in low..high. Outside it, the result saturates."""
    values, shifts = np.geomspace(low, high, 200), np.geomspace(low, high, count)
    shifts *= np.geomspace(0.6, 1 / 0.6, count)
    weights = np.linalg.lstsq(np.column_stack([shifts / (values[:, None] + shifts), np.ones(200)]), np.log(values))[0]
    return np.column_stack([shifts, weights[:-1] * shifts]).astype(np.float32)


@compile_kernel()
def compute_traceless_logs(matrices: Array, size: int, terms: Array) -> Array:
    """Return log(M) - trace(log(M)) / size * I for each matrix M.

    `matrices` and the result are (entries, SIMD_WIDTH) float32 row-major lower triangles.
    `terms` is (count, 2, SIMD_WIDTH).
    """
    logs, scratch = np.zeros(matrices.shape, np.float32), np.empty(matrices.shape, np.float32)
    pivot_columns = np.empty((2 * size, SIMD_WIDTH), np.float32)
    for term in range(0, terms.size, 2 * SIMD_WIDTH):
        shift, weight = load_vector(terms, term), load_vector(terms, term + SIMD_WIDTH)
        for entry in range(0, scratch.size, SIMD_WIDTH):
            store_vector(scratch, entry, load_vector(matrices, entry))
        for row in range(size):
            store_vector(scratch, _get_offset(row, row), load_vector(scratch, _get_offset(row, row)) + shift)
        _invert_and_negate(scratch, size, pivot_columns)
        for entry in range(0, scratch.size, SIMD_WIDTH):
            store_vector(logs, entry, load_vector(logs, entry) - weight * load_vector(scratch, entry))
    trace = broadcast_scalar(0.0)
    for row in range(size):
        trace += load_vector(logs, _get_offset(row, row))
    for row in range(size):
        store_vector(logs, _get_offset(row, row), load_vector(logs, _get_offset(row, row)) - trace * (1 / size))
    return logs


@njit
def _get_offset(row: int, column: int) -> int:
    return (max(row, column) * (max(row, column) + 1) // 2 + min(row, column)) * SIMD_WIDTH


@compile_kernel()
def _invert_and_negate(packed: Array, size: int, columns: Array) -> None:
    """Replace each matrix by its negated inverse, using the sweep operator, which preserves symmetry.

    Each pass over `packed` sweeps two pivots, because stores limit the speed. `columns` is (2 * size, SIMD_WIDTH).
    """
    zero, second = broadcast_scalar(0.0), size * SIMD_WIDTH
    for p in range(0, size, 2):
        q = min(p + 1, size - 1)
        inverse_p = 1.0 / load_vector(packed, _get_offset(p, p))
        coupling = load_vector(packed, _get_offset(q, p)) * inverse_p
        for row in range(size):  # column p, and column q as the sweep of p leaves it
            value = load_vector(packed, _get_offset(row, p))
            store_vector(columns, row * SIMD_WIDTH, value)
            swept = coupling if row == p else load_vector(packed, _get_offset(row, q)) - value * coupling
            store_vector(columns, second + row * SIMD_WIDTH, swept)
        inverse_q = 1.0 / load_vector(columns, second + q * SIMD_WIDTH) if q > p else zero
        # With -1 at the pivot and a zeroed pivot row, the general update also gives the pivot's own entries.
        store_vector(columns, p * SIMD_WIDTH, zero - 1.0)
        store_vector(columns, second + q * SIMD_WIDTH, zero - 1.0)
        if q > p:
            store_vector(columns, q * SIMD_WIDTH, zero)
        for row in range(size):
            store_vector(packed, _get_offset(row, p), zero)
            store_vector(packed, _get_offset(row, q), zero)
        for row in range(size):
            factor_p, start = load_vector(columns, row * SIMD_WIDTH) * inverse_p, _get_offset(row, 0)
            factor_q = load_vector(columns, second + row * SIMD_WIDTH) * inverse_q
            for offset in range(0, (row + 1) * SIMD_WIDTH, SIMD_WIDTH):
                updated = load_vector(packed, start + offset) - factor_p * load_vector(columns, offset)
                store_vector(packed, start + offset, updated - factor_q * load_vector(columns, second + offset))
