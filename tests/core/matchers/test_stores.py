import numpy as np
import pytest

from core.matchers import stores
from core.matchers.stores import PairStore, score_in_tiles

FEATURES = np.arange(600.0)


def make_counting_store(**options):
    compared = []

    def compare_pairs(firsts, seconds, pairs, out):
        compared.append(len(pairs))
        out[:, 0] = 1000 * firsts[pairs[:, 0]] + seconds[pairs[:, 1]]

    return PairStore(FEATURES, compare_pairs, len(FEATURES), value_count=1, **options), compared


def test_a_pair_is_compared_once():
    store, compared = make_counting_store()
    store.get_values(np.arange(10), np.arange(300))
    store.get_values(np.arange(5, 15), np.arange(100, 400))
    assert sum(compared) == 2 * 3000 - 5 * 200


@pytest.mark.parametrize(("max_bytes", "max_images"), [(0, 5000), (4000, 5000), (1e8, 5000), (1e8, 10)])
def test_values_are_independent_of_cache_limits(monkeypatch, max_bytes, max_images):
    monkeypatch.setattr(stores, "_MAX_IMAGES", max_images)
    store, _ = make_counting_store(max_bytes=max_bytes)
    for seed in range(3):
        queries, gallery = np.random.default_rng(seed).integers(0, 600, (2, 300))
        scores = score_in_tiles(lambda rows: store.get_values(queries[rows], gallery)[..., 0], queries, gallery)  # noqa: B023
        np.testing.assert_array_equal(scores.matrix, -(1000 * queries[:, None] + gallery))
