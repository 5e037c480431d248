"""L-BFGS search directions. Both models' scores are linear in their weights, so each has its own cheap line search."""

from collections import deque

import numpy as np

from core.arrays import Array


class Lbfgs:
    """Approximates the inverse Hessian from the last `history_size` updates."""

    def __init__(self, history_size: int) -> None:
        self._history: deque[tuple[Array, Array, float]] = deque(maxlen=history_size)
        self._previous: tuple[Array, Array] | None = None

    def compute_direction(self, weights: Array, gradient: Array) -> Array:
        """Record the next iterate, and return its descent direction by the two-loop recursion."""
        if self._previous is not None:
            update, gradient_change = weights - self._previous[0], gradient - self._previous[1]
            if (curvature := compute_dot(update, gradient_change)) > 0:
                self._history.append((update, gradient_change, curvature))
        self._previous = weights, gradient
        direction, alphas = -gradient, []
        for update, gradient_change, curvature in reversed(self._history):
            alphas.append(compute_dot(update, direction) / curvature)
            direction -= alphas[-1] * gradient_change
        if self._history:
            _, gradient_change, curvature = self._history[-1]
            direction *= curvature / compute_dot(gradient_change, gradient_change)
        for update, gradient_change, curvature in self._history:
            direction += (alphas.pop() - compute_dot(gradient_change, direction) / curvature) * update
        return direction


def compute_dot(left: Array, right: Array) -> float:
    # Avoid BLAS, whose idle threads would spin while the pair products need the cores.
    return float(np.einsum("i,i->", left.ravel(), right.ravel()))
