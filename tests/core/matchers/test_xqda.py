import numpy as np
import pytest
from scipy.spatial.distance import cdist

from core.errors import UserError
from core.matchers import xqda
from tests.reference import xqda as reference

PERSON_IDS = np.repeat([3, 8, 9, 20, 21, 40], [2, 5, 3, 1, 4, 3])
THREE_CAMERAS = np.random.default_rng(0).integers(0, 3, len(PERSON_IDS))
UNIQUE_VIEWS = np.arange(len(PERSON_IDS))


@pytest.mark.parametrize("values", [4, 30])
@pytest.mark.parametrize(
    ("cameras", "views"),
    [
        (THREE_CAMERAS, THREE_CAMERAS),
        (0 * PERSON_IDS, UNIQUE_VIEWS),
        (0 * PERSON_IDS - 1, UNIQUE_VIEWS),
        (PERSON_IDS % 2, UNIQUE_VIEWS),
    ],
    ids=["three cameras", "one camera", "unknown cameras", "no identity spans cameras"],
)
def test_distances_match_reference(values, cameras, views):
    rng = np.random.default_rng(1)
    features = (rng.normal(size=(41, values))[PERSON_IDS] + rng.normal(size=(len(PERSON_IDS), values))) / 10
    queries, gallery = rng.normal(size=(2, 5, values))
    projection = xqda.fit_xqda(features.astype(np.float32), PERSON_IDS, cameras)
    np.testing.assert_allclose(
        cdist(queries @ projection, gallery @ projection, "sqeuclidean"),
        reference.compute_distances(features, PERSON_IDS, views, queries, gallery),
        rtol=2e-3,
    )


@pytest.mark.parametrize("max_basis", [3000, 50])
def test_projection_suppresses_intra_identity_variation(monkeypatch, max_basis):
    monkeypatch.setattr(xqda, "MAX_BASIS", max_basis)
    rng = np.random.default_rng(0)
    person_ids = np.repeat(np.arange(80), 4)
    appearance, lighting = rng.normal(size=(80, 10))[person_ids], rng.normal(0, 5, (320, 10))
    features = (np.hstack([appearance, lighting]) @ rng.normal(size=(20, 100))).astype(np.float32)
    projection = xqda.fit_xqda(features[:240], person_ids[:240], np.arange(240) % 2)

    def compute_rank1(points):
        return np.mean(cdist(points[240::4], points[241::4]).argmin(axis=1) == np.arange(20))

    assert compute_rank1(features) < 0.5
    assert compute_rank1(features @ projection) == 1


@pytest.mark.parametrize("person_ids", [[], [1, 1], [1, 2, 3]])
def test_labels_without_positive_and_negative_pairs_are_rejected(person_ids):
    with pytest.raises(UserError, match="at least two training identities"):
        xqda.fit_xqda(np.ones((len(person_ids), 3), np.float32), np.array(person_ids), np.arange(len(person_ids)))
