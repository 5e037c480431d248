import numpy as np

from core.postprocess.camera_centering import MIN_IMAGES_PER_CAMERA, compute_camera_means, subtract_camera_means


def normalize_rows(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_features_are_normalized_centered_and_renormalized():
    features, cameras = np.random.default_rng(0).normal(2, 1, (60, 5)), np.arange(60) % 3 - 1
    expected = normalize_rows(features)
    for camera in (-1, 0, 1):
        expected[cameras == camera] -= expected[cameras == camera].mean(axis=0)
    np.testing.assert_allclose(
        subtract_camera_means(features, cameras, compute_camera_means(features, cameras)), normalize_rows(expected)
    )


def test_camera_with_too_few_images_uses_the_average_mean():
    cameras = np.repeat([0, 1, 2], [MIN_IMAGES_PER_CAMERA, MIN_IMAGES_PER_CAMERA, MIN_IMAGES_PER_CAMERA - 1])
    features = np.random.default_rng(1).normal(2, 1, (len(cameras), 5))
    means = compute_camera_means(features, cameras)
    assert set(means) == {0, 1}
    np.testing.assert_allclose(
        subtract_camera_means(features, cameras, means)[-1:],
        normalize_rows(normalize_rows(features[-1:]) - (means[0] + means[1]) / 2),
    )
