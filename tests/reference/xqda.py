"""XQDA from every pair's difference, in the full feature space."""

from itertools import combinations

import numpy as np


def compute_distances(features, person_ids, views, queries, gallery, ridge=1e-3):
    scatters = {True: [], False: []}
    for a, b in combinations(range(len(features)), 2):
        if views[a] != views[b]:
            difference = features[a].astype(float) - features[b]
            scatters[person_ids[a] == person_ids[b]].append(np.outer(difference, difference))
    intra = np.mean(scatters[True], axis=0) + ridge * np.eye(features.shape[1])
    extra = np.mean(scatters[False], axis=0)
    ratios, directions = np.linalg.eig(np.linalg.inv(intra) @ extra)
    basis = directions[:, ratios.real > 1].real
    metric = np.linalg.inv(basis.T @ intra @ basis) - np.linalg.inv(basis.T @ extra @ basis)
    return np.array([[(q - g) @ basis @ metric @ basis.T @ (q - g) for g in gallery] for q in queries])
