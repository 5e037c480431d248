"""Visual words: K-means codebooks, and the encoders of patches (`cooccurrence`) and pixels (`cooccurrence-plus`)."""

from dataclasses import dataclass

import cv2
import numpy as np

from core.arrays import Array
from core.features.color import apply_retinex, convert_to_hsv, equalize_value
from core.features.color_sift import COLOR_LENGTH, DESCRIPTOR_LENGTH, extract_color_sift
from core.features.edges import compute_local_contrast, compute_oriented_edges
from core.kernel_cache import compile_kernel
from core.matchers.cooccurrence.spatial_kernels import Geometry
from core.parallel import map_in_threads, split_range
from core.simd import SIMD_WIDTH, allocate_aligned, broadcast_scalar, load_vector, select_greater, store_vector

COMPONENT_COUNT = 3 * SIMD_WIDTH
_ITERATIONS = 10
_SHRINKAGE = 10

VOCABULARIES = ("hue", "retinex", "equalised", "texture")  # their errors are complementary
IMAGE_SIZE = (128, 48)


@dataclass(frozen=True, eq=False)
class Decorrelation:
    """`features @ axes - offset` gives the leading, partially whitened principal components of float32 features."""

    axes: Array
    offset: Array

    @classmethod
    def fit(cls, samples: Array, components: int) -> Decorrelation:
        mean = samples.mean(axis=0)
        centered = samples - mean
        variances, axes = np.linalg.eigh(centered.T @ centered / len(samples))
        # Full whitening would amplify noise to the level of the signal.
        scales = np.sqrt(np.maximum(variances, 0) + _SHRINKAGE * variances.mean() + 1e-12)
        axes = np.ascontiguousarray((axes / scales)[:, -components:], np.float32)
        return cls(axes, mean @ axes)


def learn_codebook(samples: Array, size: int, rng: np.random.Generator) -> Array:
    """Return (size, dimensions) K-means centers of float32 `samples`. With too few samples, some words are unused."""
    # scikit-learn's KMeans takes longer to import than this takes to run, and its reduction order is nondeterministic.
    centers = samples[np.resize(rng.permutation(len(samples)), size)]
    for _ in range(_ITERATIONS):
        words = map_in_threads(lambda batch: assign_words(samples[batch], centers), split_range(len(samples), 4096))
        sums, counts = sum_by_word(np.concatenate(words), samples, size)
        is_used = counts > 0
        centers[is_used] = sums[is_used] / counts[is_used, None]
    return centers


@compile_kernel()
def assign_words(features: Array, centers: Array) -> Array:
    """Return the (samples,) int16 index of the nearest center to each row of float32 `features`."""
    width, last = features.shape[1], len(centers) - 1
    biases = np.zeros(len(centers), np.float32)
    for dimension in range(width):
        for center in range(len(centers)):
            biases[center] -= np.float32(0.5) * centers[center, dimension] * centers[center, dimension]
    words = np.empty(len(features), np.int16)
    block, block_words = np.zeros((width, SIMD_WIDTH), np.float32), np.empty(SIMD_WIDTH, np.float32)
    for start in range(0, len(features), SIMD_WIDTH):
        count = min(SIMD_WIDTH, len(features) - start)
        for lane in range(count):
            for dimension in range(width):
                block[dimension, lane] = features[np.uint64(start + lane), dimension]
        best, word = broadcast_scalar(-np.inf), broadcast_scalar(0.0)
        for first in range(0, len(centers), 2):  # two centers at a time fill the registers
            a, b = np.uint64(first), np.uint64(min(first + 1, last))
            score_a, score_b = broadcast_scalar(biases[a]), broadcast_scalar(biases[b])
            for dimension in range(width):
                values = load_vector(block, dimension * SIMD_WIDTH)
                score_a += values * centers[a, dimension]
                score_b += values * centers[b, dimension]
            word = select_greater(score_a, best, np.float32(a), word)
            best = select_greater(score_a, best, score_a, best)
            word = select_greater(score_b, best, np.float32(b), word)
            best = select_greater(score_b, best, score_b, best)
        store_vector(block_words, 0, word)
        for lane in range(count):
            words[start + lane] = block_words[lane]
    return words


@compile_kernel()
def sum_by_word(words: Array, values: Array, size: int) -> tuple[Array, Array]:
    """Return the (size, dimensions) sums of the rows of `values` by word, and the (size,) row counts."""
    sums, counts = np.zeros((size, values.shape[1])), np.zeros(size)
    for row in range(len(words)):
        counts[words[row]] += 1
        for column in range(values.shape[1]):
            sums[words[row], column] += values[row, column]
    return sums, counts


@dataclass(frozen=True, eq=False)
class PatchEncoder:
    """codebooks: (1 or 2, words, components); if there are two, the first encodes queries."""

    geometry: Geometry
    decorrelation: Decorrelation
    codebooks: Array

    def __call__(self, image: Array, subset: int) -> Array:
        """Return the (cells,) int16 words of a uint8 BGR `image` of `geometry.size`."""
        patches = extract_color_sift(image, *self.geometry.cell_grid, rooted=self.geometry.refined)
        return assign_words(project_patches(patches, self.decorrelation), self.codebooks[-subset])


def project_patches(patches: Array, decorrelation: Decorrelation) -> Array:
    """Return the (patches, components) of (..., 672) `patches`. Skips empty histogram bins, which are about 85%."""
    patches = patches.reshape(-1, DESCRIPTOR_LENGTH)
    components = patches[:, COLOR_LENGTH:] @ decorrelation.axes[COLOR_LENGTH:]
    color_axes = allocate_aligned(COLOR_LENGTH, COMPONENT_COUNT)
    color_axes[:] = decorrelation.axes[:COLOR_LENGTH]
    _add_sparse_products(patches, color_axes, -decorrelation.offset, np.empty(COLOR_LENGTH, np.uint32), components)
    return components


@compile_kernel()
def _add_sparse_products(rows: Array, axes: Array, bias: Array, nonzero_columns: Array, out: Array) -> None:
    """Add rows[:, :len(axes)] @ axes + bias to (rows, COMPONENT_COUNT) `out`. `rows` must be nonnegative."""
    for row in range(len(rows)):
        count = np.uint64(0)
        for column in range(len(axes)):
            nonzero_columns[count] = column
            count += np.uint64(rows[row, column] > 0)
        a, b, c = load_vector(bias, 0), load_vector(bias, SIMD_WIDTH), load_vector(bias, 2 * SIMD_WIDTH)
        for entry in range(count):
            value, offset = rows[row, nonzero_columns[entry]], nonzero_columns[entry] * COMPONENT_COUNT
            a += value * load_vector(axes, offset)
            b += value * load_vector(axes, offset + SIMD_WIDTH)
            c += value * load_vector(axes, offset + 2 * SIMD_WIDTH)
        offset = row * COMPONENT_COUNT
        store_vector(out, offset, load_vector(out, offset) + a)
        store_vector(out, offset + SIMD_WIDTH, load_vector(out, offset + SIMD_WIDTH) + b)
        store_vector(out, offset + 2 * SIMD_WIDTH, load_vector(out, offset + 2 * SIMD_WIDTH) + c)


def stack_color_spaces(image: Array) -> Array:
    """Return (3, height, width, 3) uint8: the BGR `image`, its Lab after Retinex, and its Lab after equalizing V."""
    normalized = apply_retinex(image), equalize_value(image)
    return np.stack([image, *(cv2.cvtColor(colors, cv2.COLOR_BGR2Lab) for colors in normalized)])


def encode_word_images(color_spaces: Array, codebooks: dict[str, Array]) -> Array:
    """Return the (vocabularies, rows, columns) uint8 words of a result of `stack_color_spaces`."""
    features = extract_pixel_features(color_spaces)
    words = [assign_words(features[name], codebook) for name, codebook in codebooks.items()]
    return np.array(words, np.uint8).reshape(-1, *color_spaces.shape[1:3])


def extract_pixel_features(color_spaces: Array) -> dict[str, Array]:
    """Return (pixels, dimensions) float32 features of a result of `stack_color_spaces`, by vocabulary name."""
    image, retinex_lab, equalized_lab = color_spaces
    edges = 3 * np.sqrt(cv2.GaussianBlur(compute_oriented_edges(image, signed=False), (0, 0), 1.2))
    hue, saturation, value = cv2.split(convert_to_hsv(image))
    features = (
        cv2.merge([*cv2.polarToCart(2 * saturation, 360 * hue, angleInDegrees=True), value]),
        cv2.merge([_compress_chroma(retinex_lab), edges]),
        cv2.merge([_compress_chroma(equalized_lab), edges]),
        compute_local_contrast(image),
    )
    return {name: values.reshape(-1, values.shape[2]) for name, values in zip(VOCABULARIES, features, strict=True)}


@compile_kernel(fastmath=True, error_model="numpy")
def _compress_chroma(lab: Array) -> Array:
    """Convert uint8 Lab to square-root chroma, which separates the near-gray colors of most clothing."""
    compressed = np.empty(lab.shape, np.float32)
    for row in range(lab.shape[0]):
        for column in range(lab.shape[1]):
            a, b = np.float32(lab[row, column, 1] - 128.0), np.float32(lab[row, column, 2] - 128.0)
            scale = np.float32(0.2) / np.sqrt(np.sqrt(a * a + b * b) + np.float32(1e-3))
            compressed[row, column, 0] = lab[row, column, 0] * np.float32(0.01)
            compressed[row, column, 1], compressed[row, column, 2] = a * scale, b * scale
    return compressed
