import numpy as np
import pytest

from core.features.color_sift import DESCRIPTOR_LENGTH
from core.matchers.cooccurrence.codebook import (
    COMPONENT_COUNT,
    Decorrelation,
    assign_words,
    learn_codebook,
    project_patches,
    sum_by_word,
)

RNG = np.random.default_rng(0)
SAMPLES = RNG.standard_normal((1300, 6), np.float32) @ RNG.standard_normal((6, 6), np.float32) + 2


@pytest.mark.parametrize("size", [1, 20, 21])
def test_each_sample_is_assigned_its_nearest_word(size):
    centers = SAMPLES[:size] + 0.1
    expected = np.linalg.norm(SAMPLES[:, None] - centers, axis=2).argmin(axis=1)
    np.testing.assert_array_equal(assign_words(SAMPLES, centers), expected)


def test_word_sums_equal_sums_over_each_words_rows():
    words = (np.arange(1300) % 3).astype(np.int16)
    sums, counts = sum_by_word(words, SAMPLES, 4)
    np.testing.assert_allclose(sums, [SAMPLES[words == word].sum(axis=0) for word in range(4)], rtol=1e-4)
    assert counts.tolist() == [434, 433, 433, 0]


def test_decorrelated_samples_are_centered_and_only_partly_whitened():
    decorrelation = Decorrelation.fit(SAMPLES, 4)
    components = SAMPLES @ decorrelation.axes - decorrelation.offset
    variances = np.linalg.eigvalsh(np.cov(SAMPLES.T, bias=True))
    expected = np.diag((variances / (variances + 10 * variances.mean()))[-4:])
    np.testing.assert_allclose(components.T @ components / len(SAMPLES), expected, atol=1e-5)


def test_sparse_projection_equals_the_dense_product():
    rng = np.random.default_rng(0)
    densities = np.linspace(0, 1, 50)[:, None]
    patches = rng.random((50, DESCRIPTOR_LENGTH), np.float32) * (rng.random((50, DESCRIPTOR_LENGTH)) < densities)
    axes = rng.standard_normal((DESCRIPTOR_LENGTH + 1, COMPONENT_COUNT), np.float32)
    actual = project_patches(patches, Decorrelation(axes[1:], axes[0]))
    np.testing.assert_allclose(actual, patches @ axes[1:] - axes[0], atol=1e-4)


def test_k_means_finds_two_clusters():
    samples = SAMPLES + 100 * (np.arange(1300, dtype=np.float32) % 2)[:, None]
    centers = learn_codebook(samples, 2, np.random.default_rng(0))
    np.testing.assert_allclose(np.sort(centers, axis=0), [samples[0::2].mean(0), samples[1::2].mean(0)], atol=1e-3)


def test_with_fewer_samples_than_words_each_sample_is_a_word():
    centers = learn_codebook(SAMPLES[:5], 50, np.random.default_rng(0))
    assert centers.shape == (50, 6)
    np.testing.assert_allclose(centers[assign_words(SAMPLES[:5], centers)], SAMPLES[:5])
