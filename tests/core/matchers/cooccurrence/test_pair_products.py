from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.matchers.cooccurrence import pair_products
from core.matchers.cooccurrence.pair_products import PairMatrices
from core.matchers.cooccurrence.spatial_kernels import MIN_KERNEL_WEIGHT, Geometry
from tests.reference import cooccurrence as reference

KERNELS = ["identity", "rbf", "latent"]
WORD_COUNT = 6


def make_random_pairs(geometry, queries=2, gallery=3, seed=0):
    rng = np.random.default_rng(seed)
    cells = np.prod([len(axis) for axis in geometry.cell_grid])
    subsets = (rng.integers(0, WORD_COUNT, (count, cells), np.int16) for count in (queries, gallery))
    return PairMatrices(*subsets, *geometry.supports, WORD_COUNT)


@pytest.mark.parametrize("kernel", KERNELS)
def test_at_every_pixel_the_kernels_equal_their_formulas(kernel):
    geometry = Geometry(kernel, (7, 5), 1, 1, 3.0, refined=False)
    pair = make_random_pairs(geometry, 1, 1)
    expected = reference.build_matrix(pair.query_words[0], pair.gallery_words[0], WORD_COUNT, geometry)
    np.testing.assert_allclose(pair.compute_weighted_sum(np.ones((1, 1))), expected, rtol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=15)
@given(
    size=st.tuples(st.integers(1, 9), st.integers(1, 5)),
    steps=st.tuples(st.integers(1, 3), st.integers(1, 4)),
    sigma=st.floats(0.5, 3),
    refined=st.booleans(),
    seed=st.integers(0, 99),
)
def test_products_equal_those_of_explicit_matrices(kernel, size, steps, sigma, refined, seed):
    geometry = Geometry(kernel, size, *steps, sigma, refined)
    pairs = make_random_pairs(geometry, seed=seed)
    explicit = reference.build_all_matrices(
        pairs.query_words, pairs.gallery_words, WORD_COUNT, geometry, MIN_KERNEL_WEIGHT
    )
    rng = np.random.default_rng(seed)
    weights, pair_weights = rng.standard_normal((WORD_COUNT, WORD_COUNT), np.float32), rng.normal(size=(2, 3))
    np.testing.assert_allclose(pairs.compute_scores(weights), np.tensordot(explicit, weights), atol=1e-4)
    np.testing.assert_allclose(
        pairs.compute_weighted_sum(pair_weights), np.tensordot(pair_weights, explicit), atol=1e-4
    )
    assert pairs.estimate_max_entry() == pytest.approx(explicit.max(), rel=1e-4)


@pytest.mark.parametrize("cache_bytes", [0, 1e5, 1e8])
def test_batched_products_match_explicit_matrices(monkeypatch, cache_bytes):
    monkeypatch.setattr(pair_products, "_MAX_CELLS_PER_BATCH", 60_000)
    monkeypatch.setattr(pair_products, "_MAX_CACHE_BYTES", cache_bytes)
    pairs = make_random_pairs(Geometry("latent", (12, 8), 2, 3, 2.0, refined=True), queries=700)
    query_maps = np.stack([pairs.query_support.compute_word_map(words, WORD_COUNT) for words in pairs.query_words])
    gallery_maps = np.stack(
        [pairs.gallery_support.compute_word_map(words, WORD_COUNT) for words in pairs.gallery_words]
    )
    explicit = np.einsum("ihm,jhn->ijmn", query_maps, gallery_maps)
    weights, pair_weights = np.eye(WORD_COUNT, dtype=np.float32), np.random.default_rng(0).random((700, 3))
    np.testing.assert_allclose(pairs.compute_scores(weights), np.tensordot(explicit, weights), rtol=1e-4)
    np.testing.assert_allclose(
        pairs.compute_weighted_sum(pair_weights), np.tensordot(pair_weights, explicit), rtol=1e-4
    )
    assert pairs.estimate_max_entry() == pytest.approx(explicit.max(), rel=1e-4)


def test_a_codebook_of_several_tiles_gives_the_explicit_products():
    rng, support = np.random.default_rng(0), Geometry("latent", (12, 8), 1, 3, 2.0, refined=True).supports[0]
    subsets = [rng.integers(0, 70, (count, 96), np.int16) for count in (33, 40)]
    explicit = np.einsum(
        "ihm,jhn->ijmn", *([support.compute_word_map(words, 70) for words in subset] for subset in subsets)
    )
    pairs = PairMatrices(*subsets, support, support, 70)
    weights, pair_weights = rng.random((70, 70)), rng.random((33, 40))
    np.testing.assert_allclose(pairs.compute_scores(weights), np.tensordot(explicit, weights), rtol=1e-4)
    np.testing.assert_allclose(
        pairs.compute_weighted_sum(pair_weights), np.tensordot(pair_weights, explicit), rtol=1e-4
    )


def test_tied_matrices_add_the_transpose_and_the_diagonal():
    geometry = Geometry("latent", (6, 4), 1, 2, 1.0, refined=True)
    pairs = replace(make_random_pairs(geometry), is_tied=True)
    explicit = reference.build_all_matrices(
        pairs.query_words, pairs.gallery_words, WORD_COUNT, geometry, MIN_KERNEL_WEIGHT
    )
    diagonals = np.einsum("qgmm,ij->qgij", explicit, np.eye(WORD_COUNT)) / WORD_COUNT
    explicit = explicit + 0.45 * explicit.swapaxes(2, 3) + 6 * diagonals
    weights, pair_weights = (
        np.random.default_rng(0).random((WORD_COUNT, WORD_COUNT), np.float32),
        np.arange(6).reshape(2, 3),
    )
    np.testing.assert_allclose(pairs.compute_scores(weights), np.tensordot(explicit, weights), rtol=1e-4)
    np.testing.assert_allclose(
        pairs.compute_weighted_sum(pair_weights), np.tensordot(pair_weights, explicit), rtol=1e-4
    )
