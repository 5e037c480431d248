"""Camera centering: Song, Park and Lee, "Exploring the Camera Bias of Person Re-identification", 2025.

Subtracting each camera's mean feature removes most of the camera bias. In addition to the paper's method, each
camera's directions of highest variance are then shrunk.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.errors import Option, UserError
from core.parallel import limit_blas_threads, map_in_threads
from core.postprocess.whitening import Whitening

MIN_IMAGES_PER_CAMERA = 10  # the mean of fewer images reflects their identities more than their camera

_MIN_IMAGES_TO_WHITEN = 500  # per camera, on average; a covariance needs far more samples than a mean
_OPTION = Option("centre_cameras")


class CameraSamples(NamedTuple):
    """The images from which camera statistics are estimated. `test_mask` covers the queries, then the gallery."""

    test_mask: Array
    train_images: Array
    includes_queries: bool


def select_camera_samples(dataset: Dataset, trial: Trial) -> CameraSamples:
    """Per camera, the first that is large enough of: its gallery images, its training images, all its test images."""
    images = np.concatenate([trial.queries, trial.gallery])
    cameras, is_valid = dataset.camera_codes[images], dataset.person_codes[images] >= 0
    if (cameras < 0).all():
        raise UserError(
            t"{_OPTION} requires camera labels, but {dataset.name} has none.",
            "Add cameras to the labels.",
            t"Alternatively, omit {_OPTION}.",
        )
    in_gallery = np.arange(len(images)) >= len(trial.queries)
    test_mask, train_mask = np.zeros(len(images), bool), np.zeros(len(trial.train), bool)
    for camera in np.unique(cameras[is_valid]):
        in_test, in_train = is_valid & (cameras == camera), dataset.camera_codes[trial.train] == camera
        if (in_test & in_gallery).sum() >= MIN_IMAGES_PER_CAMERA:
            test_mask |= in_test & in_gallery
        elif in_train.sum() >= MIN_IMAGES_PER_CAMERA:
            train_mask |= in_train
        elif in_test.sum() >= MIN_IMAGES_PER_CAMERA:
            test_mask |= in_test
    if not (test_mask.any() or train_mask.any()):
        raise UserError(
            t"{_OPTION} requires a camera with at least {MIN_IMAGES_PER_CAMERA} images, but {dataset.name} has none.",
            t"Add images, or omit {_OPTION}.",
        )
    return CameraSamples(test_mask, trial.train[train_mask], bool((test_mask & ~in_gallery).any()))


@dataclass(frozen=True, eq=False)
class CameraCentering:
    """The fitted statistics by camera code. A camera absent from `whitenings` is only centered."""

    means: dict[int, Array]
    whitenings: dict[int, Whitening]
    ridge = 12

    @classmethod
    def fit(cls, features: Array, cameras: Array, whiten: bool = True) -> CameraCentering:
        means = compute_camera_means(features, cameras)
        if not whiten or len(features) < _MIN_IMAGES_TO_WHITEN * len(means):
            return cls(means, {})
        points = subtract_camera_means(features, cameras, means)
        codes = [code for code in means if (cameras == code).sum() >= _MIN_IMAGES_TO_WHITEN / 5]
        with limit_blas_threads():
            whitenings = map_in_threads(lambda code: Whitening.fit(points[cameras == code]), codes)
        return cls(means, dict(zip(codes, whitenings, strict=True)))

    def transform(self, features: Array, cameras: Array) -> Array:
        """Return L2-normalized features."""
        points = subtract_camera_means(features, cameras, self.means)
        for code, whitening in self.whitenings.items():
            rows = cameras == code
            points[rows] = normalize_rows(whitening.transform(points[rows], self.ridge))
        return points


def normalize_rows(features: Array, out: Array | None = None) -> Array:
    """Scale each row to unit L2 norm. Zero rows are unchanged."""
    features = np.asarray(features, np.result_type(np.float32, features))
    norms = np.sqrt(np.einsum("ij,ij->i", features, features, dtype=np.float64))
    return np.divide(features, np.where(norms > 0, norms, 1).astype(features.dtype)[:, None], out=out)


def compute_camera_means(features: Array, cameras: Array) -> dict[int, Array]:
    """The mean normalized feature of each camera code with enough images. Unknown cameras form one group."""
    codes, counts = np.unique(cameras, return_counts=True)
    codes = codes[counts >= MIN_IMAGES_PER_CAMERA]
    return {code: normalize_rows(features[cameras == code]).mean(axis=0, dtype=np.float64) for code in codes.tolist()}


def subtract_camera_means(features: Array, cameras: Array, means: Mapping[int, Array]) -> Array:
    """Normalize, subtract the camera's mean and normalize again. A camera absent from `means` uses their average."""
    points = normalize_rows(features)
    if means:
        average = np.mean(list(means.values()), axis=0)
        for code in np.unique(cameras).tolist():
            points[cameras == code] -= means.get(code, average).astype(points.dtype)
    return normalize_rows(points, out=points)
