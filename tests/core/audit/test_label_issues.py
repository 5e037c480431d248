import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from core.audit.label_issues import find_issues_from_ranking, find_label_issues
from core.datasets.dataset import Dataset, Trial
from core.errors import UserError
from core.postprocess.camera_centering import compute_camera_means, subtract_camera_means
from core.ranking.ranker import rank_trial
from core.ranking.scores import FeatureScores


def rank_features(person_ids, cameras, queries, gallery, features):
    dataset = Dataset("random", list(map(str, range(len(person_ids)))), list(person_ids), list(cameras))
    trial = Trial(1, np.arange(0), queries, gallery)
    scores = FeatureScores(features[queries], features[gallery])
    return dataset, trial, scores, rank_trial(dataset, trial, scores)


def test_strength_from_features_matches_definition():
    rng = np.random.default_rng(0)
    labels, cameras = rng.integers(1, 9, 60), rng.integers(0, 2, 60)
    features = (rng.normal(size=(9, 12))[labels] + rng.normal(size=(60, 12)) * 1.5).astype(np.float32)
    inputs = rank_features(labels.astype(str), cameras.astype(str), np.arange(20), np.arange(20, 60), features)
    points, expected = subtract_camera_means(features, cameras, compute_camera_means(features, cameras)), {}
    for image, point in enumerate(points):
        clusters = {label: points[(labels == label) & (np.arange(60) != image)] for label in set(labels)}
        cosines = {label: point @ rows.sum(0) / np.linalg.norm(rows.sum(0)) for label, rows in clusters.items()}
        fit = (cosines.pop(labels[image]) + (clusters[labels[image]] @ point).max()) / 2
        if max(cosines.values()) > fit:
            expected[image] = max(cosines, key=cosines.get), pytest.approx(max(cosines.values()) - fit, abs=1e-5)
    assert len(expected) > 5
    issues = find_label_issues(*inputs).mislabeled_images
    assert {int(image): (labels[int(example)], strength) for image, example, _, strength in issues} == expected


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(st.integers(0, 10**6), st.integers(2, 25), st.integers(1, 6), st.booleans(), st.sampled_from([0, 1, 1e150]))
def test_issues_are_valid_for_any_rankable_trial(seed, image_count, max_identities, is_all_against_all, scale):
    rng, images = np.random.default_rng(seed), np.arange(image_count)
    labels, cameras = rng.integers(-1, max_identities, image_count).astype(str), rng.choice(["a", "b", ""], image_count)
    subsets = [images] * 2 if is_all_against_all else np.split(images, [rng.integers(1, image_count)])
    features = rng.integers(-1, 2, (image_count, 3)) * scale
    try:
        dataset, trial, scores, ranking = rank_features(labels, cameras, *subsets, features)
    except UserError:
        assume(False)
    for issues in find_label_issues(dataset, trial, scores, ranking), find_issues_from_ranking(dataset, trial, ranking):
        assert np.isfinite(issues.mislabeled_images).all()
        for image, suggested_example, labeled_example in issues.mislabeled_images[:, :3].astype(int):
            assert "-1" != labels[image] == labels[labeled_example] != labels[suggested_example] != "-1"
            assert image != labeled_example
        assert all(labels[first] != labels[second] for first, second in issues.duplicate_identities[:, :2].astype(int))
