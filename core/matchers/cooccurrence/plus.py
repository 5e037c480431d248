"""`cooccurrence-plus`: several cheap vocabularies, fused with a metric on second-order statistics."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Literal

import numpy as np
from pydantic import Field, model_validator

from core.arrays import Array
from core.datasets.images import Images
from core.features.region_gaussians import extract_region_gaussians
from core.matchers.base import Cost, Matcher, Settings, Training, Workload
from core.matchers.cooccurrence.codebook import (
    IMAGE_SIZE,
    VOCABULARIES,
    encode_word_images,
    extract_pixel_features,
    learn_codebook,
    stack_color_spaces,
)
from core.matchers.cooccurrence.pairs import MAX_SUBSET_SIZE, select_training_pairs
from core.matchers.cooccurrence.stored_models import PlusExplanation, pack_vocabularies, sample_rows
from core.matchers.cooccurrence.stripe_model import StripeModel, compute_stripe_histograms
from core.matchers.cross_view import check_trainable
from core.matchers.explanation import GALLERY, QUERY, Explainable
from core.matchers.stores import FeatureStore
from core.matchers.xqda import fit_xqda
from core.parallel import limit_blas_threads, map_in_threads, split_range
from core.ranking.scores import MatrixScores

_MAX_SAMPLED_IMAGES = 200
_PIXELS_PER_IMAGE = 100
_RIDGE = 0.1
_BATCH_SIZE = 1024
_MAX_CACHED_IMAGES = 2048


class CooccurrencePlusSettings(Settings):
    codebook_size: int = Field(128, ge=2, le=256, description="words in each vocabulary")
    stripes: int = Field(32, ge=1, le=64, description="overlapping stripes in which words are counted")
    zones: int = Field(4, ge=1, le=16, description="groups of stripes with separate weights")
    statistics_share: float = Field(0.3, ge=0, le=1, description="the weight of the region statistics")
    without: Literal["none", "hue", "retinex", "equalised", "texture"] = Field("none", description="vocabulary to omit")

    @model_validator(mode="after")
    def _check_zone_count(self) -> CooccurrencePlusSettings:
        if self.stripes % self.zones:
            raise ValueError("stripes must be a multiple of zones")
        return self


class _ColorSpaceImages(Images):
    """Reads each image as `stack_color_spaces` of it. The words and the region statistics share the cached results."""

    def __init__(self, images: Images) -> None:
        vars(self).update(vars(images))
        self._read_cached = lru_cache(_MAX_CACHED_IMAGES)(lambda *key: stack_color_spaces(images.read_image(*key)))

    def read_image(self, index: int, size: tuple[int, int] | None = None) -> Array:
        return self._read_cached(int(index), size)


class CooccurrencePlus(Matcher, Explainable):
    """The score is the sum of a word term and a statistics term, each standardized over negative training pairs."""

    settings_type = CooccurrencePlusSettings
    declared_name = "cooccurrence-plus"
    version = 3
    explanation_type = PlusExplanation

    def __init__(self, images: Images, settings: CooccurrencePlusSettings) -> None:
        super().__init__(images, settings)
        self._vocabularies = [name for name in VOCABULARIES if name != settings.without]
        self._color_spaces = _ColorSpaceImages(images)
        self._statistics = FeatureStore(self._color_spaces, _extract_statistics, IMAGE_SIZE)

    def cost(self, workload: Workload) -> Cost:
        train_count = min(workload.train / 2, MAX_SUBSET_SIZE)
        test_count = workload.queries + workload.gallery
        width = len(self._vocabularies) * self.settings.stripes * self.settings.codebook_size
        word_operations = width * (80 * train_count**2 + 2 * workload.queries * workload.gallery)
        operations = word_operations + 2e5 * train_count * test_count + 300 * train_count**3
        extractions = workload.images if workload.images < 8000 else workload.trials * (2 * train_count + test_count)
        trial_seconds = 1 + 1.1e-3 * (2 * train_count + test_count) + operations / 1.5e11
        seconds = workload.trials * trial_seconds + 1.7e-3 * extractions
        cache_bytes = 4e4 * min(workload.images, 8000) + 6e4 * min(workload.images, _MAX_CACHED_IMAGES)
        cache_bytes += 3e4 * test_count
        cache_bytes += 4.0 * workload.queries * (width + workload.gallery)
        return Cost(seconds, 4e8 + cache_bytes + 4e5 * train_count + 150 * train_count**2)

    def check(self, training: Training) -> None:
        check_trainable(training.people)

    def fit(self, training: Training) -> None:
        pairs = select_training_pairs(training)
        used = np.union1d(pairs.queries, pairs.gallery)
        images = training.images[used]
        rows, columns = np.searchsorted(used, pairs.queries), np.searchsorted(used, pairs.gallery)
        statistics = self._statistics[images]
        # XQDA's eigendecompositions are mostly serial, so they run concurrently with the word models.
        with limit_blas_threads(), ThreadPoolExecutor(1) as pool:
            future = pool.submit(self._fit_projection, statistics, training.people[used], training.cameras[used])
            self._learn_codebooks(images, np.random.default_rng(training.seed))
            encode = partial(encode_word_images, codebooks=self._codebooks)
            self._words = FeatureStore(self._color_spaces, encode, IMAGE_SIZE, max_bytes=1e8)
            words = self._words[images]

            def fit_vocabulary(vocabulary: int) -> tuple[StripeModel, Array]:
                histograms = self._compute_histograms(words[:, vocabulary])
                return StripeModel.fit(histograms[rows], histograms[columns], pairs.signs, self.settings.zones)

            models, word_scores = zip(*map_in_threads(fit_vocabulary, range(len(self._vocabularies))), strict=True)
            embeddings = future.result()

        is_negative, fraction = pairs.signs < 0, self.settings.statistics_share
        word_scale = np.float32((1 - fraction) / max(np.sum(word_scores, axis=0)[is_negative].std(), 1e-2))
        self._models = [StripeModel(model.means, word_scale * model.weights) for model in models]
        negative_std = (embeddings[rows] @ embeddings[columns].T)[is_negative].std()
        self._embedding_norm = np.float32(np.sqrt(fraction / max(negative_std, 1e-2)))

    def score(self, queries: Array, gallery: Array) -> MatrixScores:
        self._test_images = np.union1d(queries, gallery)
        batches = split_range(len(self._test_images), _BATCH_SIZE)
        self._embeddings = np.concatenate([self._embed_statistics(self._test_images[batch]) for batch in batches])
        query_embeddings = self._embed_images(queries, QUERY)
        scores = np.empty((len(queries), len(gallery)), np.float32)
        for batch in split_range(len(gallery), _BATCH_SIZE):
            scores[:, batch] = query_embeddings @ self._embed_images(gallery[batch], GALLERY).T
        return MatrixScores(scores)

    def get_model_arrays(self, queries: Array, gallery: Array) -> dict[str, Array]:
        sample = sample_rows(self._test_images)
        weights = {name: model.weights for name, model in zip(self._vocabularies, self._models, strict=True)}
        return (
            pack_vocabularies(self.images, [(sample, self._words[sample])], weights)
            | {f"{name} centres": centers for name, centers in self._codebooks.items()}
            | {"means": np.stack([model.means for model in self._models])}
            # Store the embeddings, because the projection matrix would be several megabytes larger.
            | {"images": self._test_images, "points": self._embeddings.astype(np.float16)}
        )

    def _fit_projection(self, statistics: Array, person_codes: Array, cameras: Array) -> Array:
        """Fit the mean and the XQDA projection of the training `statistics`, and return their unit embeddings."""
        self._mean = statistics.mean(axis=0)
        statistics = _normalize_rows(statistics - self._mean)
        self._projection = fit_xqda(statistics, person_codes, cameras, _RIDGE / len(statistics))
        return _normalize_rows(statistics @ self._projection)

    def _learn_codebooks(self, images: Array, rng: np.random.Generator) -> None:
        """Learn from pixels of the central columns, which are mostly foreground."""
        height, width = IMAGE_SIZE
        sampled = rng.permutation(images)[:_MAX_SAMPLED_IMAGES]
        shape = len(sampled), _PIXELS_PER_IMAGE * _MAX_SAMPLED_IMAGES // len(sampled)
        pixel_indices = rng.integers(0, height, shape) * width + rng.integers(width // 6, width - width // 6, shape)

        def sample_pixels(index: int) -> dict[str, Array]:
            features = extract_pixel_features(self._color_spaces.read_image(sampled[index], IMAGE_SIZE))
            return {name: features[name][pixel_indices[index]] for name in self._vocabularies}

        samples = map_in_threads(sample_pixels, range(len(sampled)))
        self._codebooks = {
            name: learn_codebook(np.concatenate([sample[name] for sample in samples]), self.settings.codebook_size, rng)
            for name in self._vocabularies
        }

    def _compute_histograms(self, words: Array) -> Array:
        return compute_stripe_histograms(words, self.settings.stripes, self.settings.codebook_size)

    def _embed_statistics(self, images: Array) -> Array:
        """Return (images, dimensions) embeddings whose dot products are the statistics term of the score."""
        statistics = _normalize_rows(self._statistics[images] - self._mean)
        return self._embedding_norm * _normalize_rows(statistics @ self._projection)

    def _embed_images(self, images: Array, subset: int) -> Array:
        """Return (images, dimensions) embeddings; a score is a query's dot product with a gallery image's."""
        embed = (StripeModel.embed_queries, StripeModel.embed_gallery)[subset]
        width = self.settings.stripes * self.settings.codebook_size
        features = np.empty((len(images), len(self._models) * width + self._embeddings.shape[1]), np.float32)
        features[:, len(self._models) * width :] = self._embeddings[np.searchsorted(self._test_images, images)]

        def fill_vocabulary(rows: Array, words: Array, vocabulary: int) -> None:
            values = embed(self._models[vocabulary], self._compute_histograms(words[:, vocabulary]))
            rows[:, vocabulary * width : (vocabulary + 1) * width] = values

        for batch in split_range(len(images), _BATCH_SIZE):
            fill_batch = partial(fill_vocabulary, features[batch], self._words[images[batch]])
            with limit_blas_threads():
                map_in_threads(fill_batch, range(len(self._models)))
        return features


def _extract_statistics(color_spaces: Array) -> Array:
    image, retinex_lab, _ = color_spaces
    return extract_region_gaussians(image, (image, retinex_lab))


def _normalize_rows(rows: Array) -> Array:
    """L2-normalize `rows`. The floor on the norm avoids amplifying rounding noise."""
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.float32(1e-2))
