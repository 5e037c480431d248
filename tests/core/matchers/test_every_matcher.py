"""The contract that every registered matcher must satisfy."""

from functools import cache

import cv2
import numpy as np
import pytest

from core.datasets.dataset import Trial
from core.datasets.images import Images
from core.errors import UserError
from core.matchers.base import Workload
from core.matchers.registry import MATCHERS, get_matcher_type, resolve_matcher_name
from core.pipeline.trial_runner import build_training
from tests.pedestrians import make_dataset, render_pedestrian

pytestmark = pytest.mark.parametrize("name", MATCHERS)

UNSUPERVISED = {"histogram", "sdalf", "ci", "usl"}
GALLERY_NORMALIZED = {"sdalf", "ci", "usl"}
FAST_SETTINGS = {"codebook_size": 40, "feature_step": 4}

# Twenty identities, each with four shots from three cameras.
PERSON_IDS, SHOTS = np.divmod(np.arange(80), 4)
CAMERAS = np.array([0, 1, 2, 1])[SHOTS]


@cache
def render_images():
    return tuple(render_pedestrian(person, shot) for person, shot in zip(PERSON_IDS, SHOTS, strict=True))


def make_trial(test_ids, number=1):
    is_test = np.isin(PERSON_IDS, test_ids)
    return Trial(number, *map(np.flatnonzero, (~is_test, is_test & (SHOTS == 0), is_test & (SHOTS > 0))))


TRIAL = make_trial(range(8))


def score_trials(name, images, trials=(TRIAL,), cameras=CAMERAS):
    """Run `trials` in order on one matcher, and return the last score matrix (higher is better)."""
    dataset, matcher_type = make_dataset(images, PERSON_IDS, cameras), get_matcher_type(name)
    settings = {key: value for key, value in FAST_SETTINGS.items() if key in matcher_type.settings_type.model_fields}
    matcher = matcher_type(Images(dataset), matcher_type.settings_type(**settings))
    for trial in trials:
        matcher.fit(build_training(dataset, trial, seed=0))
        scores = matcher.score(trial.queries, trial.gallery)
        matrix = scores.compute_block(slice(0, len(trial.queries)))
    assert matrix.shape == (len(trial.queries), len(trial.gallery))
    assert np.isfinite(matrix).all()
    return matrix if scores.higher_is_better else -matrix


@cache
def get_baseline_scores(name):
    return score_trials(name, render_images())


def compute_rank1(matrix):
    return np.mean(PERSON_IDS[TRIAL.gallery[matrix.argmax(axis=1)]] == PERSON_IDS[TRIAL.queries])


def test_rank1_is_above_chance_with_several_cameras_and_shots(name):
    assert compute_rank1(get_baseline_scores(name)) >= 0.5


@pytest.mark.parametrize("cameras", [0 * CAMERAS, None], ids=["one camera", "unknown cameras"])
def test_rank1_is_above_chance_without_a_second_camera(name, cameras):
    assert compute_rank1(score_trials(name, render_images(), cameras=cameras)) >= 0.5


@pytest.mark.parametrize("level", [0, 200])
def test_identical_constant_images_have_equal_scores(name, level):
    matrix = score_trials(name, [np.full((128, 48, 3), level, np.uint8)] * 80)
    assert np.ptp(matrix) < 1e-3


def test_tiny_images_give_finite_scores(name):
    assert np.ptp(score_trials(name, [cv2.resize(image, (2, 3)) for image in render_images()])) > 0


def test_degenerate_images_give_finite_scores(name):
    images = list(render_images())
    degenerate = [
        np.zeros((128, 48, 3)),
        np.full((1, 1, 3), 255),
        np.full((5, 300, 3), (0, 0, 255)),
        np.eye(400) * 255,
    ]
    for start in 0, 9, 40:
        images[start : start + 4] = [image.astype(np.uint8) for image in degenerate]
    assert np.ptp(score_trials(name, images)) > 0


def test_scores_are_independent_of_earlier_trials(name):
    trials = make_trial(range(3, 14), number=2), make_trial([1, 2, 7, 19], number=3), TRIAL
    np.testing.assert_array_equal(score_trials(name, render_images(), trials), get_baseline_scores(name))


def test_test_images_do_not_leak_into_the_model(name):
    """Identity 0's images are unchanged, and the other test images are replaced."""
    replaced = TRIAL.queries[1:] if name in GALLERY_NORMALIZED else range(4, 32)
    images = [
        render_pedestrian(100 + index) if index in replaced else image for index, image in enumerate(render_images())
    ]
    changed, baseline = score_trials(name, images), get_baseline_scores(name)
    np.testing.assert_allclose(changed[0, :3], baseline[0, :3], atol=1e-4 * np.ptp(baseline))
    assert np.abs(changed[1] - baseline[1]).max() > 1e-2 * np.ptp(baseline)


def test_empty_training_set_is_rejected_only_by_supervised_matchers(name):
    trials = [Trial(1, np.arange(0), TRIAL.queries, TRIAL.gallery)]
    if name in UNSUPERVISED:
        assert compute_rank1(score_trials(name, render_images(), trials)) >= 0.5
    else:
        with pytest.raises(UserError, match="training identities"):
            score_trials(name, render_images(), trials)


def test_name_is_resolved_case_insensitively(name, monkeypatch):
    monkeypatch.setitem(MATCHERS, "MeanColour", MATCHERS[name])
    assert resolve_matcher_name(name.upper()) == name
    assert resolve_matcher_name("meancolour") == resolve_matcher_name("MeanColour") == "MeanColour"
    assert get_matcher_type("meancolour") is get_matcher_type(name)
    with pytest.raises(UserError, match=f"no algorithm named '{name}2'.*MeanColour"):
        resolve_matcher_name(f"{name}2")


def test_cost_grows_with_the_workload(name):
    matcher_type = get_matcher_type(name)
    matcher = matcher_type(Images(make_dataset(render_images()[:1])), matcher_type.settings_type())
    small = matcher.cost(Workload(1, 1264, 632, 316, 316, (128, 48)))
    large = matcher.cost(Workload(1, 32_217, 12_936, 3368, 15_913, (128, 64)))
    assert 0 < small.seconds < large.seconds
    assert 0 < small.bytes < large.bytes
