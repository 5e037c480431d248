import numpy as np

from core.features.recurrent_patches import PATTERN_COUNT, compute_local_binary_patterns, extract_recurrent_patches

TORSO = np.zeros((128, 48))
TORSO[30:60, 12:36] = 1


def draw_stripes(seed, is_vertical):
    waves = 128 + 90 * np.sin(np.indices((128, 48))[int(is_vertical)] * 1.3)
    return (waves[..., None] + np.random.default_rng(seed).normal(0, 6, (128, 48, 3))).astype(np.uint8)


def test_repeating_texture_is_extracted_and_matched():
    first, second, rotated = (extract_recurrent_patches(draw_stripes(seed, seed == 2), TORSO) for seed in range(3))
    np.testing.assert_allclose(first.sum(axis=1), 1)
    assert (np.sqrt(first) @ np.sqrt(second).T).max() > (np.sqrt(first) @ np.sqrt(rotated).T).max() + 0.1


def test_uniform_torso_has_no_patches_despite_textured_background():
    image = draw_stripes(0, False)
    image[20:70] = 90
    assert extract_recurrent_patches(image, TORSO).shape == (0, PATTERN_COUNT)


def test_noise_contains_all_59_patterns_and_they_are_brightness_invariant():
    gray = np.random.default_rng(0).integers(0, 128, (128, 128), np.uint8)
    patterns = compute_local_binary_patterns(gray)
    assert np.unique(patterns).tolist() == list(range(PATTERN_COUNT))
    np.testing.assert_array_equal(patterns, compute_local_binary_patterns(2 * gray + 1))
