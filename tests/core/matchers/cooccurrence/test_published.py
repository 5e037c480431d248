import numpy as np
import pytest

from core.datasets.images import Images
from core.errors import UserError
from core.matchers.cooccurrence.published import Cooccurrence, CooccurrenceSettings
from tests.pedestrians import make_dataset, render_pedestrian
from tests.scored_trial import score_trial


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "identity"},
        {"kernel": "rbf", "feature_step": 4},
        {"refined": False, "sigma": 6, "c": 0.025},
        {"feature_step": 1, "latent_step": 1, "sigma": 1, "c": 1},
    ],
    ids=str,
)
def test_each_variant_ranks_far_above_chance(settings):
    scores = score_trial(Cooccurrence, codebook_size=30, **settings).scores
    assert np.mean(scores.argmax(axis=1) == np.arange(len(scores))) >= 0.4


def test_only_the_papers_model_gives_a_query_camera_its_own_codebook():
    unrefined = {"refined": False, "sigma": 6, "c": 0.025}  # the settings of other tests, whose trials are cached
    for settings, codebook_count in (unrefined, 2), ({"cameras": False, **unrefined}, 1), ({}, 1):
        assert len(score_trial(Cooccurrence, codebook_size=30, **settings).arrays["colours"]) == codebook_count


def test_kernel_with_empty_support_is_rejected():
    settings = CooccurrenceSettings(sigma=0.5, feature_step=16, latent_step=32)
    with pytest.raises(UserError, match="Raise sigma"):
        Cooccurrence(Images(make_dataset([render_pedestrian(0)])), settings)
