"""Color Invariants' three distances, with SciPy's assignment."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from tests.reference.sdalf import compute_bhattacharyya


def compute_distances(first, second):
    costs = 1 - first["contexts"].T.astype(float) @ second["contexts"]
    histograms = [compute_bhattacharyya(a, b) for a, b in zip(first["histograms"], second["histograms"], strict=True)]
    covariances = np.linalg.norm(first["covariances"] - second["covariances"], axis=1)
    return costs[linear_sum_assignment(costs)].mean(), np.mean(histograms), covariances.sum()
