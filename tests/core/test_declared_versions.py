"""Run keys contain declared versions instead of code, so a change of scores must raise a version."""

from dataclasses import replace

import numpy as np
import pytest

from core.datasets.dataset import Trial
from core.datasets.images import Images
from core.matchers.registry import MATCHERS
from core.networks.loading import load_models
from core.pipeline.specs import build_run_specs
from core.pipeline.trial_runner import build_training
from core.postprocess.chain import apply_steps, get_step_versions
from core.postprocess.settings import STEP_VERSIONS
from core.ranking.scores import FeatureScores
from tests.pedestrians import make_dataset, render_pedestrian
from tests.tiny_models import write_model

# By name: the version, and the result of `project_scores` under that version.
EXPECTED = {
    "cooccurrence": (3, [1.162, 0.135, 0.781, -2.682, 0.351]),
    "cooccurrence-plus": (3, [0.455, 0.292, 1.271, -1.885, 0.094]),
    "histogram": (1, [-0.763, -1.698, 0.822, -1.216, 1.268]),
    "sdalf": (1, [0.378, -1.582, 0.585, -0.363, 0.556]),
    "ci": (1, [1.28, -0.518, 0.391, -0.429, 0.316]),
    "usl": (1, [1.395, 0.67, 0.23, -1.471, 0.296]),
    "lomo-xqda": (1, [6.624, 5.429, 0.528, -1.257, -0.34]),
    "network": (2, [-0.887, -0.905, -0.465, -2.376, -0.098]),
    "fused": (2, [-0.091, -0.091, -0.349, -1.962, 0.009]),
    "pool": (1, [-0.935, -1.251, 0.087, -0.189, -0.127]),
    "centre_cameras": (1, [-1.355, -1.356, 0.287, 0.046, 2.38]),
    "expand_neighbors": (1, [-0.75, -1.131, 1.696, -0.654, 0.996]),
    "normalize_scores": (1, [-0.194, -1.311, -0.29, 0.065, -0.714]),
    "rerank": (1, [-0.087, -2.729, -0.521, -0.317, -1.601]),
}


def project_scores(scores, query_count):
    """The log magnitude and log standard deviation of the scores, and three random projections of its z-scores."""
    matrix = scores.compute_block(slice(0, query_count)).astype(float)
    directions = np.random.default_rng(0).normal(size=(3, matrix.size)) / matrix.size**0.5
    return [
        *np.log([abs(matrix.mean()) + matrix.std(), matrix.std()]),
        *directions @ (matrix - matrix.mean()).ravel() / matrix.std(),
    ]


def assert_scores_match_version(name, version, actual):
    row = f'"{name}": ({version}, {np.round(actual, 3).tolist()})'
    expected_version, expected = EXPECTED.get(name, (None, None))
    assert version == expected_version, f"Record the new version in EXPECTED: {row}"
    # K-means and the one-class SVM amplify rounding differences between CPUs.
    tolerance = {"cooccurrence": 0.1, "cooccurrence-plus": 0.05, "usl": 0.04}.get(name, 0.01)
    assert actual == pytest.approx(expected, abs=tolerance), f"The scores of {name} changed: raise its version."


@pytest.mark.parametrize("name", [*MATCHERS, "network", "fused"])
def test_matcher_scores_match_the_declared_version(name, tmp_path):
    person_ids, cameras = np.divmod(np.arange(120), 2)
    dataset = make_dataset(list(map(render_pedestrian, person_ids, cameras, strict=True)), person_ids, cameras)
    trial = Trial(1, np.arange(24, 120), np.arange(0, 24, 2), np.arange(1, 24, 2))
    if name in MATCHERS:
        (spec,) = build_run_specs([name], {"codebook_size": 40} if name == "cooccurrence" else {})
    else:
        models, fuse = load_models(write_model(tmp_path / "model.onnx")), name == "fused"
        spec = build_run_specs(["histogram"] if fuse else [], {} if fuse else {"adapt": True}, models, fuse=fuse)[-1]
    matcher = spec.create_matcher(Images(dataset), spec.settings)
    matcher.fit(build_training(dataset, trial, seed=0))
    assert matcher.compute_fingerprint().split()[0] == f"{name}:{matcher.version}"
    assert_scores_match_version(name, matcher.version, project_scores(matcher.score(trial.queries, trial.gallery), 12))


@pytest.mark.parametrize("name", STEP_VERSIONS)
def test_step_scores_match_the_declared_version(name):
    """The gallery is large enough for whitening."""
    indices, rng = np.arange(2400), np.random.default_rng(0)
    person_ids, cameras = indices % 40, indices // 40 % 2
    dataset = replace(
        make_dataset([render_pedestrian(0)] * 2400, person_ids, cameras),
        columns={"tracklet": list(map(str, indices // 160))},
    )
    features = rng.normal(size=(40, 16))[person_ids] + rng.normal(size=(2400, 16)) + cameras[:, None]
    trial = Trial(1, indices[:0], indices[:320], indices[320:])
    if name == "pool":
        trial, steps = replace(trial, rule=replace(trial.rule, pool_tracklets=True, pool_queries=True)), {}
    else:
        if name == "normalize_scores":  # the cohort needs other identities
            subsets = indices[:320][person_ids[:320] < 30], indices[320:][person_ids[320:] < 30]
            trial = Trial(1, indices[person_ids >= 30], *subsets)
            dataset = replace(dataset, encoded_images=None)
        steps = build_run_specs(["histogram"], {}, step_names=[name])[0].steps
    ranked, scores = apply_steps(dataset, trial, lambda *subsets: FeatureScores(*(features[s] for s in subsets)), steps)
    version = dict(get_step_versions([trial], steps))[name]
    assert_scores_match_version(name, version, project_scores(scores, len(ranked.queries)))
