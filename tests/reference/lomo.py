"""LOMO's kernels, pixel by pixel and window by window."""

import numpy as np


def compute_siltp(gray, radius):
    padded = np.pad(gray, radius, mode="edge").astype(float)
    codes = np.zeros(gray.shape, int)
    for y, x in np.ndindex(gray.shape):
        center = float(gray[y, x])
        for exponent, (dy, dx) in enumerate([(0, 1), (-1, 0), (0, -1), (1, 0)]):
            neighbor = padded[y + radius * (1 + dy), x + radius * (1 + dx)]
            digit = 1 if neighbor < 0.7 * center else 2 if neighbor > 1.3 * center else 0
            codes[y, x] += digit * 3**exponent
    return codes


def compute_maximal_occurrence(codes, code_count):
    tops, lefts = (range(0, length - 9, 5) for length in codes.shape)
    counts = [[np.bincount(codes[y : y + 10, x : x + 10].ravel(), minlength=code_count) for x in lefts] for y in tops]
    return np.max(counts, axis=1)
