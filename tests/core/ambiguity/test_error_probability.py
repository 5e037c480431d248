import numpy as np
import pytest
from scipy.optimize import minimize

from core import api
from core.ambiguity import error_probability
from core.ambiguity.confidence_features import CONFIDENCE_FEATURE_NAMES
from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.error_probability import CrossFittedErrorModel
from core.ambiguity.measures import MEASURES
from core.analysis.ambiguity import UnavailableReason, compute_ambiguity, get_recommended_config, get_unavailable_reason
from core.analysis.bands import compute_run_auroc
from core.analysis.confidence import compute_calibration_error, get_identity_candidates
from tests.synthetic_results import generate_results, get_excluded_mask, import_run


def make_samples(seed, count=600):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, len(CONFIDENCE_FEATURE_NAMES))) + rng.normal(size=(count, 1))
    logits = features @ rng.normal(size=len(CONFIDENCE_FEATURE_NAMES))
    return features, rng.random(count) < 1 / (1 + np.exp(-logits)), np.arange(count) // 3


@pytest.mark.parametrize("seed", range(4))
def test_fit_equals_scipy_minimize(seed):
    features, is_correct, _ = make_samples(seed)
    inputs = np.column_stack([np.ones(len(features)), features])
    l1 = error_probability._L1_PENALTIES * np.sqrt(3 * len(is_correct) * is_correct.var())

    def compute_loss(weights):
        logits = inputs @ weights
        return (
            np.logaddexp(0, np.where(is_correct, -logits, logits)).sum()
            + 1.5 * error_probability._L2_PENALTIES @ weights**2
            + l1 @ weights
        )

    start = np.zeros(inputs.shape[1])
    expected = minimize(
        compute_loss, start, bounds=[(None, None)] + [(0, None)] * len(CONFIDENCE_FEATURE_NAMES), tol=1e-12
    ).x
    np.testing.assert_allclose(error_probability._fit_logistic(inputs, is_correct, 3, start), expected, atol=1e-4)


def test_held_out_prediction_ignores_the_identitys_outcomes():
    features, is_correct, person_ids = make_samples(1)
    before, after = (
        CrossFittedErrorModel.fit(features, r, person_ids).predict_held_out(features)
        for r in (is_correct, is_correct ^ (person_ids == 7))
    )
    np.testing.assert_allclose(after[person_ids == 7], before[person_ids == 7], atol=1e-6)
    assert np.abs(after - before).max() > 1e-3


@pytest.mark.parametrize("is_correct", [True, False])
def test_constant_outcomes_give_an_extreme_probability(is_correct):
    features, _, person_ids = make_samples(0)
    probabilities = CrossFittedErrorModel.fit(
        features, np.full(len(features), is_correct), person_ids
    ).predict_held_out(features)
    np.testing.assert_allclose(probabilities, 1 - is_correct, atol=0.01)


def test_error_probability_is_calibrated_and_no_worse_than_the_margin(tmp_path):
    run = import_run(generate_results(400, signal=3), tmp_path)
    assert (
        compute_run_auroc(run, AmbiguityConfig.create("doubt")).value
        > compute_run_auroc(run, AmbiguityConfig.create("margin")).value - 0.015
        > 0.75
    )
    assert compute_calibration_error(run) < 0.05


def test_camera_filter_leaks_no_labels_on_random_scores(tmp_path):
    results = generate_results(30, 8, signal=0, queries_per_identity=400)
    assert compute_run_auroc(import_run(results, tmp_path), AmbiguityConfig.create("doubt")).value < 0.55


def test_margin_deduplicates_identities_beyond_the_top_k(tmp_path):
    results = generate_results(8, 70, signal=6)
    run = import_run(results, tmp_path)
    scores = np.where(get_excluded_mask(results), np.nan, results["scores"])
    best = -np.sort(-np.nanmax(scores.reshape(16, 8, 70), axis=2))
    np.testing.assert_array_equal(get_identity_candidates(run).scores[:, :8], best)
    margin = (best[:, 0] - best[:, 1:5].mean(axis=1)) / np.nanstd(scores, axis=1)
    np.testing.assert_allclose(compute_ambiguity(run, AmbiguityConfig.create("margin")), np.exp(-margin))


@pytest.mark.parametrize("mask", [-np.inf, -1e4])
def test_margin_ignores_masked_scores(tmp_path, mask):
    scores = np.array([[0.9, 0.8, 0.4, *[mask] * 4], [mask] * 7])
    run = import_run({"scores": scores, "q_pids": [1, 2], "g_pids": np.arange(1, 8)}, tmp_path)
    assert compute_ambiguity(run, AmbiguityConfig.create("margin")) == pytest.approx(
        [np.exp(-0.3 / np.std([0.9, 0.8, 0.4])), 1]
    )


def test_margin_is_the_fallback_below_thirty_identities(tmp_path):
    small_run, large_run = (import_run(generate_results(count), tmp_path, str(count)) for count in (29, 30))
    assert [get_recommended_config(run).measure.name for run in (small_run, large_run)] == ["margin", "doubt"]
    assert get_unavailable_reason(small_run, MEASURES["doubt"]) is UnavailableReason.TOO_FEW_IDENTITIES
    records = api.summary(tmp_path, measure="doubt")
    assert [(r["view"]["measure"], bool(r["measure_note"])) for r in records] == [("margin", True), ("doubt", False)]
    assert api.queries(tmp_path, measure="doubt").measure.unique().tolist() == ["margin", "doubt"]
