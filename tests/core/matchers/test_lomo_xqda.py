import numpy as np
import pytest

from core.datasets.images import Images
from core.errors import UserError
from core.matchers import lomo_xqda
from core.matchers.base import Training
from tests.pedestrians import make_dataset, render_pedestrian


def fit_matcher(person_ids, **settings):
    images = Images(make_dataset([render_pedestrian(0)]))
    image_indices = np.zeros(len(person_ids), int)
    matcher = lomo_xqda.LomoXqda(images, lomo_xqda.LomoXqdaSettings(**settings))
    matcher.fit(Training(image_indices, np.array(person_ids, int), np.arange(len(person_ids)) % 2, None, 0))


def test_empty_training_set_raises_a_user_error():
    with pytest.raises(UserError, match=r"has 0 training images.*histogram, sdalf, ci or usl"):
        fit_matcher([])


@pytest.mark.parametrize(("shots", "expected"), [(4, [4] * 25), (120, [50, 50])])
def test_large_training_set_is_subsampled_by_identity(monkeypatch, shots, expected):
    used = []
    monkeypatch.setattr(lomo_xqda, "fit_xqda", lambda features, person_ids, *_: used.append(person_ids))
    fit_matcher(np.arange(360) // shots, max_train=100)
    assert np.unique(used[0], return_counts=True)[1].tolist() == expected
