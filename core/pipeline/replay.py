"""Rebuilds one trial of a stored run, so that other query images can be scored against its gallery."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from core.array_cache import ArrayCache
from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.datasets.decoding import decode_image
from core.datasets.images import Images, resize_image
from core.errors import Option, UserError
from core.matchers.base import Matcher
from core.matchers.fusion import FusionComponent, FusionMatcher, FusionSettings
from core.matchers.network import NetworkFactory
from core.matchers.registry import get_matcher_type
from core.networks.base import Model
from core.networks.loading import ModelSources, load_models
from core.networks.preprocessing import PREPROCESSING_NAMES
from core.pipeline.run_inputs import StoredEmbeddings, load_model_paths
from core.pipeline.specs import FUSED, NETWORK
from core.pipeline.trial_runner import build_training
from core.postprocess.chain import PostProcessor
from core.progress import SILENT, Progress
from core.ranking.ranker import rank_trial
from core.ranking.results import Ranking
from core.ranking.scores import Scores
from core.workspace.metadata import IMPORTED
from core.workspace.run import Run
from core.workspace.workspace import Workspace

type QueryImages = Sequence[Array | bytes]
"""Encoded image files, or (height, width, 3) uint8 BGR arrays of any size, as `Images.read_image` returns."""

_SCORE_TOLERANCE = 1e-3  # relative to the largest top-1 score


class Replay:
    """One trial's matcher and post-processing, fitted to the run's original images. Raises UserError on a mismatch.

    model: the run's model files or functions; by default the files that it was computed with.
    result: the stored trial. trial: that trial before pooling. matcher_scores: its scores before post-processing.
    """

    def __init__(
        self, run: Run, trial_number: int | None = None, model: ModelSources = None, progress: Progress = SILENT
    ) -> None:
        results = {result.trial.number: result for result in run.results}
        trial_number = min(results) if trial_number is None else trial_number
        if trial_number not in results:
            numbers = ", ".join(map(str, results))
            raise UserError(f"'{run.name}' has no trial {trial_number}.", t"Set {Option('trial')} to: {numbers}.")
        self.run, self.dataset, self.result = run, run.labels, results[trial_number]
        self.trial = trial = self.result.unpooled_trial
        self._workspace = Workspace(run.path.parents[1])
        self.images = _ReplayImages(self.dataset, self._workspace.get_cache(run.dataset.key), progress)
        self.models = self._load_models(model)
        self.matcher = self._build_matcher()
        self.matcher.fit(build_training(self.dataset, trial, run.metadata.seed))
        self.matcher_scores = scores = self.matcher.score(trial.queries, trial.gallery)
        self.postprocessor = PostProcessor.fit(self.dataset, trial, scores, self.matcher.score, run.metadata.steps)
        self.pooled_trial, self.scores = self.postprocessor.transform(trial.queries, scores, progress)
        self._verify_scores()

    def score_queries(self, queries: Array, images: QueryImages | None = None) -> tuple[Trial, Scores]:
        """Score some of `trial.queries` against the unchanged gallery, and return the pooled trial and its scores.

        images: a substitute for each query's image, which keeps that query's labels and camera.
        Re-ranking and pooling use only the given queries.
        """
        indices = queries
        if images is not None:
            if self.run.metadata.algorithm == IMPORTED:
                cause = f"'{self.run.name}' was imported, so there is no model to score other images with."
                raise UserError(cause, t"Run the model with `reidlens run` and {Option('model')}.")
            indices = self.images.add_substitutes(queries, images)
        return self.postprocessor.transform(queries, self.matcher.score(indices, self.trial.gallery))

    def rank_queries(self, queries: Array, images: QueryImages | None = None) -> tuple[Trial, Ranking]:
        trial, scores = self.score_queries(queries, images)
        return trial, rank_trial(self.dataset, trial, scores)

    def _load_models(self, sources: ModelSources) -> list[Model]:
        metadata = self.run.metadata
        parts = metadata.parameters["parts"].values() if metadata.algorithm == FUSED else ()
        if metadata.algorithm != NETWORK and not any(map(_is_network, parts)):
            if sources:
                raise UserError(f"'{metadata.name}' was not computed by a model file.", t"Omit {Option('model')}.")
            return []
        expected_hash, file_name = (metadata.scorer_metadata.get(key) for key in ("model_hash", "model_file"))
        paths = load_model_paths(self._workspace, metadata) or ([Path(file_name)] if file_name else [])
        models = load_models(sources or [path for path in paths if path.is_file()])
        if matches := [model for model in models if expected_hash in (None, model.content_id)]:
            return matches
        fix = t"Set {Option('model')} to {file_name or 'each model'} as it was when '{metadata.name}' was computed."
        if not models:
            raise UserError(f"The model of '{metadata.name}' is not at its original path.", fix)
        raise UserError(f"The hash of {models[0].display_name} differs from the run's, {expected_hash}.", fix)

    def _build_matcher(self) -> Matcher:
        metadata = self.run.metadata
        parameters = metadata.parameters
        if metadata.algorithm == IMPORTED:
            return StoredEmbeddings(self.images, metadata)
        if metadata.algorithm == FUSED:
            components = [self._build_component(name, values) for name, values in parameters["parts"].items()]
            return FusionMatcher(self.images, FusionSettings(**parameters), components)
        factory: Any = NetworkFactory(self.models[0]) if self.models else get_matcher_type(metadata.algorithm)
        preprocessing = (self.result.scorer_metadata or metadata.scorer_metadata).get("convention")
        if self.models and preprocessing in PREPROCESSING_NAMES:
            parameters = parameters | {"convention": preprocessing}
        return factory(self.images, factory.settings_type(**parameters))

    def _build_component(self, name: str, parameters: dict[str, Any]) -> FusionComponent:
        """A component's name is that of its matcher or model, followed by its settings."""
        factory: Any
        if not _is_network(parameters):
            factory = get_matcher_type(name.split()[0])
        elif models := [m for m in self.models if f"{name} ".startswith(f"{m.label} ") or len(self.models) == 1]:
            factory = NetworkFactory(max(models, key=lambda model: len(model.label)))
        else:
            raise UserError(f"No model is named like the component '{name}'.", t"Add its file to {Option('model')}.")
        return FusionComponent(name, factory, factory.settings_type(**parameters))

    def _verify_scores(self) -> None:
        """Detects a changed matcher, and a wrong model where the run has no hash."""
        expected = self.result.ranking.scores[:, 0]
        actual = rank_trial(self.dataset, self.pooled_trial, self.scores).scores[:, 0]
        tolerance = _SCORE_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        # Rounding can swap tied neighbors, which changes a few re-ranked or expanded scores.
        if np.isclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True).mean() < 0.95:
            raise UserError(
                f"Recomputing trial {self.trial.number} of '{self.run.name}' does not reproduce its stored scores.",
                "Use the run's own model, or compute the run again with this release.",
            )


def _is_network(parameters: dict[str, Any]) -> bool:
    return "convention" in parameters


class _ReplayImages(Images):
    """Substitutes have indices from `len(self)` on. An index is never reused, because matchers cache by index."""

    def __init__(self, dataset: Dataset, cache: ArrayCache, progress: Progress) -> None:
        super().__init__(dataset, _OriginalsCache(cache, len(dataset)), progress)
        self._image_count = len(dataset)
        self._substitutes: dict[int, Array | bytes] = {}

    def __len__(self) -> int:
        return self._image_count

    def add_substitutes(self, originals: Array, images: QueryImages) -> Array:
        """Return the indices of `images`. The previous substitutes are released."""
        indices = len(self.names) + np.arange(len(originals))
        self._substitutes = dict(zip(indices.tolist(), images, strict=True))
        self.names = [*self.names, *(self.names[index] for index in originals.tolist())]
        self.camera_codes = np.concatenate([self.camera_codes, self.camera_codes[originals]])
        return indices

    def read_image(self, index: int, size: tuple[int, int] | None = None) -> Array:
        if index < len(self):
            return super().read_image(index, size)
        image = self._substitutes[index]
        image = decode_image(image, self.names[index]) if isinstance(image, bytes) else image
        return image if size is None else resize_image(image, size)


class _OriginalsCache(ArrayCache):
    """Keeps the features of substitutes out of the workspace."""

    def __init__(self, cache: ArrayCache, image_count: int) -> None:
        self._cache, self._image_count = cache, image_count
        self._extended_names: set[str] = set()  # tables whose copy in memory has more rows than the stored one

    def get(self, name: str) -> Array | None:
        return None if name in self._extended_names else self._cache.get(name)

    def put(self, name: str, values: Array) -> None:
        if "image" in (values.dtype.names or ()) and values["image"].max() >= self._image_count:
            self._extended_names.add(name)
        else:
            with suppress(UserError):  # a read-only workspace can still be replayed
                self._cache.put(name, values)
