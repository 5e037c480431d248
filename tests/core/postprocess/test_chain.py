import numpy as np
import pytest

from core import api
from core.datasets.dataset import Dataset, Trial
from core.pipeline.specs import build_run_specs
from core.postprocess.camera_centering import compute_camera_means, subtract_camera_means
from core.postprocess.chain import apply_steps, is_transductive
from core.ranking.scores import FeatureScores

CENTERING = {"centre_cameras": {"whiten": True}}


def make_dataset(person_ids, cameras):
    return Dataset(
        "synthetic", [f"{n}.png" for n in range(len(person_ids))], list(map(str, person_ids)), list(map(str, cameras))
    )


def compute_processed_scores(dataset, trial, features, steps):
    _, scores = apply_steps(dataset, trial, lambda q, g: FeatureScores(features[q], features[g]), steps)
    return scores.compute_block(slice(None))


@pytest.mark.parametrize("has_training", [True, False])
def test_query_only_camera_is_centered_on_training_images_or_else_on_queries(has_training):
    cameras = np.arange(80) % 2
    dataset, features = make_dataset(np.arange(80) // 2, cameras), np.random.default_rng(0).normal(1, 1, (80, 6))
    trial = Trial(1, np.arange(40 * has_training), np.arange(40, 80, 2), np.arange(41, 80, 2))
    sample = np.append(trial.gallery, trial.train[::2] if has_training else trial.queries)
    expected = subtract_camera_means(features, cameras, compute_camera_means(features[sample], cameras[sample]))
    scores = compute_processed_scores(dataset, trial, features, CENTERING)
    np.testing.assert_allclose(scores, expected[trial.queries] @ expected[trial.gallery].T, atol=1e-9)
    assert is_transductive(dataset, [trial], CENTERING) != has_training


def test_steps_ignore_person_ids_and_junk():
    rng = np.random.default_rng(1)
    person_ids = np.where(np.arange(90) < 80, np.arange(90) % 9, -1)
    cameras, features = np.arange(90) % 2, rng.normal(size=(90, 6))
    trial, steps = Trial(1, np.arange(0), np.arange(20), np.arange(20, 90)), CENTERING | {"rerank": {}}
    before = compute_processed_scores(make_dataset(person_ids, cameras), trial, features, steps)
    person_ids[:80], features[80:] = rng.permutation(person_ids[:80]), 5
    np.testing.assert_array_equal(
        compute_processed_scores(make_dataset(person_ids, cameras), trial, features, steps)[:, :60], before[:, :60]
    )


def test_large_gallery_is_whitened_per_camera():
    cameras = np.arange(1100) % 2
    features = np.random.default_rng(2).normal(size=(1100, 30)) * np.geomspace(9, 0.1, 30)
    dataset, trial = make_dataset(np.arange(1100), cameras), Trial(1, np.arange(0), np.arange(10), np.arange(10, 1100))
    points = subtract_camera_means(features, cameras, compute_camera_means(features[10:], cameras[10:]))
    unwhitened = compute_processed_scores(dataset, trial, features, {"centre_cameras": {"whiten": False}})
    np.testing.assert_allclose(unwhitened, points[:10] @ points[10:].T, atol=1e-9)
    for camera in 0, 1:
        sample = points[10:][cameras[10:] == camera]
        variances, axes = np.linalg.eigh(sample.T @ sample)
        points[cameras == camera] @= axes / np.sqrt(variances + 12 * variances.mean()) @ axes.T
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    np.testing.assert_allclose(
        compute_processed_scores(dataset, trial, features, CENTERING), points[:10] @ points[10:].T, atol=1e-6
    )


def test_swept_step_settings_appear_in_run_names():
    specs = build_run_specs(["histogram"], {"rerank.k1": [10, 20], "lambda": 0.5}, step_names=["rerank"])
    assert [spec.default_name for spec in specs] == [f"histogram re-ranked k1={k1} lambda=0.5" for k1 in (10, 20)]
    assert specs[0].steps == {"rerank": {"k1": 10, "k2": 6, "lambda": 0.5}}


LABELS = {"query_label": np.arange(12), "gallery_label": np.arange(12)}
FEATURES = {"query_f": np.eye(12), "gallery_f": np.eye(12)} | LABELS


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ({"distmat": 1 - np.eye(12)} | LABELS, {"rerank": True}, "--rerank requires features"),
        (FEATURES, {"centre_cameras": True}, "--centre-cameras requires camera labels"),
        (
            FEATURES | {"query_cam": np.arange(12), "gallery_cam": np.arange(1, 13)},
            {"centre_cameras": True},
            "at least 10 images",
        ),
        (FEATURES, {"settings": {"rerank.k1": 5}}, "belongs to --rerank"),
        (FEATURES, {"rerank": True, "settings": {"rerank.k1": 0}}, "--rerank cannot take k1=0"),
        (FEATURES, {"rerank": True, "settings": {"k1": [5, 6]}}, "one run"),
    ],
)
def test_inapplicable_step_raises_before_anything_is_written(tmp_path, results, options, message):
    with pytest.raises(api.UserError, match=message):
        api.import_results(results, workspace=tmp_path / "w", **options)
    assert not (tmp_path / "w").exists()


@pytest.mark.parametrize("algorithm", ["sdalf", "cooccurrence-plus"])
def test_matcher_without_features_is_rejected(algorithm):
    with pytest.raises(api.UserError, match=f"{algorithm} only scores pairs.*histogram, lomo-xqda"):
        build_run_specs([algorithm], {}, step_names=["rerank"])


def test_large_k1_is_rejected_only_for_large_trials():
    steps = {"rerank": {"k1": 5000, "k2": 6}}
    small, large = (Trial(1, np.arange(0), np.arange(10), np.arange(10, count)) for count in (100, 100_000))
    assert is_transductive(make_dataset([], []), [small], steps)
    with pytest.raises(api.UserError, match="at most 100"):
        is_transductive(make_dataset([], []), [large], steps)
