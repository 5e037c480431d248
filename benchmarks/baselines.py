"""Minimal scripts that serve as baselines for the commands. Each function imports only what it needs.

python -m benchmarks.baselines FUNCTION ARGUMENT...
"""

import sys
from pathlib import Path


def load_typer() -> None:
    import typer  # noqa: F401


def decode_images(directory: str | Path) -> None:
    import cv2

    for path in Path(directory).rglob("*.*"):
        if path.suffix in (".bmp", ".png", ".jpg"):
            cv2.imread(path)


def extract_crop_features(model_path: str, list_path: str) -> None:
    """Run an ImageNet-normalized 256x128 model on all cores, with the fastest threading and batch size that we found.

    `list_path` is a JSON list of [image path, boxes]. A box is [left, top, right, bottom]; null is the image's edge.
    """
    import json
    import os
    from concurrent.futures import ThreadPoolExecutor
    from itertools import batched

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import cv2
    import numpy as np
    import onnxruntime
    from PIL import Image

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])
    mean, std = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)[..., None, None]

    def resize_crop(crop: np.ndarray) -> np.ndarray:
        if crop.shape[0] <= 256 and crop.shape[1] <= 128:
            return cv2.resize(crop, (128, 256))
        return np.asarray(Image.fromarray(crop).resize((128, 256), Image.Resampling.BILINEAR))  # anti-aliased

    def extract_features(items: tuple) -> list:
        crops, features = [], []
        for path, boxes in items:
            image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
            crops += [resize_crop(image[box[1] : box[3], box[0] : box[2]]) for box in boxes]
        for batch in batched(crops, 4, strict=False):
            planes = np.stack(batch).transpose(0, 3, 1, 2).astype(np.float32, order="C")
            features += session.run(None, {session.get_inputs()[0].name: (planes - mean) / std})
        return features

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        list(pool.map(extract_features, batched(json.loads(Path(list_path).read_text()), 8, strict=False)))


def sort_scores(features_path: str | Path) -> None:
    """Multiply the features and sort each row, in blocks that fit in memory. No metric is computed."""
    import numpy as np

    with np.load(features_path) as arrays:
        queries, gallery = arrays["query_f"], arrays["gallery_f"]
    for start in range(0, len(queries), 256):
        np.argsort(-queries[start : start + 256] @ gallery.T)


def read_candidates(workspace: str | Path) -> None:
    import duckdb

    for path in Path(workspace).glob("runs/*.duckdb"):
        duckdb.connect(path, read_only=True).execute("FROM answers").df()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
