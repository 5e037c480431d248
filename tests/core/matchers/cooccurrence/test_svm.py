from functools import cache

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from core.matchers.cooccurrence import svm
from core.matchers.cooccurrence.pair_products import PairMatrices
from core.matchers.cooccurrence.spatial_kernels import MIN_KERNEL_WEIGHT, Geometry
from tests.reference import cooccurrence as reference

GEOMETRY = Geometry("latent", (8, 4), 2, 2, 1.0, refined=False)


def make_noisy_pairs(identity_count, word_count, noise):
    """The gallery camera permutes the words, and replaces the fraction `noise` of them at random."""
    rng = np.random.default_rng(0)
    queries = rng.integers(0, word_count, (identity_count, 8), np.int16)
    random_words = rng.integers(0, word_count, queries.shape, np.int16)
    gallery = np.where(rng.random(queries.shape) < noise, random_words, (queries + 1) % word_count)
    return PairMatrices(queries, gallery, *GEOMETRY.supports, word_count), 2 * np.eye(identity_count, dtype=np.int8) - 1


@cache
def make_explicit_pairs():
    pairs, signs = make_noisy_pairs(12, 5, 0.3)
    signs[0, 1:4] = signs[5, 5] = 0
    return (
        pairs,
        signs,
        reference.build_all_matrices(pairs.query_words, pairs.gallery_words, 5, GEOMETRY, MIN_KERNEL_WEIGHT),
    )


@pytest.mark.parametrize("c", [0.01, 1, 20])
@pytest.mark.parametrize("warm", [False, True])
def test_svm_matches_linear_svc_on_explicit_matrices(c, warm):
    pairs, signs, explicit = make_explicit_pairs()
    used, divisor = signs != 0, pairs.estimate_max_entry()
    balance = {1: (signs < 0).sum() / (signs > 0).sum(), -1: 1}
    linear_svc = LinearSVC(C=c, class_weight=balance, dual=False, tol=1e-10, max_iter=10_000)
    linear_svc.fit(explicit[used].reshape(used.sum(), -1) / explicit.max(), signs[used])
    start = svm.fit_svm(pairs, signs, c / 5, divisor).weights if warm else None
    actual = svm.fit_svm(pairs, signs, c, divisor, start, tolerance=1e-4, max_steps=500)
    scale = np.abs(linear_svc.coef_).max()
    np.testing.assert_allclose(actual.weights.ravel() * divisor, linear_svc.coef_[0], atol=1e-3 * scale)
    assert actual.bias == pytest.approx(linear_svc.intercept_[0], abs=2e-3)


def test_a_zero_start_equals_no_start():
    pairs, signs = make_noisy_pairs(12, 5, 0.3)
    actual = svm.fit_svm(pairs, signs, 1, 1.0, start=np.zeros((5, 5), np.float32))
    np.testing.assert_array_equal(actual.weights, svm.fit_svm(pairs, signs, 1, 1.0).weights)


def test_validated_svm_is_close_to_the_converged_svm():
    pairs, signs = make_noisy_pairs(80, 12, 0.4)
    folds, divisor = [(np.arange(half, 80, 2),) * 2 for half in (0, 1)], pairs.estimate_max_entry()
    actual, c = svm.fit_validated_svm(pairs, signs, divisor, folds)
    expected = svm.fit_svm(pairs, signs, c, divisor, tolerance=1e-3, max_steps=500)
    assert np.linalg.norm(actual.weights - expected.weights) < 0.25 * np.linalg.norm(expected.weights)


def test_svm_learns_a_word_permutation():
    pairs, signs = make_noisy_pairs(60, 5, 0.1)
    weights = svm.fit_svm(pairs, signs, 0.1, pairs.estimate_max_entry()).weights
    assert weights.argmax(axis=1).tolist() == [1, 2, 3, 4, 0]


@pytest.mark.parametrize("candidates", [(1e-3, 50.0), (50.0, 1e-3)])
def test_cross_validation_picks_the_c_that_ranks_better(monkeypatch, candidates):
    pairs, signs = make_noisy_pairs(80, 4, 0)
    # With one dominant word, a tiny C only favors images in which that word is frequent.
    rare = np.random.default_rng(1).random(pairs.query_words.shape) < 0.3
    pairs.query_words[~rare] = pairs.gallery_words[~rare] = 0
    folds = [(np.arange(half, 80, 2),) * 2 for half in (0, 1)]
    monkeypatch.setattr(svm, "_RELATIVE_CS", (50.0,))
    expected = svm.fit_validated_svm(pairs, signs, 1.0, folds)[1]
    monkeypatch.setattr(svm, "_RELATIVE_CS", candidates)
    assert svm.fit_validated_svm(pairs, signs, 1.0, folds)[1] == expected
