"""The co-occurrence model against a naive implementation with one SciPy sparse product per image pair.

python -m benchmarks.pairwise_baseline DATA
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import typer
from scipy.sparse import csr_array
from sklearn.cluster import KMeans

from benchmarks.timing import Timing, print_header, print_row, time_call, time_command
from core.arrays import Array
from core.datasets.dataset import Trial
from core.datasets.images import Images
from core.datasets.loading import load_dataset
from core.features.color_sift import compute_patch_centers, extract_color_sift
from core.matchers.cooccurrence.codebook import (
    IMAGE_SIZE,
    PatchEncoder,
    extract_pixel_features,
    learn_codebook,
    project_patches,
    stack_color_spaces,
)
from core.matchers.cooccurrence.published import Cooccurrence, CooccurrenceSettings
from core.pipeline.trial_runner import build_training

_TRAINING_PAIR_COUNT = 39_000  # about the paper's sample for a VIPeR trial; `cooccurrence` trains on all 99,856
_SAMPLE_SIZE = 16


def time_pairwise_products(images: Images, trial: Trial, encoder: PatchEncoder) -> Timing:
    """Extrapolate the time for one trial's co-occurrence matrices from 256 pairs.

    Only the products are timed, excluding features, codebooks, per-image maps and the SVM.
    """

    def compute_word_maps(indices: Array, subset: int) -> list[csr_array]:
        word_images = images.describe(partial(encoder, subset=subset), indices[:_SAMPLE_SIZE], encoder.geometry.size)
        support, word_count = encoder.geometry.supports[subset], encoder.codebooks.shape[1]
        return [csr_array(support.compute_word_map(word_image, word_count)) for word_image in word_images]

    queries = [word_map.T.tocsr() for word_map in compute_word_maps(trial.queries, 0)]
    gallery = compute_word_maps(trial.gallery, 1)
    sample = time_call(lambda: [(query @ candidate).nnz for query in queries for candidate in gallery], repeats=3)
    pair_count = _TRAINING_PAIR_COUNT + len(trial.queries) * len(trial.gallery)
    return Timing(sample.seconds * pair_count / (len(queries) * len(gallery)))


def time_kmeans(title: str, samples: Array, size: int) -> None:
    reference = KMeans(size, init="random", n_init=1, max_iter=10, tol=0, random_state=0)
    timing = time_call(lambda: learn_codebook(samples, size, np.random.default_rng(0)), repeats=3)
    baseline = time_call(lambda: reference.fit(samples), repeats=3)
    print_row(f"K-means for {title}", timing, "scikit-learn, also ten iterations", baseline)


def time_cooccurrence(title: str, data: Path, workspace: Path) -> None:
    """Measure two speedups separately: from avoiding per-pair matrices, and from coarser sampling steps."""
    source = load_dataset(data)
    images, trial = Images(source.dataset), source.build_trials(1)[0]
    matcher = Cooccurrence(images, CooccurrenceSettings())
    matcher.fit(build_training(source.dataset, trial, seed=0))
    dense_encoder = replace(matcher.encoder, geometry=replace(matcher.geometry, feature_step=1, latent_step=1))
    pairwise_timing = time_pairwise_products(images, trial, matcher.encoder)

    print_header(f"The co-occurrence model: {title}")
    timing = time_command("run", data, "--trials", 1, "--workspace", workspace)
    print_row("One full trial", timing, "only its matrices, pair by pair in SciPy, at equal settings", pairwise_timing)
    dense_timing = time_pairwise_products(images, trial, dense_encoder)
    print_row("Pair by pair at the default steps", pairwise_timing, "at every pixel", dense_timing)

    grid = [compute_patch_centers(length, 7) for length in IMAGE_SIZE]
    patches = images.describe(
        lambda image: extract_color_sift(image, *grid, rooted=True), trial.train[:640], IMAGE_SIZE
    )
    time_kmeans("cooccurrence", project_patches(patches, matcher.encoder.decorrelation), 500)
    pixels = images.describe(
        lambda image: extract_pixel_features(stack_color_spaces(image))["retinex"][::61], trial.train[:200], IMAGE_SIZE
    )
    time_kmeans("cooccurrence-plus", np.concatenate(pixels), 128)


def main(data: Path) -> None:
    """Time the co-occurrence model against per-pair products, on VIPeR's directory."""
    with tempfile.TemporaryDirectory() as workspace:
        time_cooccurrence(data.name, data, Path(workspace))


if __name__ == "__main__":
    typer.run(main)
