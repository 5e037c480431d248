import numpy as np
import pytest
from scipy.optimize import minimize

from core.matchers.cooccurrence import plus, stripe_model
from core.matchers.cooccurrence.plus import CooccurrencePlus
from core.matchers.cooccurrence.stripe_model import (
    SoftmaxLoss,
    StripeModel,
    backpropagate_scores,
    center_histograms,
    compute_score_change,
    compute_stripe_histograms,
)
from tests.scored_trial import TRIAL, score_trial


def test_stripe_histograms_match_per_pixel_weighting():
    words = np.random.default_rng(0).integers(0, 5, (16, 6), np.uint8)
    counts = np.zeros((4, 5))
    for stripe, row, column in np.ndindex(4, 16, 6):
        dy, dx = ((row + 0.5) / 4 - stripe - 0.5) / 0.5, ((column + 0.5) / 6 - 0.5) / 0.25
        counts[stripe, words[row, column]] += np.exp(-0.5 * (dy**2 + dx**2))
    expected = np.sqrt(counts / counts.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(compute_stripe_histograms(words[None], 4, 5)[0], expected, atol=1e-4)


def compute_reference_scores(parameters, queries, gallery):
    raw = parameters.reshape(2, 3, 3)
    shared = raw + 0.3 * raw.sum(axis=0)
    weights = shared + 0.5 * shared.transpose(0, 2, 1) + np.eye(3)
    return np.einsum("qsm,smn,gsn->qg", queries, weights.repeat(2, axis=0), gallery)


def compute_reference_objective(parameters, queries, gallery, signs):
    scores = compute_reference_scores(parameters, queries, gallery)
    rankings = [*zip(scores, signs, strict=True), *zip(scores.T, signs.T, strict=True)]
    losses = [np.logaddexp.reduce(row[sign != 0]) - row[sign > 0].mean() for row, sign in rankings if (sign > 0).any()]
    return sum(losses) / 2 + parameters @ parameters / 2


@pytest.mark.parametrize("seed", range(5))
def test_scores_and_gradient_match_reference(seed):
    rng = np.random.default_rng(seed)
    maps = [rng.normal(size=(count, 4, 3)).astype(np.float32) for count in (5, 7)]
    problem = *maps, rng.choice(np.int8([-1, -1, 0, 1]), (5, 7))
    parameters = rng.normal(size=18) / 5
    scores = compute_reference_scores(parameters, *maps)
    change = compute_score_change(parameters.astype(np.float32).reshape(2, 3, 3), *maps)
    np.testing.assert_allclose(change, scores - compute_reference_scores(0 * parameters, *maps), atol=1e-5)
    gradient = backpropagate_scores(SoftmaxLoss(problem[2]).compute_gradient(scores), *maps, 2).ravel() + parameters
    expected_gradient = [
        (compute_reference_objective(parameters + d, *problem) - compute_reference_objective(parameters - d, *problem))
        / 2e-5
        for d in 1e-5 * np.eye(18)
    ]
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-3)


def test_stripe_model_converges_to_the_reference_optimum(monkeypatch):
    monkeypatch.setattr(stripe_model, "_STEP_COUNT", 60)
    rng = np.random.default_rng(0)
    histograms, signs = rng.random((2, 4, 4, 3), np.float32), 2 * np.eye(4, dtype=np.int8) - 1
    maps = [center_histograms(subset, subset.mean(axis=0)) for subset in histograms]
    expected = compute_reference_scores(minimize(compute_reference_objective, np.zeros(18), (*maps, signs)).x, *maps)
    model, scores = StripeModel.fit(*histograms, signs, zone_count=2)
    np.testing.assert_allclose(scores, expected, atol=5e-3)
    actual = model.embed_queries(histograms[0]) @ model.embed_gallery(histograms[1]).T
    np.testing.assert_allclose(actual, expected, atol=5e-3)


def test_stripe_model_learns_a_word_permutation():
    words = np.random.default_rng(0).integers(0, 6, (120, 8, 2), np.uint8)
    queries, gallery = (compute_stripe_histograms(subset, 8, 6) for subset in (words, (words + 1) % 6))
    model, _ = StripeModel.fit(queries[:100], gallery[:100], 2 * np.eye(100, dtype=np.int8) - 1, zone_count=2)
    scores = model.embed_queries(queries[100:]) @ model.embed_gallery(gallery[100:]).T
    assert scores.argmax(axis=1).tolist() == list(range(20))


@pytest.mark.parametrize(("fraction", "zero_term"), [(0, "region statistics"), (1, "texture")])
def test_a_term_can_be_disabled(fraction, zero_term):
    trial = score_trial(CooccurrencePlus, codebook_size=30, statistics_share=fraction, without="hue")
    terms = trial.explanation.decompose_score(0, 1)
    assert "hue" not in terms and terms[zero_term] == 0 and sum(terms.values()) > 0


def test_scores_are_independent_of_batch_size(monkeypatch):
    trial = score_trial(CooccurrencePlus, codebook_size=30)
    monkeypatch.setattr(plus, "_BATCH_SIZE", 5)
    np.testing.assert_allclose(trial.matcher.score(TRIAL.queries, TRIAL.gallery).matrix, trial.scores, atol=1e-3)
