"""The visual word co-occurrence model of Zhang, Chen and Saligrama, 2014."""

from functools import partial

import cv2
import numpy as np
from pydantic import Field

from core.arrays import Array
from core.datasets.images import Images
from core.errors import UserError
from core.features.color_sift import DESCRIPTOR_LENGTH, compute_patch_centers, extract_color_sift
from core.matchers.base import Cost, Matcher, Settings, Training, Workload
from core.matchers.cooccurrence.codebook import (
    COMPONENT_COUNT,
    Decorrelation,
    PatchEncoder,
    learn_codebook,
    project_patches,
)
from core.matchers.cooccurrence.pair_products import PairMatrices
from core.matchers.cooccurrence.pairs import MAX_SUBSET_SIZE, select_training_pairs
from core.matchers.cooccurrence.spatial_kernels import Geometry, Kernel
from core.matchers.cooccurrence.stored_models import PublishedExplanation, pack_encoder, pack_vocabularies, sample_rows
from core.matchers.cooccurrence.svm import fit_svm, fit_validated_svm
from core.matchers.cross_view import check_trainable
from core.matchers.explanation import GALLERY, QUERY, Explainable
from core.matchers.stores import FeatureStore
from core.parallel import limit_blas_threads, map_in_threads
from core.ranking.scores import MatrixScores

_HEIGHT_RANGE = (128, 160)
_SAMPLE_STEP = 7
_SAMPLED_IMAGES = 320


class CooccurrenceSettings(Settings):
    codebook_size: int = Field(500, ge=2, le=2000, description="visual words per codebook")
    kernel: Kernel = Field("latent", description="the spatial kernel: identity, rbf or latent")
    sigma: float = Field(3, ge=0.5, le=12, description="the kernel's width in pixels")
    c: float | None = Field(None, ge=1e-8, le=1e6, description="the SVM's C; by default cross-validated")
    feature_step: int = Field(2, ge=1, le=16, description="pixels between patches; 1 is every pixel")
    latent_step: int = Field(6, ge=1, le=32, description="pixels between latent positions; 1 is every pixel")
    refined: bool = Field(True, description="refined features, codebook, kernel and weights; false is the paper's")


class Cooccurrence(Matcher, Explainable):
    """Quantizes ColorSIFT patches to visual words, and scores their spatial co-occurrences with a linear SVM."""

    settings_type = CooccurrenceSettings
    declared_name = "cooccurrence"
    version = 3
    explanation_type = PublishedExplanation

    def __init__(self, images: Images, settings: CooccurrenceSettings) -> None:
        super().__init__(images, settings)
        # Clamp the image height to the range of the paper's datasets, so that `sigma` keeps its scale.
        median_height, median_width = images.median_size
        height = int(np.clip(median_height, *_HEIGHT_RANGE))
        width = int(np.clip(round(median_width * height / median_height), height // 4, height // 2))
        steps = settings.feature_step, settings.latent_step
        self.geometry = Geometry(settings.kernel, (height, width), *steps, settings.sigma, settings.refined)
        if not self.geometry.supports[1].weights.any():
            raise UserError(
                f"With sigma={self.geometry.sigma:g}, no patch lies within the kernel support of a latent position.",
                "Raise sigma, or lower feature_step.",
            )
        # All patches would take megabytes per image, so only the codebook training samples are cached.
        self._samples = FeatureStore(images, self._sample_patches, self.geometry.size, max_bytes=3e8)

    def cost(self, workload: Workload) -> Cost:
        word_count = self.settings.codebook_size
        cells = len(self.geometry.cell_grid[0]) * len(self.geometry.cell_grid[1])
        train_count = min(workload.train / 2, MAX_SUBSET_SIZE)
        encoded = 2 * train_count + workload.queries + workload.gallery
        positions, neighbors = self.geometry.supports[1].cells.shape
        active_words = np.sqrt(neighbors)

        def estimate_product_seconds(queries: float, gallery: float) -> float:
            return positions * queries * (word_count * 1e-10 + active_words * (word_count + gallery) * 6e-11)

        products = 85 if self.settings.c is None else 90
        product_seconds = products * estimate_product_seconds(train_count, train_count)
        product_seconds += estimate_product_seconds(workload.queries, workload.gallery)
        seconds = 1 + encoded * cells * (1.1e-6 + word_count * 6e-10) + product_seconds
        score_count = workload.queries * workload.gallery
        map_bytes = min(32 * encoded * positions * active_words, 8e8)
        memory = 7e8 + 4 * encoded * cells + map_bytes + 32 * train_count**2 + 4 * score_count + 120 * word_count**2
        return Cost(workload.trials * seconds, memory)

    def check(self, training: Training) -> None:
        check_trainable(training.people)

    def fit(self, training: Training) -> None:
        pairs = select_training_pairs(training)
        queries, gallery = training.images[pairs.queries], training.images[pairs.gallery]
        is_single_codebook = self.settings.refined or training.query_camera is None or np.isin(queries, gallery).any()
        subsets = [np.union1d(queries, gallery)] if is_single_codebook else [queries, gallery]
        self.encoder = self._fit_encoder(subsets, training.seed)
        matrices = self._build_matrices(queries, gallery)
        divisor = matrices.estimate_max_entry()
        if self.settings.c is None:
            self._svm, self.c = fit_validated_svm(matrices, pairs.signs, divisor, pairs.split_folds(training))
        else:
            self._svm, self.c = fit_svm(matrices, pairs.signs, self.settings.c, divisor), self.settings.c

    def score(self, queries: Array, gallery: Array) -> MatrixScores:
        self._test_matrices = self._build_matrices(queries, gallery)
        scores = self._test_matrices.compute_scores(self._svm.weights)
        scores += self._svm.bias
        return MatrixScores(scores)

    def get_model_arrays(self, queries: Array, gallery: Array) -> dict[str, Array]:
        subsets = [(queries, self._test_matrices.query_words), (gallery, self._test_matrices.gallery_words)]
        if len(self.encoder.codebooks) == 1:
            subsets = [(np.concatenate([queries, gallery]), np.concatenate([words for _, words in subsets]))]
        shape = -1, 1, *map(len, self.geometry.cell_grid)
        samples = [(sample_rows(images), sample_rows(words).reshape(shape)) for images, words in subsets]
        weights = {"ColorSIFT": self._test_matrices.tie_weights(self._svm.weights)}
        arrays = pack_vocabularies(self.images, samples, weights)
        return arrays | pack_encoder(self.encoder) | {"bias": np.array([self._svm.bias])}

    def _fit_encoder(self, subsets: list[Array], seed: int) -> PatchEncoder:
        rng = np.random.default_rng(seed)
        sampled = [rng.permutation(subset)[: 2 * _SAMPLED_IMAGES // len(subsets)] for subset in subsets]
        samples = [self._samples[subset].reshape(-1, DESCRIPTOR_LENGTH) for subset in sampled]
        decorrelation = Decorrelation.fit(np.concatenate(samples)[::3] / np.float32(255), COMPONENT_COUNT)

        def learn_subset_codebook(subset: Array) -> Array:
            batches = np.array_split(subset, -(-len(subset) // 1024))
            with limit_blas_threads():
                components = map_in_threads(
                    lambda batch: project_patches(batch / np.float32(255), decorrelation), batches
                )
            return learn_codebook(np.concatenate(components), self.settings.codebook_size, rng)

        codebooks = [learn_subset_codebook(subset) for subset in samples]
        return PatchEncoder(self.geometry, decorrelation, np.stack(codebooks))

    def _build_matrices(self, queries: Array, gallery: Array) -> PairMatrices:
        def encode_images(images: Array, subset: int) -> Array:
            return self.images.describe(partial(self.encoder, subset=subset), images, self.geometry.size)

        query_words = encode_images(queries, QUERY)
        is_symmetric = np.array_equal(queries, gallery) and len(self.encoder.codebooks) == 1
        gallery_words = query_words if is_symmetric else encode_images(gallery, GALLERY)
        size, refined = self.settings.codebook_size, self.settings.refined
        return PairMatrices(query_words, gallery_words, *self.geometry.supports, size, refined)

    def _sample_patches(self, image: Array) -> Array:
        """Return (patches, 672) descriptors of about 100 patches, scaled by 255 to uint8."""
        rows, columns = (compute_patch_centers(length, _SAMPLE_STEP) for length in image.shape[:2])
        patches = extract_color_sift(image, rows, columns, self.settings.refined)
        return cv2.convertScaleAbs(patches.reshape(-1, DESCRIPTOR_LENGTH), alpha=255)
