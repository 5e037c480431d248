"""One vocabulary's co-occurrence model over (stripes, words) maps, trained with a softmax ranking loss."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array
from core.features.silhouette import compute_center_weights
from core.kernel_cache import compile_kernel
from core.matchers.cooccurrence.lbfgs import Lbfgs, compute_dot
from core.parallel import split_range

_STEP_COUNT = 8
_HISTORY_SIZE = 5
_MAX_LINE_SEARCH_STEPS = 10
_L2_PENALTY = 1.0
_TRANSPOSE_COUPLING = 0.5
_ZONE_COUPLING = 0.3

_CENTER_SIGMA = 0.25
_STRIPE_SIGMA = 0.5
_MAP_NORM = 3


@dataclass(frozen=True, eq=False)
class StripeModel:
    """A pair's score is the dot product of `embed_queries` and `embed_gallery`.

    means: (2, stripes, words) of the training queries and gallery. weights: (zones, words, words).
    """

    means: Array
    weights: Array

    @classmethod
    def fit(cls, queries: Array, gallery: Array, signs: Array, zone_count: int) -> tuple[StripeModel, Array]:
        """Fit to (images, stripes, words) histograms, with `signs` as in `TrainingPairs`. Also return their scores."""
        means = np.stack([queries.mean(axis=0), gallery.mean(axis=0)])
        queries, gallery = center_histograms(queries, means[0]), center_histograms(gallery, means[1])
        identity = np.eye(means.shape[2], dtype=np.float32)  # at zero parameters, each word matches only itself
        parameters = np.zeros((zone_count, *identity.shape), np.float32)
        scores = queries.reshape(len(queries), -1) @ gallery.reshape(len(gallery), -1).T
        loss, optimizer = SoftmaxLoss(signs), Lbfgs(_HISTORY_SIZE)
        score_gradient = loss.compute_gradient(scores)
        for step in range(_STEP_COUNT):
            gradient = backpropagate_scores(score_gradient, queries, gallery, zone_count) + _L2_PENALTY * parameters
            direction = optimizer.compute_direction(parameters, gradient)
            if (initial_slope := compute_dot(gradient, direction)) > -1e-12:
                break
            score_change = compute_score_change(direction, queries, gallery)
            length = 1.0 if step else (-initial_slope) ** -0.5
            # A secant search for the zero of the slope. It needs no further product, because the scores are linear.
            for _ in range(_MAX_LINE_SEARCH_STEPS):
                next_parameters, next_scores = parameters + length * direction, scores + length * score_change
                score_gradient = loss.compute_gradient(next_scores)
                slope = compute_dot(score_gradient, score_change) + _L2_PENALTY * compute_dot(
                    next_parameters, direction
                )
                if abs(slope) <= -0.1 * initial_slope:
                    break
                length /= max(1 - slope / initial_slope, 0.25)
            parameters, scores = next_parameters, next_scores
        return cls(means, _tie_weights(parameters) + identity), scores

    def embed_queries(self, histograms: Array) -> Array:
        maps = center_histograms(histograms, self.means[0])
        return apply_zone_weights(maps, self.weights).reshape(len(maps), -1)

    def embed_gallery(self, histograms: Array) -> Array:
        return center_histograms(histograms, self.means[1]).reshape(len(histograms), -1)


def compute_score_change(direction: Array, queries: Array, gallery: Array) -> Array:
    """Return the change of the (queries, gallery) scores when the parameters change by `direction`."""
    products = apply_zone_weights(queries, _tie_weights(direction))
    return products.reshape(len(queries), -1) @ gallery.reshape(len(gallery), -1).T


def backpropagate_scores(score_gradient: Array, queries: Array, gallery: Array, zone_count: int) -> Array:
    """Return the gradient with respect to the parameters. This is the adjoint of `compute_score_change`."""
    query_gradient = (score_gradient @ gallery.reshape(len(gallery), -1)).reshape(queries.shape)
    by_stripe = queries.transpose(1, 2, 0) @ query_gradient.transpose(1, 0, 2)
    return _tie_weights(by_stripe.reshape(zone_count, -1, *by_stripe.shape[1:]).sum(axis=1))


def _tie_weights(weights: Array) -> Array:
    """Couple each weight to its transpose and across zones. The map is self-adjoint, so it applies to gradients too."""
    shared = weights + np.float32(_ZONE_COUPLING) * weights.sum(axis=0)
    return shared + np.float32(_TRANSPOSE_COUPLING) * shared.transpose(0, 2, 1)


class SoftmaxLoss:
    """The mean of the cross-entropies over rows and over columns. An image without a positive pair contributes 0."""

    def __init__(self, signs: Array) -> None:
        self._is_used = signs != 0
        self._positive_counts = [(signs > 0).sum(axis=axis, keepdims=True, dtype=np.float32) for axis in (0, 1)]
        self._targets: Array = np.add(*((signs > 0) / np.maximum(2 * counts, 1) for counts in self._positive_counts))

    def compute_gradient(self, scores: Array) -> Array:
        gradient = -self._targets
        for axis, positive_counts in enumerate(self._positive_counts):
            exponentials = np.exp(np.maximum(scores - scores.max(axis=axis, keepdims=True), -60)) * self._is_used
            totals = exponentials.sum(axis=axis, keepdims=True) + np.float32(1e-30)
            gradient += exponentials * ((positive_counts > 0) / (2 * totals))
        return gradient


def compute_stripe_histograms(words: Array, stripe_count: int, codebook_size: int) -> Array:
    """Return (images, stripes, words) float32 square roots of the word frequencies of (images, rows, columns) words."""
    row_weights, column_weights = compute_stripe_weights(words.shape[1:], stripe_count)
    row_weights /= row_weights.sum(axis=1, keepdims=True) * column_weights.sum()
    histograms = np.empty((len(words), stripe_count, codebook_size), np.float32)
    for batch in split_range(len(words), 8):
        counts = np.zeros((batch.stop - batch.start, words.shape[1], codebook_size), np.float32)
        _count_words_by_row(np.ascontiguousarray(words[batch]), column_weights, counts)
        np.sqrt(row_weights @ counts, out=histograms[batch])
    return histograms


def compute_stripe_weights(shape: tuple[int, ...], stripe_count: int) -> tuple[Array, Array]:
    """Return the separable pixel weights: (stripes, rows) and (columns,)."""
    offsets = (np.arange(shape[0]) + 0.5) * stripe_count / shape[0] - (np.arange(stripe_count)[:, None] + 0.5)
    row_weights = np.exp(-0.5 * (offsets / _STRIPE_SIGMA) ** 2) * (np.abs(offsets) < 5 * _STRIPE_SIGMA)
    return row_weights.astype(np.float32), compute_center_weights(shape[1], _CENTER_SIGMA)


def center_histograms(histograms: Array, mean: Array) -> Array:
    """Subtract `mean`, and scale each image's map to _MAP_NORM."""
    maps = histograms - mean
    norms = np.sqrt(np.einsum("isw,isw->i", maps, maps))
    maps *= (_MAP_NORM / np.maximum(norms, np.float32(1e-2)))[:, None, None]
    return maps


def apply_zone_weights(maps: Array, weights: Array) -> Array:
    """Multiply each stripe of (images, stripes, words) `maps` by its zone's (words, words) weights."""
    products = np.empty_like(maps)
    by_stripe = weights.repeat(maps.shape[1] // len(weights), axis=0)
    np.matmul(maps.transpose(1, 0, 2), by_stripe, out=products.transpose(1, 0, 2))
    return products


@compile_kernel()
def _count_words_by_row(words: Array, column_weights: Array, counts: Array) -> None:
    for image in range(words.shape[0]):
        for column in range(words.shape[2]):  # rows are innermost, so that equal neighbors do not wait for one counter
            for row in range(words.shape[1]):
                counts[image, row, words[image, row, column]] += column_weights[column]
