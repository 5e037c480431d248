"""The Gaussian of Gaussians, one matrix logarithm at a time."""

import numpy as np


def compute_matrix_log(matrix):
    values, axes = np.linalg.eigh(matrix)
    return axes @ np.diag(np.log(values)) @ axes.T


def embed_gaussian(samples, weights, ridge):
    mean = np.average(samples, axis=0, weights=weights)
    covariance = np.cov(samples.T, aweights=weights, bias=True)
    covariance += ridge(covariance) * np.eye(len(mean))
    log = compute_matrix_log(np.block([[covariance + np.outer(mean, mean), mean[:, None]], [mean, 1]]))
    log -= np.trace(log) / len(log) * np.eye(len(log))
    return np.array([log[i, j] * (1 if i == j else 2**0.5) for i in range(len(log)) for j in range(i + 1)])


def extract_region_gaussians(pixels):
    """Describe (height, width, 8) pixel features, without flip averaging."""
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, [(2, 2), (2, 2), (0, 0)], "reflect")
    patches = np.array([
        [embed_gaussian(padded[y : y + 5, x : x + 5].reshape(25, 8), None, lambda _: 2e-4) for x in range(0, width, 2)]
        for y in range(1, height, 2)
    ])  # fmt: skip
    column_weights = np.exp(-0.5 * (((np.arange(width // 2) + 0.5) / (width // 2) - 0.5) / 0.25) ** 2)
    band_height = len(patches) // 8
    regions = [patches[band_height * region : band_height * (region + 2)].reshape(-1, 45) for region in range(7)]
    weights = np.tile(column_weights, 2 * band_height)
    return np.concatenate([embed_gaussian(r, weights, lambda c: 1e-3 * (np.trace(c) + 1e-3)) for r in regions])
