"""The inputs that a replay needs besides the run file: model paths and imported embeddings, in the dataset's cache."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from core.arrays import Array
from core.datasets.images import Images
from core.errors import UserError
from core.matchers.base import Matcher
from core.networks.base import Model
from core.networks.onnx_model import OnnxModel
from core.pipeline.specs import RunSpec
from core.pipeline.trial_runner import build_training
from core.pipeline.trial_setup import TrialSetup
from core.ranking.scores import FeatureScores
from core.workspace.metadata import RunMetadata
from core.workspace.workspace import Workspace


def store_model_paths(workspace: Workspace, runs: Sequence[RunMetadata], models: Sequence[Model]) -> None:
    """The paths are not in the run file, which users share."""
    paths = [os.fsencode(model.path.absolute()) for model in models if isinstance(model, OnnxModel)]
    with suppress(UserError):  # a read-only workspace still has its finished runs
        for run in runs if paths else ():
            workspace.get_cache(run.dataset_key).put(f"run-{run.key}-models", np.array(paths))


def load_model_paths(workspace: Workspace, run: RunMetadata) -> list[Path]:
    paths = workspace.get_cache(run.dataset_key).get(f"run-{run.key}-models")
    return [] if paths is None else [Path(os.fsdecode(path)) for path in paths.tolist()]


def store_embeddings(workspace: Workspace, run: RunMetadata, setup: TrialSetup, spec: RunSpec) -> None:
    """Store an import's features of every image that its trials use."""
    cache, name = workspace.get_cache(run.dataset_key), f"run-{run.key}-embeddings"
    if name in cache:
        return
    matcher = spec.create_matcher(Images(setup.dataset), spec.settings)
    matcher.fit(build_training(setup.dataset, setup.trials[0], setup.seed))
    images = np.unique(np.concatenate([part for t in setup.trials for part in (t.train, t.queries, t.gallery)]))
    if isinstance(scores := matcher.score(images, setup.trials[0].gallery[:1]), FeatureScores):
        table = np.empty(len(images), [("image", np.int32), ("features", scores.dtype, scores.queries.shape[1:])])
        table["image"], table["features"] = images, scores.queries
        with suppress(UserError):
            cache.put(name, table)
            workspace.delete_unused_run_inputs()


class StoredEmbeddings(Matcher):
    """The features of an imported run."""

    def __init__(self, images: Images, run: RunMetadata) -> None:
        super().__init__(images, None)
        if "metric" not in run.parameters:
            raise UserError(
                f"'{run.name}' was imported as {run.parameters.get('kind', 'scores')}, so it has no embeddings.",
                "Import the query and gallery features instead.",
            )
        if (table := images.cache.get(f"run-{run.key}-embeddings")) is None:
            raise UserError(f"The workspace does not have the embeddings of '{run.name}'.", "Repeat its import.")
        self._table, self._metric = table, run.parameters["metric"]

    def score(self, queries: Array, gallery: Array) -> FeatureScores:
        images, features = self._table["image"], self._table["features"]
        query_features, gallery_features = (features[np.searchsorted(images, part)] for part in (queries, gallery))
        return FeatureScores(query_features, gallery_features, self._metric)
