import cv2
import numpy as np

from core.datasets.images import resize_image
from core.features import copies, quality
from tests.pedestrians import render_pedestrian


def test_lsh_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    signatures = rng.normal(size=(600, 128))[np.append(np.arange(600), rng.choice(600, 200, replace=False))]
    signatures += rng.normal(size=signatures.shape) * rng.uniform(0, 0.25, (800, 1))
    signatures = (signatures / np.linalg.norm(signatures, axis=1, keepdims=True)).astype(np.float32)
    expected = (signatures @ signatures.T >= copies.MIN_CORRELATION).argmax(axis=1)
    assert 40 < (expected != np.arange(800)).sum() < 160
    assert copies.find_duplicates(signatures, np.arange(800))[:, 0].tolist() == expected.tolist()


def test_reencoded_image_is_a_near_duplicate_and_blank_images_match_only_exactly():
    first, blank = render_pedestrian(0, 0), np.zeros((128, 48, 3), np.uint8)
    reencoded = cv2.imdecode(cv2.imencode(".jpg", cv2.resize(first, None, fx=1.5, fy=1.5))[1], cv2.IMREAD_COLOR)
    images = [first, render_pedestrian(1, 0), reencoded, first.copy(), blank, blank + 90, blank]
    signatures = copies.compute_signatures(np.stack([resize_image(image, quality.IMAGE_SIZE) for image in images]))
    near, exact = copies.find_duplicates(signatures, np.array(list(map(copies.compute_checksum, images)))).T
    assert (near.tolist(), exact.tolist()) == ([0, 1, 0, 0, 4, 5, 4], [0, 1, 2, 0, 4, 5, 4])


def test_sharpness_decreases_with_blur_and_is_contrast_invariant():
    image = resize_image(render_pedestrian(0, 0), quality.IMAGE_SIZE)
    sharp, dim, blurred = quality.compute_quality_metrics(
        [(100, 64)] * 3, np.stack([image, image // 2, cv2.blur(image, (5, 5))])
    ).tolist()
    assert blurred[0] < sharp[0] / 2 < dim[0] / 1.8 < sharp[0]
    assert abs(dim[1] - sharp[1] / 2) < 1
    assert sharp[2:] == [100, 100 / 64]
