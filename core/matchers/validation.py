"""Cross-validation within the training set."""

from dataclasses import replace

import numpy as np

from core.arrays import Array
from core.matchers.base import Training
from core.postprocess.fusion import compute_standardized_block
from core.ranking.scores import FeatureScores

MIN_IDENTITY_COUNT = 10
"""The minimum number of identities for a meaningful validation."""

_SHARPNESS = 2
_FOLD_COUNT = 3
_MAX_FOLD_SIZE = 300


def select_validation_pairs(training: Training, max_count: int) -> Array:
    """Return (identities, 2) image indices: a query and its true match, from another camera if possible.

    The order is pseudorandom but independent of the trial, so that trials share images and cached features.
    """
    order = np.lexsort((_hash_codes(training.images), _hash_codes(training.people)))
    pairs: list[tuple[int, int]] = []
    for positions in np.split(order, np.flatnonzero(np.diff(training.people[order])) + 1):
        if len(positions) > 1 and len(pairs) < max_count:
            query = positions[np.argmax(training.cameras[positions] == training.query_camera)]
            matches = positions[positions != query]
            pairs.append((query, matches[np.argmax(training.cameras[matches] != training.cameras[query])]))
    return training.images[np.array(pairs, int).reshape(-1, 2)]


def make_folds(training: Training) -> list[tuple[Training, Array]]:
    """Return (training set without the fold's identities, the fold's pairs) per fold, or [] for too few identities."""
    pairs = select_validation_pairs(training, _FOLD_COUNT * _MAX_FOLD_SIZE)
    if len(pairs) < MIN_IDENTITY_COUNT:
        return []
    folds = [pairs[start::_FOLD_COUNT] for start in range(_FOLD_COUNT)]
    return [(_exclude_identities(training, fold), fold) for fold in folds]


def _exclude_identities(training: Training, images: Array) -> Training:
    mask = ~np.isin(training.people, training.people[np.isin(training.images, images)])
    return replace(training, images=training.images[mask], people=training.people[mask], cameras=training.cameras[mask])


def compute_log_ranks(queries: Array, matches: Array) -> Array:
    """Return the (identities,) log soft rank of each query's true match among `matches`, by cosine similarity.

    Near ties count fractionally. Hard ranks would all be 1 for a network that was trained on these identities.
    """
    scores = compute_standardized_block(FeatureScores(queries, matches), slice(None))
    soft_counts = (1 + np.tanh(_SHARPNESS * (scores - np.diag(scores)[:, None]))) / 2
    return np.log(soft_counts.sum(axis=1, dtype=float) + 0.5)  # the true match contributed 0.5


def _hash_codes(codes: Array) -> Array:
    return codes.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
