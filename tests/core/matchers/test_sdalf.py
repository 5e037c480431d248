import numpy as np

from core.features.body_axes import BodyAxes
from core.features.color import convert_to_hsv
from core.features.silhouette import get_silhouette_mask
from core.matchers.sdalf import compare_signatures, compute_weighted_histogram, extract_color_regions, extract_signature
from tests.pedestrians import compare_all_pairs, render_pedestrian
from tests.reference import sdalf as reference

AXES = BodyAxes(neck=20, waist=60, torso_column=24, legs_column=24)


def test_distances_match_reference():
    records = [extract_signature(render_pedestrian(person)) for person in range(8)]
    assert sum(record["patch_count"] > 0 for record in records[1:]) >= 2
    records[0]["patch_count"] = 0
    expected = [[reference.compute_distances(first, second) for second in records] for first in records]
    np.testing.assert_allclose(compare_all_pairs(compare_signatures, records, 4), expected, rtol=1e-4, atol=1e-3)


def test_outlier_region_is_ignored():
    original = extract_signature(render_pedestrian(0))
    original["regions"][:, :30], original["region_count"] = np.arange(30), 30
    outlier = original.copy()
    outlier["regions"][1, 0] = 1000
    np.testing.assert_array_equal(compare_all_pairs(compare_signatures, [outlier, original], 4)[0, 1, 1:3], 0)


def test_region_distance_is_minus_one_if_only_one_image_has_regions():
    with_regions = extract_signature(render_pedestrian(0))
    without_regions = with_regions.copy()
    without_regions["region_count"] = 0
    assert compare_all_pairs(compare_signatures, [with_regions, without_regions], 4)[..., 2].tolist() == [
        [0, -1],
        [-1, 0],
    ]


def measure_red_weight(row, column):
    """Return the histogram weight of full saturation above and below the waist, for a red spot on gray."""
    image = np.full((128, 48, 3), 128, np.uint8)
    image[row : row + 4, column : column + 4] = 0, 0, 255
    histogram = compute_weighted_histogram(convert_to_hsv(image), AXES.compute_weights(128, 48), AXES.waist)
    np.testing.assert_allclose(histogram.sum(), 1)
    return histogram.reshape(2, 36)[:, 30:32].sum(axis=1)


def test_color_weight_is_limited_to_its_body_region_and_peaks_at_the_axis():
    assert measure_red_weight(30, 22)[0] > 5 * measure_red_weight(30, 0)[0] > 0
    assert measure_red_weight(30, 22)[1] == measure_red_weight(90, 22)[0] == 0
    assert not measure_red_weight(5, 22).any()


def test_red_square_is_extracted_as_a_region_at_its_row():
    image = np.random.default_rng(0).integers(126, 130, (128, 48, 3), np.uint8)
    image[34:48, 17:31] = 0, 0, 255
    regions = extract_color_regions(image, get_silhouette_mask(128, 48), AXES)
    row, _, green_red, _ = regions[regions[:, 2].argmax()]
    assert abs(row - 40.5) < 1
    assert green_red > 50
