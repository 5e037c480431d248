"""The post-processing steps in their fixed order.

Camera centering, tracklet pooling, neighbor expansion, score normalization or re-ranking, and query pooling.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.errors import Option, UserError
from core.postprocess import pooling
from core.postprocess.camera_centering import CameraCentering, select_camera_samples
from core.postprocess.fusion import FusedScores
from core.postprocess.neighbor_expansion import NeighborExpansion
from core.postprocess.score_normalization import ScoreNormalization, select_cohort
from core.postprocess.settings import (
    CENTER_CAMERAS,
    EXPAND_NEIGHBORS,
    NORMALIZE_SCORES,
    POOL,
    RERANK,
    STEP_VERSIONS,
    NeighborExpansionSettings,
    RerankSettings,
    Steps,
)
from core.progress import SILENT, Progress
from core.ranking.scores import FeatureScores, Scores

_MAX_RERANK_ENTRIES = 1e9  # image_count * k**2 bounds the entries of the sparse matrices

type ScoreFunction = Callable[[Array, Array], Scores]


def get_step_versions(trials: Sequence[Trial], steps: Steps) -> list[tuple[str, int]]:
    """The name and version of each step that applies. The protocol, not `steps`, selects pooling."""
    is_pooled = any(trial.rule.pool_tracklets or trial.rule.pool_queries for trial in trials)
    return [(name, STEP_VERSIONS[name]) for name in ([*steps, POOL] if is_pooled else steps)]


def is_transductive(dataset: Dataset, trials: Sequence[Trial], steps: Steps) -> bool:
    """Whether a query's ranking would depend on the other queries. Raises UserError if a step cannot be applied."""
    if trials[0].rule.frame_gap and (step := next((s for s in (EXPAND_NEIGHBORS, RERANK) if s in steps), None)):
        cause = t"{Option(step)} would use a track's images inside the frame gap, which re-association must not see."
        raise UserError(cause, t"Omit {Option(step)}.")
    if NORMALIZE_SCORES in steps:
        if RERANK in steps:
            cause = t"{Option(NORMALIZE_SCORES)} cannot be combined with {Option(RERANK)}, which replaces the scores."
            raise UserError(cause, t"Omit one, or use {Option(EXPAND_NEIGHBORS)} instead of re-ranking.")
        for trial in trials:
            select_cohort(dataset, trial, steps[NORMALIZE_SCORES]["cohort_size"])
    if RERANK in steps:
        image_count = max(len(trial.queries) + len(trial.gallery) for trial in trials)
        max_k = int((_MAX_RERANK_ENTRIES / image_count) ** 0.5)
        if min(max(steps[RERANK]["k1"], steps[RERANK]["k2"]), image_count) > max_k:
            raise UserError(t"{Option(RERANK)} on {image_count:,} images requires k1 and k2 of at most {max_k}.")
    samples = [select_camera_samples(dataset, trial) for trial in trials] if CENTER_CAMERAS in steps else []
    return RERANK in steps or any(sample.includes_queries for sample in samples)


@dataclass(eq=False)
class FeatureChain:
    """The transforms of one feature space, fitted to a trial. `gallery` holds the transformed gallery features."""

    dataset: Dataset
    trial: Trial
    gallery: Array
    metric: Literal["dot", "cosine", "euclidean"]
    centering: CameraCentering | None = None
    expansion: NeighborExpansion | None = None
    normalization: ScoreNormalization | None = None

    @classmethod
    def fit(
        cls, dataset: Dataset, trial: Trial, features: FeatureScores, embed: Callable[[Array], Array], steps: Steps
    ) -> FeatureChain:
        """`embed` returns the matcher's features of training images."""
        _check_finite(dataset, trial.queries, features.queries)
        _check_finite(dataset, trial.gallery, features.gallery)
        chain = cls(dataset, trial, features.gallery, "cosine" if steps.keys() - {RERANK} else features.metric)
        if (settings := steps.get(CENTER_CAMERAS)) is not None:
            mask, train_images, _ = select_camera_samples(dataset, trial)
            query_mask, gallery_mask = np.split(mask, [len(trial.queries)])
            samples = [features.queries[query_mask], features.gallery[gallery_mask]]
            samples += [embed(train_images)] if len(train_images) else []
            images = np.concatenate([trial.queries[query_mask], trial.gallery[gallery_mask], train_images])
            points = np.concatenate(samples, dtype=features.dtype)
            chain.centering = CameraCentering.fit(points, dataset.camera_codes[images], **settings)
        chain.gallery = chain._center_and_pool(trial.gallery, features.gallery)
        if (settings := steps.get(EXPAND_NEIGHBORS)) is not None:
            is_valid = dataset.person_codes[pooling.select_tracklet_representatives(dataset, trial).gallery] >= 0
            chain.expansion = NeighborExpansion.fit(chain.gallery, is_valid, NeighborExpansionSettings(**settings))
            chain.gallery = chain.expansion.gallery
        if (settings := steps.get(NORMALIZE_SCORES)) is not None:
            cohort = select_cohort(dataset, trial, settings["cohort_size"])
            cohort_features = chain._center_and_pool(cohort, embed(cohort))
            chain.normalization = ScoreNormalization.fit(cohort_features, settings["cohort_k"])
            chain.gallery, chain.metric = chain.normalization.transform_gallery(chain.gallery), "dot"
        return chain

    def transform(self, queries: Array, features: Array) -> FeatureScores:
        """Transform the `features` of the image indices `queries`, and pair them with the fitted gallery."""
        features = self._center_and_pool(queries, features)
        if self.expansion:
            features = self.expansion.transform_queries(features)
        if self.normalization:
            features = self.normalization.transform_queries(features)
        return FeatureScores(features, self.gallery, self.metric)

    def _center_and_pool(self, images: Array, features: Array) -> Array:
        _check_finite(self.dataset, images, features)
        if self.centering:
            features = self.centering.transform(features, self.dataset.camera_codes[images])
        if self.trial.rule.pool_tracklets:
            features = pooling.pool_tracklet_features(self.dataset, images, features)
        return features


@dataclass(frozen=True, eq=False)
class PostProcessor:
    """A trial's fitted steps. `chains` has one entry per component of a fusion, and none without steps."""

    dataset: Dataset
    trial: Trial
    steps: Steps
    chains: list[FeatureChain]

    @classmethod
    def fit(cls, dataset: Dataset, trial: Trial, scores: Scores, score: ScoreFunction, steps: Steps) -> PostProcessor:
        """`scores` are the matcher's for `trial`. `score(queries, gallery)` is called with training images."""

        def embed_images(index: int, images: Array) -> Array:
            features = _get_components(score(images, trial.gallery[:1]))[index].queries
            _check_finite(dataset, images, features)
            return features

        components = enumerate(_get_components(scores) if steps else [])
        chains = [FeatureChain.fit(dataset, trial, part, partial(embed_images, i), steps) for i, part in components]
        return cls(dataset, trial, steps, chains)

    def transform(self, queries: Array, scores: Scores, progress: Progress = SILENT) -> tuple[Trial, Scores]:
        """Process the matcher's `scores` of `queries` against the gallery. Return the pooled trial and its scores."""
        dataset, trial = self.dataset, replace(self.trial, queries=queries)
        pooled_trial = pooling.select_tracklet_representatives(dataset, trial)
        if not self.steps:
            return pooling.pool_queries(dataset, pooled_trial, pooling.pool_tracklets(dataset, trial, scores))
        pairs = zip(self.chains, _get_components(scores), strict=True)
        features = [chain.transform(queries, component.queries) for chain, component in pairs]
        components: Sequence[Scores] = features
        if RERANK in self.steps:
            from core.postprocess.reranking import RerankedScores

            is_valid = dataset.person_codes[np.concatenate([pooled_trial.queries, pooled_trial.gallery])] >= 0
            settings = RerankSettings(**self.steps[RERANK])
            components = [RerankedScores(component, is_valid, settings, progress) for component in features]
        processed = FusedScores(components, scores.weights) if isinstance(scores, FusedScores) else components[0]
        return pooling.pool_queries(dataset, pooled_trial, processed)


def apply_steps(
    dataset: Dataset, trial: Trial, score: ScoreFunction, steps: Steps, progress: Progress = SILENT
) -> tuple[Trial, Scores]:
    """Fit the steps to `trial`, and return the pooled trial and its scores."""
    scores = score(trial.queries, trial.gallery)
    return PostProcessor.fit(dataset, trial, scores, score, steps).transform(trial.queries, scores, progress)


def _get_components(scores: Scores) -> list[FeatureScores]:
    """The components of a fusion are post-processed separately."""
    components = scores.parts if isinstance(scores, FusedScores) else [scores]
    return [component for component in components if isinstance(component, FeatureScores)]


def _check_finite(dataset: Dataset, images: Array, features: Array) -> None:
    """One non-finite row would propagate to every image."""
    if not (is_finite := np.isfinite(features).all(axis=1)).all():
        name = dataset.names[images[is_finite.argmin()]]
        raise UserError(f"The features of {name} contain NaN or infinity.", "Recompute them with finite values.")
