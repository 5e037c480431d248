"""An imported result as a matcher, so that it runs through the same pipeline as the built-in ones."""

from typing import Any, cast

import numpy as np

from core.arrays import Array
from core.datasets.images import Images
from core.importers.alignment import Alignment
from core.importers.hints import DIAGONAL_KEY, FeatureMetric, ResultKind
from core.importers.results import ImportedResult
from core.importers.scores import TopKScores, build_scores
from core.matchers.base import Matcher, Settings, Training
from core.ranking.scores import FeatureScores, Scores
from core.workspace.metadata import compute_key


class MatrixSettings(Settings):
    kind: ResultKind


class FeatureSettings(MatrixSettings):
    metric: FeatureMetric


class ImportedScores(Matcher):
    def __init__(
        self, result: ImportedResult, alignment: Alignment, values_hash: str, images: Images, settings: MatrixSettings
    ) -> None:
        super().__init__(images, settings)
        self._result, self._alignment, self._values_hash = result, alignment, values_hash
        self.ranks_only = result.kind in (ResultKind.RANKS, ResultKind.INDICES)

    def compute_fingerprint(self) -> str:
        return compute_key(self._values_hash, self._alignment.layers)

    def get_metadata(self) -> dict[str, Any]:
        return {DIAGONAL_KEY: True} if self._alignment.is_diagonal else {}

    def list_embedded_images(self, metadata: dict[str, Any]) -> Array:
        if self._result.kind is not ResultKind.FEATURES or len(self._alignment.layers) > 1:
            return np.arange(0)
        return np.setdiff1d(np.concatenate(self._alignment.layers[0]), -1)

    def get_embeddings(self, images: Array, metadata: dict[str, Any]) -> Array:
        rows = _find_first_indices(np.concatenate(self._alignment.layers[0]), images)
        scores = build_scores(self._result, 0, rows, np.arange(1), self.settings.metric)
        return cast("FeatureScores", scores).queries

    def fit(self, training: Training) -> None:
        self._layer = self._alignment.get_layer_index(training.trial)

    def score(self, queries: Array, gallery: Array) -> Scores:
        row_images, column_images = self._alignment.layers[self._layer]
        rows = _find_first_indices(np.concatenate([row_images, column_images]), queries)
        columns = _find_first_indices(column_images, gallery)
        if self._result.top_k:
            codes, indices = self._alignment.source.dataset.person_codes, self._result.arrays[0][rows]
            return TopKScores(indices, len(column_images), columns, codes[queries], codes[gallery])
        metric = getattr(self.settings, "metric", FeatureMetric.COSINE)
        return build_scores(self._result, self._layer, rows, columns, metric)


def _find_first_indices(images: Array, requested: Array) -> Array:
    unique_images, first_indices = np.unique(images, return_index=True)
    if not np.isin(requested, unique_images).all():
        raise LookupError("The result has no row or column for some of the requested images.")
    return first_indices[np.searchsorted(unique_images, requested)]
