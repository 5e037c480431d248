"""One small synthetic trial, scored by an explainable matcher."""

from functools import cache
from types import SimpleNamespace

import numpy as np

from core.datasets.dataset import Trial
from core.datasets.images import Images
from core.pipeline.trial_runner import build_training
from tests.pedestrians import make_dataset, render_pedestrian

PERSON_IDS, SHOTS = np.divmod(np.arange(80), 2)
TRIAL = Trial(1, train=np.arange(24, 80), queries=np.arange(0, 24, 2), gallery=np.arange(1, 24, 2))


@cache
def score_trial(matcher_type, cameras=True, **settings):
    """Return the matcher, its scores (true matches on the diagonal), its model arrays and their explanation."""
    images = [render_pedestrian(person, shot) for person, shot in zip(PERSON_IDS, SHOTS, strict=True)]
    dataset = make_dataset(images, PERSON_IDS, SHOTS if cameras else None)
    matcher = matcher_type(Images(dataset), matcher_type.settings_type(**settings))
    matcher.fit(build_training(dataset, TRIAL, seed=0))
    scores = matcher.score(TRIAL.queries, TRIAL.gallery).compute_block(slice(0, len(TRIAL.queries)))
    arrays = matcher.get_model_arrays(TRIAL.queries, TRIAL.gallery)
    explanation = matcher_type.explanation_type(arrays, images.__getitem__)
    return SimpleNamespace(explanation=explanation, matcher=matcher, scores=scores, arrays=arrays, images=images)
