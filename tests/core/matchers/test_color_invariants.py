import numpy as np

from core.features.silhouette import get_silhouette_mask
from core.matchers.color_invariants import (
    compare_signatures,
    compute_chromaticity_histogram,
    compute_log_covariances,
    extract_signature,
)
from tests.pedestrians import compare_all_pairs, render_pedestrian
from tests.reference import color_invariants as reference


def test_distances_match_reference():
    records = [extract_signature(render_pedestrian(person)) for person in range(6)]
    expected = [[reference.compute_distances(first, second) for second in records] for first in records]
    np.testing.assert_allclose(compare_all_pairs(compare_signatures, records, 3), expected, rtol=1e-4, atol=1e-3)


def test_shape_term_is_invariant_to_per_channel_gain():
    dim = [render_pedestrian(person) // 5 + 1 for person in range(4)]
    tinted = [image * np.array([1, 2, 4], np.uint8) for image in dim]
    terms = compare_all_pairs(compare_signatures, [extract_signature(image) for image in dim + tinted], 3)
    shape, histogram = terms[..., 0], terms[..., 1]
    np.testing.assert_allclose(shape[:4, 4:], shape[:4, :4], atol=1e-3)
    assert shape[0, 1:4].min() > 0.1
    assert histogram[:4, 4:].diagonal().min() > 0.5


def test_histogram_depends_on_chromaticity_and_not_brightness():
    dark_gray, light_gray, red = (
        compute_chromaticity_histogram(np.full((9, 3), bgr, np.uint8)) for bgr in (40, 200, (40, 40, 200))
    )
    np.testing.assert_array_equal(dark_gray, light_gray)
    assert red @ light_gray == 0


def test_covariances_encode_gradient_direction_and_ignore_the_background():
    gradient = np.repeat(2 * np.arange(128, dtype=np.uint8), 48 * 3).reshape(-1, 3)
    assert (compute_log_covariances(gradient)[:, 0, 3] > 0).all()
    assert (compute_log_covariances(255 - gradient)[:, 0, 3] < 0).all()
    masked = gradient * get_silhouette_mask(128, 48).reshape(-1, 1)
    np.testing.assert_array_equal(compute_log_covariances(masked), compute_log_covariances(gradient))
