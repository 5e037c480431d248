import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.features import region_gaussians
from core.features.edges import compute_local_contrast, compute_oriented_edges
from core.features.matrix_log import compute_traceless_logs, fit_log_terms
from core.features.region_gaussians import _get_triangle_layout, extract_region_gaussians
from core.simd import SIMD_WIDTH
from tests.pedestrians import render_pedestrian
from tests.reference import region_gaussians as reference


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 12))
def test_matrix_logs_equal_eigendecomposition(seed, size, samples):
    points = np.random.default_rng(seed).random((SIMD_WIDTH, size, samples))
    matrices = (points @ points.transpose(0, 2, 1) / samples + 2e-4 * np.eye(size)).astype(np.float32)
    rows, columns = np.tril_indices(size)
    terms = fit_log_terms(2e-4, 9, 7)[..., None].repeat(SIMD_WIDTH, axis=2)
    logs = compute_traceless_logs(np.ascontiguousarray(matrices[:, rows, columns].T), size, terms)
    expected = np.array([reference.compute_matrix_log(matrix.astype(float)) for matrix in matrices])
    expected -= np.trace(expected, axis1=1, axis2=2)[:, None, None] * np.eye(size) / size
    np.testing.assert_allclose(logs.T, expected[:, rows, columns], atol=0.02)


def compute_reference_descriptor(image, colors):
    heights = np.broadcast_to(np.linspace(0, 1, 64)[:, None], (64, 48))
    pixels = np.dstack([heights, compute_oriented_edges(image, signed=True), colors / 255])
    flipped = pixels[..., [0, 3, 2, 1, 4, 5, 6, 7]]
    return (reference.extract_region_gaussians(pixels) + reference.extract_region_gaussians(flipped)) / 2


def test_descriptor_matches_flip_averaged_reference(monkeypatch):
    image = render_pedestrian(3)[20:84]
    color_spaces = image, 255 - image
    expected = np.stack([compute_reference_descriptor(image, colors) for colors in color_spaces]).reshape(14, -1)
    default = extract_region_gaussians(image, color_spaces).reshape(14, -1)
    monkeypatch.setattr(region_gaussians, "_PATCH_TERMS", fit_log_terms(4e-5, 6, 7)[..., None].repeat(SIMD_WIDTH, 2))
    actual = extract_region_gaussians(image, color_spaces).reshape(14, -1)
    assert np.linalg.norm(default - actual) < 0.02 * np.linalg.norm(actual)  # the error of the default's fewer terms
    _, unique, flipped, _ = _get_triangle_layout()
    assert {*unique, *flipped} == set(range(expected.shape[1]))
    scales = np.where(unique == flipped, 1, np.sqrt(2))
    for entries in unique, flipped:
        np.testing.assert_allclose(actual / scales, expected[:, entries], atol=0.01)


@pytest.mark.parametrize(
    ("dx", "dy", "signed", "unsigned"),
    [
        (1, 0, [1, 0, 0, 0], [1, 0, 0, 0]),
        (0, -1, [0, 0, 0, 1], [0, 0, 1, 0]),
        (-1, 1, [0, 0.5, 0.5, 0], [0, 0, 0, 1]),
    ],
)
def test_linear_gradient_fills_the_nearest_orientation_bins(dx, dy, signed, unsigned):
    rows, columns = np.indices((9, 9)) - 4
    image = np.dstack([128 + 10 * (dx * columns + dy * rows)] * 3).astype(np.uint8)
    magnitude = 20 * np.hypot(dx, dy) / 255
    for expected, is_signed in (signed, True), (unsigned, False):
        np.testing.assert_allclose(compute_oriented_edges(image, is_signed)[4, 4] / magnitude, expected, atol=0.01)


def test_local_contrast_is_nearly_gain_invariant():
    image = np.random.default_rng(0).integers(60, 127, (20, 20, 3), np.uint8)
    assert compute_local_contrast(image).std() > 0.3
    np.testing.assert_allclose(compute_local_contrast(2 * image), compute_local_contrast(image), atol=0.06)
