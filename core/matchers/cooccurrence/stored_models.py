"""The arrays that the two co-occurrence models store per trial, and the explanations computed from them."""

from collections.abc import Sequence
from functools import cached_property
from typing import get_args

import cv2
import numpy as np

from core.arrays import Array
from core.datasets.images import Images, resize_image
from core.matchers.cooccurrence.codebook import (
    IMAGE_SIZE,
    Decorrelation,
    PatchEncoder,
    encode_word_images,
    stack_color_spaces,
    sum_by_word,
)
from core.matchers.cooccurrence.spatial_kernels import Geometry, Kernel
from core.matchers.cooccurrence.stripe_model import center_histograms, compute_stripe_histograms, compute_stripe_weights
from core.matchers.explanation import GALLERY, QUERY, Explanation

_MAX_COLOR_SAMPLES = 200


def sample_rows(rows: Array) -> Array:
    """Return evenly spaced per-image `rows`, from which the words' mean colors are estimated."""
    return rows[:: -(-len(rows) // _MAX_COLOR_SAMPLES)]


def pack_vocabularies(
    images: Images, samples: Sequence[tuple[Array, Array]], weights: dict[str, Array]
) -> dict[str, Array]:
    """Return the arrays that both models store.

    samples: per codebook, image indices and their (images, vocabularies, rows, columns) words.
    weights: (..., words, words) arrays by vocabulary name.
    """
    stacked = np.stack(list(weights.values()))
    size = stacked.shape[-1]
    colors = np.empty((len(samples), len(stacked), size, 3), np.uint8)
    for subset, (indices, words) in enumerate(samples):
        pixels = images.describe(lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2RGB), indices, words.shape[2:])
        pixels = pixels.reshape(-1, 3).astype(np.float32)
        for vocabulary in range(len(stacked)):
            sums, counts = sum_by_word(words[:, vocabulary].astype(np.int16).ravel(), pixels, size)
            colors[subset, vocabulary] = np.rint((sums + 128e-3) / (counts[:, None] + 1e-3))  # gray if unused
    names = np.frombuffer("\n".join(weights).encode(), np.uint8)
    return {"colours": colors, "weights": stacked, "vocabularies": names}


def pack_encoder(encoder: PatchEncoder) -> dict[str, Array]:
    geometry = encoder.geometry
    kernel = get_args(Kernel).index(geometry.kernel)
    return {
        "geometry": np.array([kernel, *geometry.size, geometry.feature_step, geometry.latent_step, geometry.refined]),
        "sigma": np.array([geometry.sigma]),
        "axes": encoder.decorrelation.axes,
        "offset": encoder.decorrelation.offset,
        "centres": encoder.codebooks,
    }


class PublishedExplanation(Explanation):
    @cached_property
    def _geometry(self) -> Geometry:
        kernel, height, width, feature_step, latent_step, refined = self._arrays["geometry"].tolist()
        sigma = float(self._arrays["sigma"][0])
        return Geometry(get_args(Kernel)[kernel], (height, width), feature_step, latent_step, sigma, bool(refined))

    def _encode_image(self, image: Array, subset: int) -> Array:
        decorrelation = Decorrelation(self._arrays["axes"], self._arrays["offset"])
        encode = PatchEncoder(self._geometry, decorrelation, self._arrays["centres"])
        words = encode(resize_image(image, self._geometry.size), subset)
        return words.reshape(1, len(self._geometry.cell_grid[0]), -1)

    def compute_kernel_map(self, query: int, word: int, vocabulary: int = 0) -> Array:
        mask = self.get_word_image(query, QUERY) == word
        if self._geometry.kernel == "identity":
            return mask.astype(np.float32)
        vertical, horizontal = self._geometry.compute_kernel_factors(self._geometry.cell_grid)
        row_response = (vertical[:, :, None] * mask).max(axis=1)
        return (row_response[:, None, :] * horizontal).max(axis=2)

    @property
    def _region_row_count(self) -> int:
        return len(self._geometry.position_grid[0])

    def _compute_word_map(self, image: int, subset: int, vocabulary: int) -> Array:
        words = self.get_word_image(image, subset).ravel()
        return self._geometry.supports[subset].compute_word_map(words, self._codebook_size)

    def _compute_cooccurrences(self, query: int, gallery: int, vocabulary: int) -> Array:
        return self._compute_word_map(query, QUERY, vocabulary).T @ self._compute_word_map(gallery, GALLERY, vocabulary)

    def _compute_extra_terms(self, query: int, gallery: int) -> dict[str, float]:
        return {"bias": float(self._arrays["bias"][0])}


class PlusExplanation(Explanation):
    def _encode_image(self, image: Array, subset: int) -> Array:
        codebooks = {name: self._arrays[f"{name} centres"] for name in self.vocabularies}
        return encode_word_images(stack_color_spaces(resize_image(image, IMAGE_SIZE)), codebooks)

    def compute_kernel_map(self, query: int, word: int, vocabulary: int = 0) -> Array:
        vertical, horizontal = compute_stripe_weights(IMAGE_SIZE, self._region_row_count)
        response = np.outer(self._compute_histograms(query, QUERY, vocabulary)[0, :, word] @ vertical, horizontal)
        return response / (response.max() or 1)

    @property
    def _region_row_count(self) -> int:
        return self._arrays["means"].shape[2]

    def _compute_histograms(self, image: int, subset: int, vocabulary: int) -> Array:
        words = self.get_word_image(image, subset, vocabulary).astype(np.uint8)
        return compute_stripe_histograms(words[None], self._region_row_count, self._codebook_size)

    def _compute_word_map(self, image: int, subset: int, vocabulary: int) -> Array:
        mean = self._arrays["means"][vocabulary, subset]
        return center_histograms(self._compute_histograms(image, subset, vocabulary), mean)[0]

    def _compute_cooccurrences(self, query: int, gallery: int, vocabulary: int) -> Array:
        query_histograms = self._compute_histograms(query, QUERY, vocabulary)[0]
        return query_histograms.T @ self._compute_histograms(gallery, GALLERY, vocabulary)[0]

    def _compute_extra_terms(self, query: int, gallery: int) -> dict[str, float]:
        first, second = self._arrays["points"][[self._find_row(query), self._find_row(gallery)]].astype(float)
        return {"region statistics": float(first @ second)}
