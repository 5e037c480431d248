import numpy as np

from core.features.color import apply_gray_world, apply_retinex, compute_equalized_hsv, convert_to_hsv, equalize_value
from core.features.silhouette import get_silhouette_mask
from tests.pedestrians import render_pedestrian

NOISE = np.random.default_rng(0).integers(0, 128, (128, 48, 3), np.uint8)


def test_equalization_makes_value_uniform_and_preserves_hue_and_saturation():
    hsv = compute_equalized_hsv(NOISE)
    np.testing.assert_allclose(np.quantile(hsv[..., 2], [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.03)
    np.testing.assert_array_equal(hsv[..., :2], convert_to_hsv(NOISE)[..., :2])


def test_equalization_is_exposure_invariant():
    assert np.abs(equalize_value(NOISE).astype(int) - equalize_value(2 * NOISE)).max() <= 1


def test_equalization_ignores_pixels_outside_the_mask():
    mask = get_silhouette_mask(128, 48)
    on_white = np.where(mask[..., None], NOISE, np.uint8(255))
    np.testing.assert_array_equal(equalize_value(on_white, mask)[mask], equalize_value(NOISE, mask)[mask])


def test_gray_world_gives_each_channel_the_same_mean():
    np.testing.assert_allclose(apply_gray_world(render_pedestrian(1)).mean(axis=(0, 1)), 1, rtol=1e-3)


def test_retinex_is_exposure_invariant():
    underexposed = NOISE // 2 + 60
    assert np.abs(apply_retinex(underexposed).astype(int) - apply_retinex(2 * underexposed)).mean() < 1


def test_retinex_preserves_the_color_of_uniform_regions():
    image = np.full((128, 48, 3), 100, np.uint8)
    image[:70] = 30, 30, 200
    blue, _, red = apply_retinex(image)[20, 24].astype(int)
    assert red > blue + 100


def test_retinex_maps_a_constant_image_to_mid_gray():
    assert (apply_retinex(np.zeros((128, 48, 3), np.uint8)) == 128).all()
