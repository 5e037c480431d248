"""The probability of a rank-1 error: logistic regression on the confidence features, with non-negative weights."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from core.ambiguity.confidence_features import CONFIDENCE_FEATURE_NAMES, TOP1_SCORE_INDEX
from core.arrays import Array

MIN_CALIBRATION_IDENTITIES = 30
FOLD_COUNT = 20

_FEATURE_COUNT = len(CONFIDENCE_FEATURE_NAMES)
_MAX_Z_SCORE = 6.0
# The bias and the first feature are barely penalized, so with little data the model reduces to the margin.
_L2_PENALTIES = np.array([0.01, 0.1, *[2.0] * (_FEATURE_COUNT - 1)])
_L1_PENALTIES = np.array([0.0, 0.0, *[1.0] * (_FEATURE_COUNT - 1)])


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """P(error) = 1 / (1 + exp(bias + weights · clip((features - centers) / scales, -6, 6))), with NaN terms as 0."""

    centers: Array
    scales: Array
    weights: Array
    bias: float

    def predict_error(self, features: Array) -> Array:
        """(queries,) probabilities, which are 1 for a query without candidates."""
        logits = self.bias + (self.standardize_features(features) * self.weights).sum(axis=1)
        return np.where(np.isnan(features[:, TOP1_SCORE_INDEX]), 1.0, _apply_sigmoid(-logits))

    def standardize_features(self, features: Array) -> Array:
        return np.nan_to_num(np.clip((features - self.centers) / self.scales, -_MAX_Z_SCORE, _MAX_Z_SCORE))


@dataclass(frozen=True, eq=False)
class CrossFittedErrorModel:
    """`fold_models[k]` is fitted on the queries with `folds != k`, and `full_model` on all queries."""

    folds: Array
    fold_models: list[ErrorModel]
    full_model: ErrorModel

    @classmethod
    def fit(cls, features: Array, is_correct: Array, person_codes: Array) -> Self:
        scaler, folds = _fit_scaler(features), assign_folds(person_codes)
        design = np.column_stack([np.ones(len(features)), scaler.standardize_features(features)])
        has_top1 = ~np.isnan(features[:, TOP1_SCORE_INDEX])
        cluster_size = len(person_codes) / len(np.unique(person_codes))

        def fit_subset(rows: Array) -> ErrorModel:
            inputs, targets = np.asfortranarray(design[rows]), is_correct[rows]
            weights = _fit_logistic(inputs, targets, cluster_size, initial_weights)
            # Regularization selects a robust direction but shrinks its magnitude, so the gain is fitted again.
            projected = np.stack([inputs[:, 0], inputs[:, 1:] @ weights[1:]]).T
            bias, gain = _fit_logistic(projected, targets, cluster_size, np.array([weights[0], 1.0]))
            return replace(scaler, bias=float(bias), weights=gain * weights[1:])

        with threadpool_limits(1, "blas"):  # products this small are slower on several threads
            zeros = np.zeros(design.shape[1])
            initial_weights = _fit_logistic(design[has_top1], is_correct[has_top1], cluster_size, zeros)
            fold_models = [fit_subset(has_top1 & (folds != fold)) for fold in range(folds.max() + 1)]
            return cls(folds, fold_models, fit_subset(has_top1))

    def predict_held_out(self, features: Array) -> Array:
        """Each query's error probability from the model that was fitted without its identity."""
        probabilities = np.empty(len(features))
        for fold, model in enumerate(self.fold_models):
            probabilities[self.folds == fold] = model.predict_error(features[self.folds == fold])
        return probabilities


def assign_folds(person_codes: Array) -> Array:
    """(queries,) fold indices, grouped by identity with a fixed seed."""
    distinct, inverse = np.unique(person_codes, return_inverse=True)
    return np.random.default_rng(0).permutation(len(distinct))[inverse] % FOLD_COUNT


def _fit_scaler(features: Array) -> ErrorModel:
    """A zero-weight model with each feature's mean and standard deviation, winsorized at 1% against outliers."""
    centers, scales = np.zeros(_FEATURE_COUNT), np.ones(_FEATURE_COUNT)
    for index, column in enumerate(features.T):
        if len(values := column[~np.isnan(column)]):
            values = np.clip(values, *np.quantile(values, [0.01, 0.99], method="nearest"))
            centers[index] = values.mean()
            has_variance = values.std() > 1e-12 * abs(centers[index])
            scales[index] = values.std() if has_variance else max(abs(centers[index]), 1)
    return ErrorModel(centers, scales, np.zeros(_FEATURE_COUNT), 0.0)


def _fit_logistic(inputs: Array, targets: Array, cluster_size: float, weights: Array) -> Array:
    """Minimize the penalized log loss by Newton's method, starting from `weights`, whose first element is the bias.

    cluster_size: queries per identity. They are correlated, so the penalties grow with it.
    """
    l2 = _L2_PENALTIES[: len(weights)] * cluster_size
    gradient_std = np.sqrt(cluster_size * targets.sum() * (~targets).sum() / max(len(targets), 1))
    l1 = _L1_PENALTIES[: len(weights)] * gradient_std

    def compute_loss(candidate: Array) -> float:
        logits = inputs @ candidate
        log_loss = (np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))).sum() - logits @ targets
        return log_loss + l2 @ candidate**2 / 2 + l1 @ candidate

    best_loss = compute_loss(weights)
    for _ in range(100):
        probabilities = _apply_sigmoid(inputs @ weights)
        gradient = (probabilities - targets) @ inputs + l2 * weights + l1
        hessian = (inputs.T * (probabilities * (1 - probabilities))) @ inputs + np.diag(l2)
        step = _solve_nonnegative_quadratic(hessian, hessian @ weights - gradient) - weights
        while np.abs(step).max() > 1e-4:
            if (loss := compute_loss(weights + step)) < best_loss:
                break
            step /= 2
        else:
            return weights + step
        weights, best_loss = weights + step, loss
    return weights


def _solve_nonnegative_quadratic(hessian: Array, linear: Array) -> Array:
    """Minimize x·hessian·x / 2 - linear·x subject to x[1:] >= 0, by Murty's pivoting."""
    is_free = np.ones(len(linear), bool)
    for _ in range(2 ** len(linear)):
        x = np.zeros(len(linear))
        x[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], linear[is_free])
        violations = np.flatnonzero(np.where(is_free, x < 0, hessian @ x - linear < -1e-9)[1:])
        if not len(violations):
            break
        is_free[1 + violations[0]] ^= True
    return x


def _apply_sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-np.clip(logits, -700, 700)))
