"""Computes one trial, from fitting to ranking. This is the unit of work, locally or on a cluster."""

import time

import numpy as np

from core.array_cache import ArrayCache
from core.arrays import Array
from core.audit.label_issues import find_label_issues
from core.datasets.dataset import Dataset, Trial
from core.datasets.images import Images
from core.matchers.base import Training
from core.pipeline.specs import RunSpec
from core.postprocess.chain import apply_steps
from core.progress import SILENT, Progress
from core.ranking.ranker import rank_trial
from core.ranking.scores import FeatureScores, Scores
from core.workspace.metadata import UNPOOLED_GALLERY, UNPOOLED_QUERIES, TrialResult


class TrialRunner:
    """Uses one matcher instance for all trials of a run, so that they share features."""

    def __init__(
        self, dataset: Dataset, spec: RunSpec, seed: int, cache: ArrayCache | None = None, progress: Progress = SILENT
    ) -> None:
        self.dataset, self.spec, self.seed, self.progress = dataset, spec, seed, progress
        self.matcher = spec.create_matcher(Images(dataset, cache, progress), spec.settings)

    def run_trial(self, work_key: str, trial: Trial) -> TrialResult:
        start_time = time.perf_counter()
        self.matcher.fit(build_training(self.dataset, trial, self.seed))
        features: list[FeatureScores] = []  # retained for the audit, since re-ranking outputs only scores

        def score_images(queries: Array, gallery: Array) -> Scores:
            scores = self.matcher.score(queries, gallery)
            is_full_trial = np.array_equal(queries, trial.queries) and np.array_equal(gallery, trial.gallery)
            if is_full_trial and isinstance(scores, FeatureScores):
                features.append(scores)
            return scores

        pooled_trial, scores = apply_steps(self.dataset, trial, score_images, self.spec.steps, self.progress)
        ranking = rank_trial(self.dataset, pooled_trial, scores, self.progress)
        model_arrays = {} if self.spec.steps else self.matcher.get_model_arrays(trial.queries, trial.gallery)
        arrays = {}
        if len(pooled_trial.queries) != len(trial.queries):
            arrays[UNPOOLED_QUERIES] = trial.queries.astype(np.int32)
        if len(pooled_trial.gallery) != len(trial.gallery):
            arrays[UNPOOLED_GALLERY] = trial.gallery.astype(np.int32)
        seconds = time.perf_counter() - start_time
        audited_scores = features[0] if features and not arrays else scores
        arrays |= find_label_issues(self.dataset, pooled_trial, audited_scores, ranking).to_arrays()
        return TrialResult(work_key, pooled_trial, ranking, seconds, model_arrays, arrays, self.matcher.get_metadata())


def build_training(dataset: Dataset, trial: Trial, seed: int) -> Training:
    cameras = dataset.camera_codes
    camera, *other_cameras = np.unique(cameras[trial.queries]).tolist()
    is_query_only_camera = not other_cameras and camera >= 0 and camera not in cameras[trial.gallery]
    return Training(
        images=trial.train,
        people=dataset.person_codes[trial.train],
        cameras=cameras[trial.train],
        query_camera=camera if is_query_only_camera else None,
        seed=int(np.random.SeedSequence([seed, trial.number]).generate_state(1)[0] >> 1),
        trial=trial.number,
    )
