"""A harder synthetic dataset: four cameras, two shots per camera, rain blur and a few label errors."""

from dataclasses import replace
from itertools import product

import cv2
import numpy as np

from core.datasets.dataset import Dataset
from core.datasets.protocols import build_camera_protocol
from core.datasets.source import Source
from core.datasets.synthetic.appearance import sample_appearance
from core.datasets.synthetic.cameras import CAMERAS, render_image
from core.datasets.variants import build_source

_CAMERAS = (
    replace(CAMERAS[0], name="gate"),
    replace(CAMERAS[1], name="library"),
    replace(CAMERAS[0], name="square", gain=(1.06, 1.0, 0.94), rear_view_rate=0.6),
    replace(CAMERAS[1], name="underpass", gain=(0.62, 0.76, 0.88), gamma=1.25),
)
_SHOT_COUNT = 2
_RAIN_RATE = 0.25
_LABEL_ERROR_COUNT = 4


def campus_source(identity_count: int = 100, seed: int = 1) -> Source:
    """Generate the dataset. Its `weather` column marks the images that are blurred by rain."""
    appearances = [sample_appearance(np.random.default_rng([seed, person])) for person in range(identity_count)]
    names, person_ids, cameras, weather, encoded_images = [], [], [], [], []
    for (number, camera), person, shot in product(enumerate(_CAMERAS, 1), range(identity_count), range(_SHOT_COUNT)):
        rng = np.random.default_rng([seed, person, number, shot])
        image, is_rainy = render_image(appearances[person], camera, rng), rng.random() < _RAIN_RATE
        names.append(f"{camera.name}/{person + 1:04}_{shot + 1}.png")
        person_ids.append(str(person + 1))
        cameras.append(camera.name)
        weather.append("rain" if is_rainy else "dry")
        if is_rainy:
            image = cv2.GaussianBlur(image, (0, 0), 5)
        if camera.name == "underpass":  # varying illuminant color
            image = (image * rng.uniform(0.35, 1.65, 3)).clip(0, 255).astype(np.uint8)
        encoded_images.append(cv2.imencode(".png", image)[1].tobytes())
    second_shots = np.arange(1, len(names), _SHOT_COUNT)
    for index in np.random.default_rng(seed).choice(second_shots, _LABEL_ERROR_COUNT, replace=False):
        person_ids[index] = str(int(person_ids[index]) % identity_count + 1)
    dataset = Dataset("Synthetic campus", names, person_ids, cameras, encoded_images, is_synthetic=True)
    return build_source("synthetic", [build_camera_protocol(dataset.with_column("weather", weather))])
