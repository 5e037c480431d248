"""USL on (rows, columns, values) float features, patch by patch."""

import numpy as np
from sklearn.svm import OneClassSVM


def match_patch(patch, row_of_patches):
    """Return the nearest patch's column and distance."""
    distances = np.linalg.norm(row_of_patches - patch, axis=1)
    return distances.argmin(), distances.min()


def compute_salience(patch, row, references, method):
    matches = np.array([reference[row, match_patch(patch, reference[row])[0]] for reference in references])
    distances = np.linalg.norm(matches - patch, axis=1)
    if method == "knn":
        return np.sort(distances)[(len(references) + 1) // 2 - 1]
    svm = OneClassSVM(gamma=0.07, nu=0.5).fit(matches)
    return distances[np.argmax(matches @ (svm.dual_coef_[0] @ svm.support_vectors_))]


def compute_score(query, gallery, query_salience, gallery_salience, sigma=2.8):
    total = 0
    for row, column in np.ndindex(query.shape[:2]):
        match_column, distance = match_patch(query[row, column], gallery[row])
        similarity = np.exp(-2 * distance**2 / sigma**2)
        total += query_salience[row, column] * gallery_salience[row, match_column] * similarity
    return total
