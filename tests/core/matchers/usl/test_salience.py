import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import OneClassSVM

from core.matchers.usl.salience import MAX_POINTS, fit_one_class_svm


def fit_padded_kernel(kernel, nu):
    return fit_one_class_svm(np.pad(kernel, ((0, 0), (0, MAX_POINTS - len(kernel)))).astype(np.float32), nu)


@pytest.mark.parametrize("count", [1, 2, 7, 100, MAX_POINTS])
@pytest.mark.parametrize("nu", [0.1, 0.5])
def test_coefficients_match_scikit_learn(count, nu):
    points = np.random.default_rng(count).normal(0, 0.4, (count, 30))
    svm = OneClassSVM(gamma=0.07, nu=nu, tol=1e-6).fit(points)
    expected = np.zeros(count)
    expected[svm.support_] = svm.dual_coef_[0]
    np.testing.assert_allclose(fit_padded_kernel(rbf_kernel(points, gamma=0.07), nu), expected, atol=0.02)


def test_identical_points_give_a_valid_solution():
    coefficients = fit_padded_kernel(np.ones((101, 101)), 0.5)
    assert (coefficients.sum(), coefficients.min(), coefficients.max()) == (50.5, 0, 1)
