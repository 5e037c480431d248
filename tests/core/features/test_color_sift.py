import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.features.color_sift import compute_patch_centers, extract_color_sift
from tests.reference import color_sift as reference


def test_descriptors_match_reference_inside_and_at_the_border():
    image = np.random.default_rng(0).integers(0, 256, (32, 24, 3), np.uint8)
    rows, columns = [0, 4, 13, 31], [0, 9, 18, 23]
    expected = [[reference.extract_descriptor(image, row, column) for column in columns] for row in rows]
    np.testing.assert_allclose(extract_color_sift(image, rows, columns), expected, atol=1e-4)
    np.testing.assert_allclose(extract_color_sift(image, rows, columns, rooted=True) ** 2, expected, atol=1e-4)


def test_a_viper_image_has_30_by_10_patches_at_step_4():
    rows, columns = compute_patch_centers(128, 4), compute_patch_centers(48, 4)
    assert (len(rows), rows[0], rows[-1]) == (30, 4, 122)
    assert columns.tolist() == [4, 9, 13, 17, 21, 26, 30, 34, 38, 42]


@pytest.mark.parametrize("level", [0, 128, 255, None])
@given(height=st.integers(1, 30), width=st.integers(1, 30), step=st.integers(1, 12))
def test_all_twelve_blocks_have_unit_norm(level, height, width, step):
    image = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    if level is not None:
        image[:] = level
    features = extract_color_sift(image, compute_patch_centers(height, step), compute_patch_centers(width, step))
    squared_norms = np.add.reduceat(features**2, [*range(0, 288, 32), 288, 416, 544], axis=2)
    np.testing.assert_allclose(squared_norms, 1, atol=1e-4)
