"""Selection of the training pairs of the co-occurrence models."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Array
from core.matchers.base import Training
from core.matchers.cross_view import assign_view_codes, check_trainable, combine_codes

MAX_SUBSET_SIZE = 2000
"""The maximum number of training images in the query subset and in the gallery subset. Memory is quadratic in it."""


@dataclass(frozen=True, eq=False)
class TrainingPairs:
    """The Cartesian product of the training queries and the training gallery.

    queries, gallery: positions in the `Training` arrays; an image may be in both.
    signs: (queries, gallery) int8: 1 for a positive pair, -1 for a negative pair, 0 for an ignored pair.
    """

    queries: Array
    gallery: Array
    signs: Array

    def split_folds(self, training: Training) -> list[tuple[Array, Array]]:
        """Return (rows, columns) for two random identity-disjoint folds, or [] if either fold lacks a class."""
        person_codes = np.unique(training.people, return_inverse=True)[1]
        fold_codes = (np.random.default_rng(training.seed).permutation(person_codes.max() + 1) % 2)[person_codes]
        rows, columns = fold_codes[self.queries], fold_codes[self.gallery]
        folds = [(np.flatnonzero(rows == code), np.flatnonzero(columns == code)) for code in (0, 1)]
        return folds if all(_has_both_classes(self.signs[np.ix_(*fold)]) for fold in folds) else []


def select_training_pairs(training: Training) -> TrainingPairs:
    """Select cross-camera pairs or, if those lack a class, pairs of any two images."""
    check_trainable(training.people)
    if training.query_camera is not None:
        is_query = training.cameras == training.query_camera
        if _has_both_classes((pairs := _build_pairs(training, is_query, ~is_query, training.cameras)).signs):
            return pairs
    all_images = np.ones(len(training.images), bool)
    return _build_pairs(training, all_images, all_images, assign_view_codes(training.people, training.cameras))


def _build_pairs(training: Training, query_mask: Array, gallery_mask: Array, views: Array) -> TrainingPairs:
    order = _sort_by_priority(training, views)
    queries, gallery = (np.sort(order[mask[order]][:MAX_SUBSET_SIZE]) for mask in (query_mask, gallery_mask))
    is_match = training.people[queries, None] == training.people[gallery]
    signs = np.where(is_match, np.int8(1), np.int8(-1)) * (views[queries, None] != views[gallery])
    return TrainingPairs(queries, gallery, signs)


def _has_both_classes(signs: Array) -> bool:
    return bool((signs > 0).any() and (signs < 0).any())


def _sort_by_priority(training: Training, views: Array) -> Array:
    """Order the training images so that every prefix has many identities, each in several views."""
    rng = np.random.default_rng(training.seed)
    order = rng.permutation(len(views))
    person_codes = np.unique(training.people[order], return_inverse=True)[1]
    shots = _count_previous_occurrences(combine_codes(person_codes, views[order]))
    shot_order = np.argsort(shots, kind="stable")
    order, person_codes, shots = order[shot_order], person_codes[shot_order], shots[shot_order]
    is_single_view = np.bincount(person_codes, shots == 0)[person_codes] < 2
    # Taking each identity's images two at a time preserves positive pairs when the order is truncated.
    pair_indices = _count_previous_occurrences(person_codes) // 2
    return order[np.lexsort((rng.permutation(len(views))[person_codes], pair_indices, is_single_view))]


def _count_previous_occurrences(groups: Array) -> Array:
    order = np.argsort(groups, kind="stable")
    counts = np.empty(len(groups), np.intp)
    counts[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return counts
