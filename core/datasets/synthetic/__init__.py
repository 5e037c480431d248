"""Synthetic pedestrians for the demo, tests and benchmarks. No real person is depicted."""

from pathlib import Path

import cv2
import numpy as np

from core.datasets.dataset import Dataset
from core.datasets.protocols import build_camera_protocol
from core.datasets.source import SYNTHETIC_MARKER, SYNTHETIC_NAME, Source
from core.datasets.synthetic.appearance import sample_appearance
from core.datasets.synthetic.cameras import CAMERAS, render_image


def synthetic_source(identity_count: int = 400, seed: int = 0) -> Source:
    """Generate one 128x48 image of each identity from each of two cameras."""
    appearances = [sample_appearance(np.random.default_rng([seed, person])) for person in range(identity_count)]
    digit_count = max(4, len(str(identity_count)))
    names, person_ids, cameras, encoded_images = [], [], [], []
    for camera_number, camera in enumerate(CAMERAS, 1):
        for person, appearance in enumerate(appearances):
            image = render_image(appearance, camera, np.random.default_rng([seed, person, camera_number]))
            names.append(f"{camera.name}/{person + 1:0{digit_count}}.png")
            person_ids.append(str(person + 1))
            cameras.append(camera.name)
            encoded_images.append(cv2.imencode(".png", image)[1].tobytes())
    dataset = Dataset(SYNTHETIC_NAME, names, person_ids, cameras, encoded_images, is_synthetic=True)
    return Source("synthetic", build_camera_protocol(dataset))


def write_dataset(source: Source, directory: Path | str) -> Path:
    """Write a synthetic dataset as one directory per camera, with the `SYNTHETIC_MARKER` file."""
    directory, dataset = Path(directory).expanduser(), source.dataset
    for name, content in zip(dataset.names, dataset.encoded_images or (), strict=True):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    (directory / SYNTHETIC_MARKER).write_text("These pedestrians were drawn by ReID Lens. None of them exists.\n")
    return directory
