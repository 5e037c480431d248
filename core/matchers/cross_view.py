"""Rules for forming cross-view training pairs, shared by all supervised matchers."""

import numpy as np

from core.arrays import Array
from core.errors import UserError


def is_trainable(person_codes: Array) -> bool:
    """Return whether the labels contain both a positive pair and a negative pair."""
    return 2 <= len(np.unique(person_codes)) < len(person_codes)


def check_trainable(person_codes: Array) -> None:
    if not is_trainable(person_codes):
        raise UserError(
            "This algorithm is supervised: it needs at least two training identities, and two images of one of them, "
            f"but this split has {len(person_codes)} training images of {len(np.unique(person_codes))} identities.",
            "Add training identities, or select an algorithm that needs none: histogram, sdalf, ci or usl.",
        )


def assign_view_codes(person_codes: Array, cameras: Array) -> Array:
    """Return codes from 0; two images may form a pair if their codes differ.

    The codes follow `cameras`, with each unknown camera (-1) unique. If no identity spans two cameras, all differ.
    """
    image_indices = np.arange(len(person_codes))
    codes = np.unique(np.where(cameras < 0, -1 - image_indices, cameras), return_inverse=True)[1]
    return codes if combine_codes(person_codes, codes).max() >= len(np.unique(person_codes)) else image_indices


def combine_codes(groups: Array, codes: Array) -> Array:
    """Return one code from 0 for each distinct (group, code) pair."""
    return np.unique(np.column_stack([groups, codes]), axis=0, return_inverse=True)[1].ravel()
