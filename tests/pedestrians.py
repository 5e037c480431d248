"""Small synthetic datasets for the tests of features and matchers."""

from functools import cache

import cv2
import numpy as np

from core.datasets.dataset import Dataset
from core.datasets.synthetic.appearance import sample_appearance
from core.datasets.synthetic.cameras import CAMERAS, render_image


@cache
def render_pedestrian(person, shot=0):
    """Return a cached 128 x 48 BGR image; copy it before modifying it. Shots alternate between two cameras."""
    appearance = sample_appearance(np.random.default_rng(person))
    return render_image(appearance, CAMERAS[shot % 2], np.random.default_rng([person, shot]))


def make_dataset(images, person_ids=None, cameras=None):
    """By default, each image has its own identity and an unknown camera."""
    count = len(images)
    return Dataset(
        "synthetic",
        [f"{index}.png" for index in range(count)],
        [str(person) for person in (range(count) if person_ids is None else person_ids)],
        [""] * count if cameras is None else [str(camera) for camera in cameras],
        [cv2.imencode(".png", image)[1].tobytes() for image in images],
        is_synthetic=True,
    )


def compare_all_pairs(compare, records, value_count, dtype=np.float32):
    """Run a pair kernel on all pairs of `records`, and return (records, records, value_count)."""
    records = np.stack(records)
    out = np.empty((len(records) ** 2, value_count), dtype)
    compare(records, records, np.argwhere(np.ones((len(records),) * 2)), out)
    return out.reshape(len(records), len(records), value_count)
