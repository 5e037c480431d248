import numpy as np
import pytest
from numba import TypingError, njit

from core.simd import (
    SIMD_WIDTH,
    allocate_aligned,
    broadcast_scalar,
    compute_sqrt,
    load_vector,
    select_greater,
    store_vector,
    sum_vector,
    transpose_tile,
)


@njit
def apply_all_operations(tile, out):
    a, b = load_vector(tile, 0), load_vector(tile, SIMD_WIDTH + 3)
    value = broadcast_scalar(0.5)
    value += a * b - 2.0 / b
    store_vector(out, 0, select_greater(a, b, value, compute_sqrt(a)))
    transpose_tile(tile, out, SIMD_WIDTH)
    return sum_vector(a)


def test_each_operation_matches_numpy():
    tile, out = (
        np.random.default_rng(0).random((SIMD_WIDTH, SIMD_WIDTH), np.float32),
        allocate_aligned(SIMD_WIDTH + 1, SIMD_WIDTH),
    )
    a, b = tile[0], tile.ravel()[SIMD_WIDTH + 3 :][:SIMD_WIDTH]
    assert apply_all_operations(tile, out) == pytest.approx(a.sum()) and out.ctypes.data % 64 == 0
    np.testing.assert_allclose(out[0], np.where(a > b, 0.5 + a * b - 2 / b, np.sqrt(a)), rtol=1e-5)
    np.testing.assert_array_equal(out[1:], tile.T)


@pytest.mark.parametrize(
    "tile", [np.zeros((SIMD_WIDTH, SIMD_WIDTH)), np.zeros((SIMD_WIDTH, 2 * SIMD_WIDTH), np.float32)[:, ::2]]
)
def test_an_array_of_another_type_or_layout_does_not_compile(tile):
    with pytest.raises(TypingError):
        apply_all_operations(tile, allocate_aligned(SIMD_WIDTH + 1, SIMD_WIDTH))
