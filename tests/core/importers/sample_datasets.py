"""Small datasets in several layouts, and random features for their images."""

import numpy as np

from core.datasets.loading import load_dataset
from tests.example_files import write_images

PERSON_IDS = range(1, 13)
LAYOUTS = {
    "viper": [f"cam_{camera}/{person:03}_45.png" for camera in "ab" for person in PERSON_IDS],
    "cuhk01": [f"campus/{person:04}00{shot}.png" for person in PERSON_IDS for shot in (1, 2, 3, 4)],
    "prid": [f"cam_{camera}/person_{person:04}.png" for camera in "ab" for person in (*PERSON_IDS, 201, 202)],
    "three cameras": [
        f"cam{camera}/{person}_{shot}.png" for camera in (1, 2, 3) for person in PERSON_IDS for shot in (1, 2)
    ],
    "market": [
        f"{directory}/{person + offset:04}_c{camera}s1_000001_00.png"
        for directory, offset, cameras in [
            ("bounding_box_train", 50, "12"),
            ("query", 0, "1"),
            ("bounding_box_test", 0, "23"),
        ]
        for person in PERSON_IDS
        for camera in cameras
    ],
    "manifest": [f"all/{person}-{shot}.png" for person in PERSON_IDS for shot in (1, 2, 3)],
}


def write_layout(directory, layout):
    write_images(directory, LAYOUTS[layout])
    if layout == "manifest":
        rows = []
        for person in PERSON_IDS:
            for shot in (1, 2, 3):
                role = "train" if person > 8 else "query" if shot == 3 else "gallery"
                rows.append(f"all/{person}-{shot}.png,{person},{shot},{role},{person % 2}")
        (directory / "manifest.csv").write_text("\n".join(["path,person,camera,role,hat", *rows]))
    return directory


def build_feature_table(directory, seed=0):
    dataset = load_dataset(directory).dataset
    rng = np.random.default_rng(seed)
    identity_features = rng.normal(size=(len(dataset), 6))[dataset.person_codes]
    return {"features": identity_features + rng.normal(size=identity_features.shape), "names": list(dataset.names)}
