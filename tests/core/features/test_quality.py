import cv2
import numpy as np

from core.features.quality import IMAGE_SIZE, compute_quality_metrics


def test_metrics_equal_those_of_single_images():
    images = np.random.default_rng(0).integers(0, 256, (3, *IMAGE_SIZE, 3), np.uint8)
    grays = [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in images]
    expected = [[cv2.Laplacian(gray, cv2.CV_64F).var() / gray.var(), gray.mean(), 90, 3] for gray in grays]
    np.testing.assert_allclose(compute_quality_metrics([(90, 30)] * 3, images), expected)
