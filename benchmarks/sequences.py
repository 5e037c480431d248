"""A run on MOT15 against decoding and inference alone, and the peak memory for an hour of synthetic video."""

import json
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import Timing, print_header, print_row, time_baseline, time_call, time_command
from core.datasets.loading import load_dataset
from core.datasets.sequences.boxes import read_boxes
from core.datasets.sequences.config import BoxSource
from core.datasets.synthetic.street import write_street_sequence

_FRAME_RATE, _FRAME_SIZE, _TRACK_COUNT, _TRACK_FRAMES = 30, (160, 96), 5, 1800


def time_sequences(mot15: Path | None, osnet: Path | None, directory: Path) -> None:
    print_header("Sequences")
    street = write_street_sequence(directory / "street")
    time_command("run", street, "--workspace", directory / "warm")  # compiles the kernels
    if mot15 and osnet:
        timing = time_command("run", mot15, "--model", osnet, "--workspace", directory / "mot15")
        baseline = time_bare_inference(mot15, osnet, directory / "boxes.json")
        print_row("`run MOT15/train --model`", timing, "decoding and inference", baseline)
    video, tracks = _write_video(directory, 3600 * _FRAME_RATE)
    timing = time_command("run", video, "--tracks", tracks, "--workspace", directory / "hour")
    print_row("An hour of video (synthetic), `histogram`", timing, "decoding", time_call(lambda: _decode_video(video)))


def time_bare_inference(mot15: Path, osnet: Path, list_path: Path) -> Timing:
    """Decode the frames that the trial uses, and run the network once on each of its boxes."""
    source = load_dataset(mot15)
    (trial,), boxes_by_path = source.build_trials(), defaultdict(list)
    names = {source.dataset.names[index] for index in np.union1d(trial.queries, trial.gallery)}
    for path in sorted(mot15.glob("*/gt/gt.txt")):
        sequence = path.parents[1]
        for box in read_boxes(path.read_bytes(), str(path), BoxSource.GROUND_TRUTH, []):
            if f"{sequence.name}/{box['frame']:06}_{box['track']}.bmp" in names:
                corners = box["box"].round().clip(0).astype(int).tolist()
                boxes_by_path[f"{sequence}/img1/{box['frame']:06}.jpg"].append(corners)
    list_path.write_text(json.dumps(list(boxes_by_path.items())))
    return time_baseline("extract_crop_features", osnet, list_path)


def _write_video(directory: Path, frame_count: int) -> tuple[Path, Path]:
    """Each frame shows _TRACK_COUNT colored boxes, which are replaced every _TRACK_FRAMES frames."""
    video, tracks, rng = directory / "hour.mp4", directory / "hour.txt", np.random.default_rng(0)
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), _FRAME_RATE, _FRAME_SIZE)
    with tracks.open("w") as file:
        for index in range(frame_count):
            if index % _TRACK_FRAMES == 0:
                frame = cv2.resize(rng.integers(0, 256, (4, 10, 3), np.uint8), _FRAME_SIZE)
            writer.write(frame)
            first_track = index // _TRACK_FRAMES * _TRACK_COUNT
            file.writelines(f"{index + 1},{first_track + n},{32 * n + 1},9,30,80,1\n" for n in range(_TRACK_COUNT))
    writer.release()
    return video, tracks


def _decode_video(video: Path) -> None:
    capture = cv2.VideoCapture(str(video))
    while capture.grab():
        pass
