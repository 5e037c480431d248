import numpy as np

from core.matchers.usl.patches import (
    BYTE_SCALE,
    COLUMN_BITS,
    COLUMN_COUNT,
    COLUMN_MASK,
    ROW_COUNT,
    SQUARED_DISTANCES,
    extract_patches,
    match_patches,
)
from tests.pedestrians import compare_all_pairs, render_pedestrian
from tests.reference import usl as reference


def find_matches(first, second):
    """Return the column and squared distance of each patch's match."""
    packed = compare_all_pairs(match_patches, [first, second], ROW_COUNT * COLUMN_COUNT, np.uint16)[0, 1].reshape(
        ROW_COUNT, -1
    )
    return packed & COLUMN_MASK, SQUARED_DISTANCES[packed >> COLUMN_BITS]


def test_nearest_patches_match_reference():
    first, second = extract_patches(render_pedestrian(0)), extract_patches(render_pedestrian(1))
    columns, squared = find_matches(first, second)
    for row, column in np.ndindex(30, 10):
        expected_column, distance = reference.match_patch(
            first["values"][row, column] / BYTE_SCALE, second["values"][row] / BYTE_SCALE
        )
        assert columns[row, column] == expected_column
        assert abs(squared[row, column] - distance**2) < 0.008


def test_a_patch_is_found_anywhere_in_its_row_and_in_no_other():
    original = extract_patches(render_pedestrian(0))
    shifted_right, shifted_down = original.copy(), original.copy()
    for field in "values", "squared_norms":
        shifted_right[field], shifted_down[field] = np.roll(original[field], 3, 1), np.roll(original[field], 3, 0)
    columns, squared = find_matches(original, shifted_right)
    assert (columns == (np.arange(COLUMN_COUNT) + 3) % COLUMN_COUNT).all()
    assert not squared.any()
    assert find_matches(original, shifted_down)[1].min() > 0
