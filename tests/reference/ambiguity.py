"""Reference implementations of the descriptors and ambiguity measures."""

from collections import Counter
from fractions import Fraction

import cv2
import numpy as np


def split_stripes(rows, count):
    return [rows[k * len(rows) // count : (k + 1) * len(rows) // count] for k in range(count)]


def compute_modal_hues(image, count):
    hues = cv2.cvtColor(image, cv2.COLOR_BGR2HSV_FULL)[..., 0]
    counters = [Counter(stripe.ravel().tolist()) for stripe in split_stripes(hues, count)]
    return [min(range(256), key=lambda hue, counter=counter: -counter[hue]) for counter in counters]


def compute_spread_ambiguity(matrix, compute_range=lambda values: max(values) - min(values)):
    """`matrix` is (candidates, stripes)."""
    return 1 - sum(Fraction(compute_range(stripe), 256) for stripe in matrix.T.tolist()) / matrix.shape[1]


def compute_shortest_arc(hues):
    ordered = sorted(hues)
    return 256 - max(np.diff([*ordered, ordered[0] + 256]).tolist())


def compute_stripe_means(values, foreground, count):
    pairs = zip(split_stripes(values, count), split_stripes(foreground, count), strict=True)
    return np.array([stripe[mask].mean(axis=0) for stripe, mask in pairs])


def compute_density(embeddings, person_ids, cameras, image):
    is_reference = (cameras == cameras[image]) & (person_ids != person_ids[image]) & (person_ids >= 0)
    similarities = sorted(embeddings[is_reference] @ embeddings[image], reverse=True)
    return np.mean(similarities[: max(1, round(0.03 * len(similarities)))]) ** 4 if similarities else 0


def compute_appearance_embedding(lab):
    rows, columns = np.nonzero(np.indices((128, 48)).sum(axis=0) % 2 == 0)
    lightness, a, b = lab[rows, columns].T.astype(float)
    chroma_scale = 3 * np.sqrt(np.hypot(a - 128, b - 128) + 1e-3)
    height = (rows // 8 * 8 + 4) / 128

    def compute_bin_weights(positions, count):
        return np.maximum(1 - np.abs(np.clip(positions, 0, count - 1)[:, None] - np.arange(count)), 0)

    weights = np.exp(-0.5 * (((columns + 0.5) / 48 - 0.5) / 0.3) ** 2) * (height >= 0.1) * (height <= 0.9)
    axes = (
        ((height - 0.1) / 0.4, 3),
        (lightness / 255 * 8, 9),
        (2 + (a - 128) / chroma_scale, 5),
        (2 + (b - 128) / chroma_scale, 5),
    )
    counts = np.einsum("p,pz,pl,pa,pb->zlab", weights, *(compute_bin_weights(*axis) for axis in axes)).reshape(3, -1)
    return np.sqrt(counts / counts.sum(axis=1, keepdims=True) / 3).ravel()
