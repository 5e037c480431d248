"""The layout of a stripe descriptor: (images, SLOT_COUNT, channels), for stripe counts 1, 2, ... concatenated."""

import numpy as np

from core.arrays import Array

MAX_STRIPES = 32
SLOT_COUNT = MAX_STRIPES * (MAX_STRIPES + 1) // 2

_STRIPE_COUNTS = np.repeat(np.arange(1, MAX_STRIPES + 1), np.arange(1, MAX_STRIPES + 1))
_STRIPE_INDICES = np.arange(SLOT_COUNT) - _STRIPE_COUNTS * (_STRIPE_COUNTS - 1) // 2


def get_stripe_slice(stripe_count: int) -> slice:
    return slice(stripe_count * (stripe_count - 1) // 2, stripe_count * (stripe_count + 1) // 2)


def get_stripe_bounds(height: int) -> Array:
    """(2, SLOT_COUNT) each stripe's start row and exclusive stop row."""
    return np.stack([_STRIPE_INDICES, _STRIPE_INDICES + 1]) * height // _STRIPE_COUNTS
