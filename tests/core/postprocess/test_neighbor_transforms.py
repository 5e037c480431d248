from dataclasses import replace

import numpy as np
import pytest

from core import api
from core.datasets.dataset import Dataset, Trial
from core.errors import UserError
from core.postprocess.neighbor_expansion import NeighborExpansion
from core.postprocess.score_normalization import ScoreNormalization, select_cohort
from core.postprocess.settings import NeighborExpansionSettings


def make_unit_vectors(*counts):
    vectors = np.random.default_rng(0).normal(size=(sum(counts), 6))
    return np.split(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.cumsum(counts)[:-1])


@pytest.mark.parametrize("k", [1, 5, 100])
def test_dot_product_equals_csls(k):
    queries, gallery, cohort = make_unit_vectors(7, 9, 20)
    normalization = ScoreNormalization.fit(3 * cohort, k)
    actual = normalization.transform_queries(2 * queries) @ normalization.transform_gallery(gallery).T

    def average_nearest(point):
        return np.mean(sorted(cohort @ point)[-k:])

    expected = [[q @ g - average_nearest(q) / 2 - average_nearest(g) / 2 for g in gallery] for q in queries]
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("gallery_size", [4, 30])
def test_expansion_equals_the_reference_and_ignores_junk(gallery_size):
    def expand_point(point, candidates, k, start=0):
        total = start + sum(max(c @ point, 0) ** 3 * c for c in sorted(candidates, key=lambda c: -c @ point)[:k])
        return total / np.linalg.norm(total)

    queries, gallery, junk = make_unit_vectors(7, gallery_size, 5)
    is_valid = np.arange(gallery_size + 5) < gallery_size
    expansion = NeighborExpansion.fit(np.vstack([gallery, junk]), is_valid, NeighborExpansionSettings())
    expected = [expand_point(point, gallery, 10) for point in gallery]
    np.testing.assert_allclose(expansion.gallery[is_valid], expected, atol=1e-12)
    expected_queries = [expand_point(point, expected, 5, point) for point in queries]
    np.testing.assert_allclose(expansion.transform_queries(queries), expected_queries, atol=1e-12)


def test_cohort_excludes_junk_and_test_identities():
    person_ids = ["1", "1", "1", "-1", *map(str, range(2, 22))]
    dataset = Dataset("d", list(map(str, range(24))), person_ids, [""] * 24)
    trial = Trial(1, np.arange(2, 24), np.array([0]), np.array([1]))
    assert select_cohort(dataset, trial, 100).tolist() == list(range(4, 24))
    assert len(set(select_cohort(dataset, trial, 12))) == 12
    with pytest.raises(UserError, match="at least 10 training images"):
        select_cohort(dataset, replace(trial, train=np.arange(2, 13)), 100)


def test_normalization_with_reranking_is_refused(example, tmp_path):
    with pytest.raises(UserError, match="cannot be combined with --rerank"):
        api.run(example, "histogram", normalize_scores=True, rerank=True, workspace=tmp_path)
