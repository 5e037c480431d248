"""A small synthetic dataset with injected label errors and duplicates, and two runs on it."""

import cv2
import numpy as np

from core import api

TRUE_LABELS = {"5-3.png": "5", "9-4.png": "9", "12-5.png": "12"}  # the manifest gives these images the next ID
DUPLICATE_IDENTITY = "14", "15"


def create_mislabeled_workspace(example, directory):
    """Create 15 identities with 2 queries and 6 gallery images each, 12 distractors and 4 training images.

    train-0 is a near duplicate of query 2-0, and gallery image 3-3 is an exact duplicate of query 3-0.
    """
    data_directory, rng = directory / "data", np.random.default_rng(0)
    data_directory.mkdir()
    rows = [
        (f"{person}-{shot}.png", person, shot % 4, "query" if shot < 2 else "gallery")
        for person in range(1, 16)
        for shot in range(8)
    ]
    rows += [(f"0-{shot}.png", 0, shot % 4, "gallery") for shot in range(12)]
    rows += [(f"train-{shot}.jpg", 90 + shot // 2, shot, "train") for shot in range(4)]
    sources = sorted(example.rglob("*.png")) or sorted(example.rglob("*.jpg"))
    images = {row[0]: cv2.imread(source) for row, source in zip(rows, sources, strict=False)}
    images |= {"train-0.jpg": images["2-0.png"], "3-3.png": images["3-0.png"]}
    for name, image in images.items():
        cv2.imwrite(data_directory / name, image)
    lines = [
        f"{name},{person + (name in TRUE_LABELS)},{camera},{role},{'red' if person % 2 else 'blue'}"
        for name, person, camera, role in rows
    ]
    (data_directory / "manifest.csv").write_text("\n".join(["path,person,camera,role,coat", *lines]))

    centroids, camera_offsets = rng.normal(size=(16, 600)), rng.normal(size=(4, 600)) / 2
    centroids[0], centroids[15] = 0, centroids[14]
    arrays = {}
    for subset in "query", "gallery":
        names, persons, cameras, _ = map(np.array, zip(*(row for row in rows if row[3] == subset), strict=True))
        arrays[f"{subset}_names"] = names
        arrays[f"{subset}_f"] = centroids[persons] + camera_offsets[cameras] + rng.normal(size=(len(names), 600))
    options = {"dataset": data_directory / "manifest.csv", "workspace": directory / "workspace"}
    api.import_results(arrays, name="features", **options)
    similarities = arrays.pop("query_f") @ arrays.pop("gallery_f").T
    api.import_results(arrays | {"distmat": similarities.max() - similarities}, name="distances", **options)
    return directory / "workspace"
