import numpy as np
import pytest

from core.features.lomo import compute_maximal_occurrence, compute_siltp, extract_lomo
from tests.pedestrians import render_pedestrian
from tests.reference import lomo as reference

GRAY = np.random.default_rng(0).uniform(0, 255, (23, 17)).astype(np.float32)


@pytest.mark.parametrize("radius", [3, 5, 30])
def test_siltp_matches_reference(radius):
    np.testing.assert_array_equal(compute_siltp(GRAY, radius), reference.compute_siltp(GRAY, radius))


def test_siltp_is_gain_invariant():
    np.testing.assert_array_equal(compute_siltp(GRAY, 3), compute_siltp(GRAY / 4, 3))


@pytest.mark.parametrize("shape", [(10, 10), (32, 12), (64, 24)])
def test_maximal_occurrence_matches_reference(shape):
    codes = np.random.default_rng(0).integers(0, 7, shape, np.int16)
    np.testing.assert_array_equal(compute_maximal_occurrence(codes, 7), reference.compute_maximal_occurrence(codes, 7))


def test_maximal_occurrence_is_invariant_to_horizontal_shifts_only():
    left = np.zeros((40, 45), np.int16)
    left[10:18, 5:12] = 1
    np.testing.assert_array_equal(
        compute_maximal_occurrence(left, 2), compute_maximal_occurrence(np.roll(left, 20, 1), 2)
    )
    assert (compute_maximal_occurrence(left, 2) != compute_maximal_occurrence(np.roll(left, 20, 0), 2)).any()


def test_descriptor_has_26960_values_in_three_unit_norm_blocks():
    values = extract_lomo(render_pedestrian(0))
    assert values.shape == (26_960,)
    norms = [np.linalg.norm(block) for block in np.split(values, [40 * 512, 40 * (512 + 81)])]
    np.testing.assert_allclose(norms, 1, rtol=1e-5)
