"""The linear SVM on co-occurrence matrices: squared hinge loss, a penalized bias, and balanced classes."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel
from core.matchers.cooccurrence.lbfgs import Lbfgs, compute_dot
from core.matchers.cooccurrence.pair_products import PairMatrices
from core.parallel import map_in_threads

# Candidates for C, normalized by the class ratio and the typical matrix norm.
_RELATIVE_CS = (5.0, 15.0, 45.0)
_VALIDATION_STEPS = 8
# Neither more steps nor a lower tolerance improved the ranking of held-out training identities.
_FINAL_STEPS = 24
_VALIDATED_TOLERANCE = 1.0
_HISTORY_SIZE = 8


@dataclass(frozen=True, eq=False)
class Svm:
    """A pair's score is sum(weights * matrix) + bias. `weights` already includes the division by `divisor`."""

    weights: Array
    bias: float


def fit_svm(
    matrices: PairMatrices,
    signs: Array,
    c: float,
    divisor: float,
    start: Array | None = None,
    tolerance: float = 0.25,
    max_steps: int = 100,
) -> Svm:
    """Minimize (|w|² + bias²) / 2 + c Σ cost · max(0, 1 - sign · (w · matrix / divisor + bias))².

    `signs` is (queries, gallery), as in `TrainingPairs`. A negative pair has cost 1, and both classes have the same
    total cost. The method is L-BFGS; scores are linear in w, so each exact line search needs only one product.
    It starts from the best multiple of the weights `start`, and stops after `max_steps` further steps or once w is
    provably within `tolerance` * |w| of the optimum.
    """
    signs = signs.astype(np.float32)
    costs = 2 * c * np.where(signs > 0, _compute_class_ratio(signs), -signs)
    weights, bias, residuals = np.zeros((matrices.codebook_size,) * 2, np.float32), 0.0, signs.copy()
    optimizer = Lbfgs(_HISTORY_SIZE)
    start = start if start is not None and start.any() else None  # zero weights define no line
    for step in range(max_steps + (start is not None)):
        if step == 0 and start is not None:
            direction = start
        else:
            gradient = weights - matrices.compute_weighted_sum(costs * residuals * (signs * residuals > 0)) / divisor
            if compute_dot(gradient, gradient) <= tolerance**2 * compute_dot(weights, weights):
                break
            direction = optimizer.compute_direction(weights, gradient)
        score_change = matrices.compute_scores(direction) / divisor
        pairs = residuals.ravel(), score_change.ravel(), signs.ravel(), costs.ravel()
        length, shift = _search_line(*pairs, compute_dot(weights, direction), compute_dot(direction, direction), bias)
        weights, bias = weights + length * direction, bias + shift
        residuals -= length * score_change + shift
    return Svm(weights / divisor, bias)


def fit_validated_svm(
    matrices: PairMatrices, signs: Array, divisor: float, folds: list[tuple[Array, Array]]
) -> tuple[Svm, float]:
    """Return the SVM and its C, selected by the mean log rank over two (rows, columns) `folds`.

    The final fit starts from the folds' weights. Without folds, C is the middle candidate.
    """
    unit = divisor**2 / matrices.estimate_squared_norm()
    cs = [relative_c * unit / _compute_class_ratio(signs) for relative_c in _RELATIVE_CS]
    if not folds:
        return fit_svm(matrices, signs, cs[len(cs) // 2], divisor), cs[len(cs) // 2]
    errors, fold_weights = _cross_validate(matrices, signs, divisor, folds, unit)
    best = errors.sum(axis=0).argmin()
    return fit_svm(
        matrices, signs, cs[best], divisor, fold_weights[:, best].sum(axis=0), _VALIDATED_TOLERANCE, _FINAL_STEPS
    ), cs[best]


def _cross_validate(
    matrices: PairMatrices, signs: Array, divisor: float, folds: list[tuple[Array, Array]], unit: float
) -> tuple[Array, Array]:
    """Return the (folds, candidates) held-out errors and the (folds, candidates, words, words) weights."""
    splits = [(matrices.select_pairs(*fold), signs[np.ix_(*fold)]) for fold in folds]

    def fit_path(split: tuple[PairMatrices, Array]) -> list[Array]:
        path: list[Array] = []
        for relative_c in _RELATIVE_CS:
            c, start = relative_c * unit / _compute_class_ratio(split[1]), path[-1] if path else None
            path.append(fit_svm(*split, c, divisor, start, _VALIDATED_TOLERANCE, _VALIDATION_STEPS).weights)
        return path

    paths = map_in_threads(fit_path, splits)  # one fold's products overlap the other's serial work
    errors = [
        [_compute_mean_log_rank(held_out.compute_scores(weights), held_out_signs) for weights in path]
        for path, (held_out, held_out_signs) in zip(paths, splits[::-1], strict=True)
    ]
    return np.array(errors), np.array(paths)


def _compute_mean_log_rank(scores: Array, signs: Array) -> float:
    """Average over queries with a positive pair. This is less noisy for model selection than a single CMC rank."""
    best_positive = np.where(signs > 0, scores, -np.inf).max(axis=1, keepdims=True)
    outranking_counts = ((scores >= best_positive) & (signs < 0)).sum(axis=1)
    return float(np.log1p(outranking_counts[(signs > 0).any(axis=1)]).mean())


def _compute_class_ratio(signs: Array) -> float:
    return float((signs < 0).sum() / (signs > 0).sum())


@compile_kernel(fastmath=True)
def _search_line(
    residuals: Array, score_change: Array, signs: Array, costs: Array, slope: float, curvature: float, bias: float
) -> tuple[float, float]:
    """Return the step length and bias shift that jointly minimize the objective, by Newton's method.

    `slope` and `curvature` are the derivatives of the weight penalty with respect to the step length, at 0.
    """
    length = shift = 0.0
    for _ in range(30):
        grad_length, grad_shift = slope + length * curvature, bias + shift
        hess_length, hess_mixed, hess_shift = curvature, 0.0, 1.0
        for pair in range(len(residuals)):
            residual = residuals[pair] - length * score_change[pair] - shift
            cost = costs[pair] * (signs[pair] * residual > 0)
            grad_length -= cost * residual * score_change[pair]
            grad_shift -= cost * residual
            hess_length += np.float64(cost) * score_change[pair] * score_change[pair]
            hess_mixed += np.float64(cost) * score_change[pair]
            hess_shift += cost
        determinant = hess_length * hess_shift - hess_mixed * hess_mixed
        length_delta = (hess_mixed * grad_shift - hess_shift * grad_length) / determinant
        shift_delta = (hess_mixed * grad_length - hess_length * grad_shift) / determinant
        length, shift = length + length_delta, shift + shift_delta
        if abs(length_delta) <= 1e-4 * abs(length) and abs(shift_delta) <= 1e-4:
            break
    return length, shift
