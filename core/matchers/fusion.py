"""Score-level fusion of matchers and networks, with weights fitted by cross-validation on the training set."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from core.arrays import Array
from core.datasets.images import Images
from core.matchers.base import Cost, Matcher, Settings, Training, Workload
from core.matchers.network import NetworkMatcher
from core.matchers.validation import make_folds, select_validation_pairs
from core.postprocess.fusion import FusedScores, compute_standardized_block
from core.ranking.scores import FeatureScores, MatrixScores, Scores

_COHORT_SIZE = 300
_HUBNESS_TOP_FRACTION = 0.05
_DISCOUNTS = (0.0, 0.25, 0.5, 0.75)
_MAX_RECORDED_BYTES = 2e8
_ENOUGH_VALIDATION_PAIRS = 100
_L2_PENALTY = 0.1  # keeps the weights finite and equal if the validation pairs are separable


class FusionComponent(NamedTuple):
    name: str
    factory: Callable[[Images, Any], Matcher]
    settings: Settings


class FusionSettings(Settings):
    parts: dict[str, dict[str, Any]]

    def __hash__(self) -> int:
        return hash(tuple(self.parts))


class RecordedMatcher(Matcher):
    """The matcher of a component's own run. With it, a fusion repeats no feature extraction and no final fit."""

    def __init__(self, matcher: Matcher) -> None:
        super().__init__(matcher.images, matcher.settings)
        self._matcher, self._free_bytes = matcher, _MAX_RECORDED_BYTES
        self._records: dict[tuple[int, bytes], tuple[Array, Array, Scores]] = {}

    def record_trial(self, training: Training, queries: Array, gallery: Array) -> None:
        """Record the scores of `queries` and the cohort. The wrapped matcher must be fitted to `training`."""
        queries = np.concatenate([queries, _select_cohort(training)])
        if self._free_bytes > 0 and len(training.images):
            scores = self._matcher.score(queries, gallery)
            if isinstance(scores, FeatureScores | MatrixScores):  # other types may refer to the matcher's state
                self._records[training.trial, training.images.tobytes()] = queries, gallery, scores
                self._free_bytes -= sum(getattr(value, "nbytes", 0) for value in vars(scores).values())

    def fit(self, training: Training) -> None:
        """Deferred until `score` finds no record."""
        self._training, self._is_fitted = training, False

    def score(self, queries: Array, gallery: Array) -> Scores:
        record = self._records.get((self._training.trial, self._training.images.tobytes()))
        if record and np.array_equal(record[0][: len(queries)], queries) and np.array_equal(record[1], gallery):
            return _select_first_rows(record[2], len(queries))
        if not self._is_fitted:
            self._matcher.fit(self._training)
            self._is_fitted = True
        return self._matcher.score(queries, gallery)


class FusionMatcher(Matcher):
    """A weighted sum of z-scores, minus a discount on each gallery image's hubness against a training cohort."""

    declared_name = "fused"
    version = 2

    def __init__(self, images: Images, settings: FusionSettings, components: Sequence[FusionComponent]) -> None:
        super().__init__(images, settings)
        self._names = [component.name for component in components]
        self._matchers = [component.factory(images, component.settings) for component in components]
        self._variants = [m.list_variants() if isinstance(m, NetworkMatcher) else [m] for m in self._matchers]

    def compute_fingerprint(self) -> str:
        return " ".join([super().compute_fingerprint(), *(matcher.compute_fingerprint() for matcher in self._matchers)])

    def check(self, training: Training) -> None:
        for matcher in self._matchers:
            matcher.check(training)

    def cost(self, workload: Workload) -> Cost:
        costs = [matcher.cost(workload) for matcher in self._matchers]
        return Cost(2 * sum(cost.seconds for cost in costs), sum(cost.bytes for cost in costs))

    def fit(self, training: Training) -> None:
        self._selected, self._discount = self._matchers, 0.0
        self._weights = np.full(len(self._matchers), 1 / len(self._matchers))
        self._cohort = _select_cohort(training)
        if folds := make_folds(training):
            self._cross_validate(folds)
        self._is_validated = bool(folds)
        for matcher in self._selected:
            matcher.fit(training)

    def score(self, queries: Array, gallery: Array) -> FusedScores:
        if not self._discount:
            return FusedScores([matcher.score(queries, gallery) for matcher in self._selected], self._weights.tolist())
        results = [_score_with_hubness(matcher, queries, self._cohort, gallery) for matcher in self._selected]
        scores, hubness = zip(*results, strict=True)
        return FusedScores(scores, self._weights.tolist(), self._discount * self._weights @ np.stack(hubness))

    def get_metadata(self) -> dict[str, Any]:
        choices = zip(self._names, self._matchers, self._selected, strict=True)
        return {
            "validated": self._is_validated,
            "weights": dict(zip(self._names, self._weights.tolist(), strict=True)),
            "adapted": {name: float(selected is not original) for name, original, selected in choices},
            "discount": self._discount,
        }

    def _cross_validate(self, folds: list[tuple[Training, Array]]) -> None:
        """Select each network's variant (adapted or not) independently, then fit the weights and discount jointly.

        Other matchers are slow to fit, so they use only the folds that `_ENOUGH_VALIDATION_PAIRS` requires.
        """
        self._selected, selected_results = [], []
        first_folds = folds[: math.ceil(_ENOUGH_VALIDATION_PAIRS / len(folds[0][1]))]
        for variants in self._variants:
            used_folds = folds if isinstance(variants[0], NetworkMatcher) else first_folds
            results = [[_score_fold(matcher, *fold) for fold in used_folds] for matcher in variants]
            best = int(np.argmin([_fit_weights([scores[None] for scores, _ in result])[0] for result in results]))
            self._selected.append(variants[best])
            selected_results.append(results[best])
        by_fold = list(zip(*selected_results, strict=False))
        fits = [
            _fit_weights([np.stack([scores - discount * hubness for scores, hubness in fold]) for fold in by_fold])
            for discount in _DISCOUNTS
        ]
        best = int(np.argmin([loss for loss, _ in fits]))
        if (weights := fits[best][1]).any():
            self._weights, self._discount = weights / weights.sum(), _DISCOUNTS[best]


def _select_cohort(training: Training) -> Array:
    return select_validation_pairs(training, _COHORT_SIZE)[:, 0]


def _score_fold(matcher: Matcher, training: Training, pairs: Array) -> tuple[Array, Array]:
    """Return the z-scores of held-out `pairs`, with true matches on the diagonal, and the gallery's hubness."""
    matcher.fit(training)
    scores, hubness = _score_with_hubness(matcher, pairs[:, 0], _select_cohort(training), pairs[:, 1])
    return compute_standardized_block(scores, slice(0, len(pairs))), hubness


def _score_with_hubness(matcher: Matcher, queries: Array, cohort: Array, gallery: Array) -> tuple[Scores, Array]:
    """Return the query scores and each gallery image's hubness: the centered mean of its top cohort z-scores.

    Queries and cohort are scored in one call, so that the matcher processes the gallery once.
    """
    scores, query_count = matcher.score(np.concatenate([queries, cohort]), gallery), len(queries)
    cohort_scores = compute_standardized_block(scores, slice(query_count, query_count + len(cohort)))
    top_k = max(3, round(_HUBNESS_TOP_FRACTION * len(cohort)))
    hubness = np.partition(cohort_scores, -top_k, axis=0)[-top_k:].mean(axis=0)
    return _select_first_rows(scores, query_count), hubness - hubness.mean()


def _select_first_rows(scores: Scores, row_count: int) -> Scores:
    if isinstance(scores, FeatureScores):
        return replace(scores, queries=scores.queries[:row_count])
    if isinstance(scores, MatrixScores):
        return replace(scores, rows=np.arange(row_count) if scores.rows is None else scores.rows[:row_count])
    return scores


def _fit_weights(folds: list[Array]) -> tuple[float, Array]:
    """Return the minimum softmax cross-entropy and the non-negative weights that attain it.

    Each of `folds` holds (components, identities, identities) scores with true matches on the diagonal.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    def compute_loss(weights: Array) -> tuple[float, Array]:
        loss, gradient = _L2_PENALTY * weights @ weights / 2, _L2_PENALTY * weights
        for scores in folds:
            log_probabilities = log_softmax(np.tensordot(weights, scores, 1), axis=1)
            loss -= np.trace(log_probabilities)
            gradient = gradient + np.tensordot(scores, np.exp(log_probabilities) - np.eye(len(log_probabilities)))
        return float(loss), gradient

    count = len(folds[0])
    solution = minimize(compute_loss, np.ones(count), jac=True, bounds=[(0, None)] * count)
    return solution.fun, solution.x


@dataclass(frozen=True)
class FusionFactory:
    """A substitute for a matcher class that binds the components."""

    components: tuple[FusionComponent, ...]

    def __call__(self, images: Images, settings: FusionSettings) -> FusionMatcher:
        return FusionMatcher(images, settings, self.components)

    def bind_matchers(self, matchers: Mapping[tuple[Any, Settings], Matcher]) -> FusionFactory:
        """Return a factory that reuses `matchers`, which are keyed by a component's factory and settings."""

        def bind_matcher(component: FusionComponent) -> FusionComponent:
            matcher = matchers.get((component.factory, component.settings))
            return component._replace(factory=lambda *_: matcher) if matcher else component

        return FusionFactory(tuple(map(bind_matcher, self.components)))
