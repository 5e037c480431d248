"""An exported model's time per image, against the original network at the run's settings."""

import statistics
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import Timing, print_header, print_row, time_call
from core import api
from core.export.model import build_model
from core.networks.onnx_network import create_session
from core.pipeline.replay import Replay
from core.workspace.workspace import Workspace

_IMAGE_COUNT, _REPEATS = 64, 9


def time_exported_model(dataset: Path, model: Path, workspace: Path) -> None:
    """Both sides use one thread, start from resized uint8 images, and alternate."""
    print_header("Exported model")
    options = {"model": model, "trials": 1, "workspace": workspace}
    for settings in {}, {"mirror": True}:
        (run,) = api.run(dataset, centre_cameras=True, normalize_scores=True, settings=settings, **options)
        time_model(Replay(Workspace(workspace).get_run(run)), workspace / "exported.onnx")


def time_model(replay: Replay, path: Path) -> None:
    path.write_bytes(build_model(replay))
    session, network = create_session(path, "CPUExecutionProvider"), replay.matcher.extractor.network
    metadata, indices = replay.matcher.get_metadata(), replay.trial.queries[:_IMAGE_COUNT]
    images = np.stack([replay.images.read_image(index, network.size)[..., ::-1] for index in indices])
    cameras = replay.dataset.camera_codes[indices].astype(np.int64)

    def run_original(size: int) -> None:
        for start in range(0, len(images), size):
            batch = images[start : start + size]
            for view in (batch, batch[:, :, ::-1]) if metadata["mirror"] else (batch,):
                network.extract_features(view, metadata["convention"])

    def run_exported(size: int) -> None:
        for start in range(0, len(images), size):
            session.run(None, {"images": images[start : start + size], "camera": cameras[start : start + size]})

    for size in 1, 4, 32:
        seconds = [[time_call(partial(f, size)).seconds for f in (run_exported, run_original)] for _ in range(_REPEATS)]
        exported, original = (Timing(statistics.median(column)) for column in zip(*seconds, strict=True))
        label = f"{len(images)} images, centred and normalized{', flipped' * metadata['mirror']}, batches of {size}"
        print_row(label, exported, "the original network", original)
