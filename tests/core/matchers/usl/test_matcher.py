import cv2
import numpy as np
import pytest

from core.datasets.images import Images
from core.matchers.base import Training
from core.matchers.sdalf import Sdalf, SdalfSettings
from core.matchers.usl.matcher import FOREGROUND_MASK, Usl, UslSettings
from core.matchers.usl.patches import BYTE_SCALE, COLUMN_CENTERS, ROW_CENTERS, extract_patches
from tests.pedestrians import make_dataset, render_pedestrian
from tests.reference import usl as reference

IMAGES = [render_pedestrian(person) for person in range(14)]
QUERIES, GALLERY, REFERENCES = np.arange(2), np.arange(2, 4), np.arange(4, 14)


def fit_matcher(images=IMAGES, cameras=None, **settings):
    matcher = Usl(Images(make_dataset(images, cameras=cameras)), UslSettings(**settings))
    matcher.fit(Training(REFERENCES, REFERENCES, matcher.images.camera_codes[REFERENCES], None, 0))
    return matcher


def extract_features():
    return np.array([extract_patches(image)["values"] / BYTE_SCALE for image in IMAGES])


@pytest.mark.parametrize("method", ["knn", "svm"])
def test_a_unique_patch_is_the_most_salient(method):
    noisy_copies = [
        cv2.add(render_pedestrian(0), noise)
        for noise in np.random.default_rng(0).integers(0, 4, (14, 128, 48, 3), np.uint8)
    ]
    noisy_copies[0][40:50, 20:30] = 0, 255, 0
    row, column = divmod(
        fit_matcher(noisy_copies, salience=method).compute_salience(QUERIES, REFERENCES)[0].argmax(), 10
    )
    assert 38 <= ROW_CENTERS[row] < 52
    assert 18 <= COLUMN_CENTERS[column] < 32


@pytest.mark.parametrize("method", ["knn", "svm"])
def test_salience_matches_reference(method):
    values = extract_features()
    expected = [
        reference.compute_salience(values[0, r, c], r, values[REFERENCES], method) for r, c in np.ndindex(30, 10)
    ]
    actual = fit_matcher(salience=method).compute_salience(QUERIES, REFERENCES)[0]
    # The two solvers may break a near tie for the highest-density match differently.
    assert np.mean(np.abs(actual - expected) < 0.01) > 0.98


def test_references_come_from_other_cameras():
    matcher = fit_matcher(cameras=[0] * 9 + [1] * 5)
    actual = matcher.compute_salience(QUERIES, REFERENCES)
    np.testing.assert_array_equal(actual, matcher.compute_salience(QUERIES, REFERENCES[5:]))
    assert (actual != matcher.compute_salience(QUERIES, REFERENCES[:5])).any()


def test_sdc_matches_reference_and_esdc_adds_sdalf():
    matcher, values = fit_matcher(variant="sdc"), extract_features()
    salience = matcher.compute_salience(np.arange(4), REFERENCES)
    salience = np.maximum(salience - salience[GALLERY].min(), 0) / np.ptp(salience[GALLERY])
    salience[QUERIES] *= FOREGROUND_MASK
    maps = salience.reshape(4, 30, 10)
    sdc = matcher.score(QUERIES, GALLERY).matrix
    expected = [[reference.compute_score(values[q], values[g], maps[q], maps[g]) for g in GALLERY] for q in QUERIES]
    np.testing.assert_allclose(sdc, expected, rtol=3e-3)
    sdalf = Sdalf(matcher.images, SdalfSettings()).compute_weighted_sum(QUERIES, GALLERY, (0.6, 0.4, 1, 0))
    np.testing.assert_allclose(fit_matcher().score(QUERIES, GALLERY).matrix, sdc - sdalf, atol=1e-5)
