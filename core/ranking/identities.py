"""The identities of gallery images, as a watch list would know them."""

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset

DISTRACTOR_ID = "0"


def get_identity_codes(dataset: Dataset, queries: Array) -> Array:
    """(images,) person codes in which each distractor is a separate identity.

    Benchmarks label all distractors DISTRACTOR_ID. If one of `queries` has that ID, it is an ordinary identity.
    """
    codes = dataset.person_codes
    if DISTRACTOR_ID not in dataset.person_ids:
        return codes
    distractor_code = codes[dataset.person_ids.index(DISTRACTOR_ID)]
    if (codes[queries] == distractor_code).any():
        return codes
    return np.where(codes == distractor_code, codes.max() + 1 + np.arange(len(codes)), codes).astype(np.int32)


def renumber_by_appearance(codes: Array) -> Array:
    """Replace `codes` with consecutive integers from 0, in order of first appearance."""
    _, first_indices, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indices))[inverse]


def mark_first_occurrences(codes: Array) -> Array:
    """A (queries, candidates) mask of the first occurrence of each code in its row. Padding (-1) is never marked."""
    keys = np.sort(codes.astype(np.int64) << 16 | np.arange(codes.shape[1]), axis=1)
    is_first = np.empty(codes.shape, bool)
    np.put_along_axis(is_first, keys & 0xFFFF, np.diff(keys >> 16, axis=1, prepend=-1) > 0, axis=1)
    return is_first
