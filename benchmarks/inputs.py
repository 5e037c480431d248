"""Synthetic inputs of realistic sizes."""

from pathlib import Path

import cv2
import numpy as np

from core.datasets.loading import load_dataset
from core.datasets.source import SYNTHETIC_MARKER
from core.datasets.synthetic.appearance import sample_appearance
from core.datasets.synthetic.cameras import CAMERAS, render_image

MARKET_QUERY_COUNT, MARKET_GALLERY_SIZE = 3368, 15_913
_MARKET_IDENTITY_COUNT = 750


def write_market_dataset(directory: Path, train_count: int = 0) -> Path:
    """Write synthetic 128 x 64 JPEGs from six cameras, with Market-1501's image counts and file names."""
    rng = np.random.default_rng(0)
    appearances = [sample_appearance(rng) for _ in range(2 * _MARKET_IDENTITY_COUNT)]
    subsets = ("query", MARKET_QUERY_COUNT, 0), ("bounding_box_test", MARKET_GALLERY_SIZE, 0)
    for subset, count, first_person in (*subsets, ("bounding_box_train", train_count, _MARKET_IDENTITY_COUNT)):
        (directory / subset).mkdir(parents=True)
        for index in range(count):
            person, camera = first_person + index % _MARKET_IDENTITY_COUNT, rng.integers(6)
            image = cv2.resize(render_image(appearances[person], CAMERAS[camera % 2], rng), (64, 128))
            cv2.imwrite(directory / subset / f"{person + 1:04}_c{camera + 1}s1_{count + index:06}_00.jpg", image)
    (directory / SYNTHETIC_MARKER).touch()
    return directory


def write_dataset_features(directory: Path, path: Path, dimension: int, seed: int = 0) -> Path:
    """Write a result file with image names, for a dataset with two cameras or Market-1501's layout."""
    source = load_dataset(directory)
    dataset, trials = source.dataset, source.build_trials()
    queries, gallery = trials[0].queries, trials[0].gallery
    if len(trials) > 1:
        queries, gallery = (np.flatnonzero(dataset.camera_codes == camera) for camera in (0, 1))
    features, names = _generate_features(dataset.person_codes, dimension, seed), np.array(dataset.names)
    np.savez(
        path,
        query_f=features[queries],
        gallery_f=features[gallery],
        query_names=names[queries],
        gallery_names=names[gallery],
    )
    return path


def write_labeled_features(path: Path, query_count: int, gallery_size: int, dimension: int) -> Path:
    """Write a result file with labels instead of image names, and about 25 gallery images per identity."""
    labels = np.random.default_rng(0).integers(0, [gallery_size // 25, 6], (query_count + gallery_size, 2))
    arrays = {"f": _generate_features(labels[:, 0], dimension, 0), "label": labels[:, 0], "cam": labels[:, 1]}
    subsets = {"query": slice(query_count), "gallery": slice(query_count, None)}
    np.savez(path, **{f"{name}_{key}": array[rows] for name, rows in subsets.items() for key, array in arrays.items()})
    return path


def _generate_features(person_codes: np.ndarray, dimension: int, seed: int) -> np.ndarray:
    """Add Gaussian noise to a centroid per identity, scaled to give the accuracy of a good model."""
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((len(person_codes), dimension), np.float32)
    centroids = rng.standard_normal((person_codes.max() + 1, dimension), np.float32)
    features += centroids[person_codes] * np.float32(1.7 / dimension**0.25)
    return features
