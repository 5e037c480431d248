"""A short synthetic sequence in the MOTChallenge layout. People cross a street whose lighting varies along it."""

from pathlib import Path

import cv2
import numpy as np

from core.datasets.sequences.config import DEFAULT_STRIDE
from core.datasets.source import SYNTHETIC_MARKER
from core.datasets.synthetic.appearance import sample_appearance
from core.datasets.synthetic.cameras import CAMERAS, render_image
from core.datasets.synthetic.pedestrian import HEIGHT, WIDTH

_FRAME_HEIGHT, _FRAME_WIDTH, _FRAME_RATE = 320, 960, 10
_TRACK_FRAMES, _FRAMES_BETWEEN_TRACKS = 120, 12


def write_street_sequence(directory: Path, track_count: int = 40, seed: int = 2) -> Path:
    """Write the ground truth and every frame at the default stride. The frames between them are not rendered."""
    rng = np.random.default_rng(seed)
    tracks = [(sample_appearance(rng), rng.integers(_FRAME_HEIGHT - HEIGHT)) for _ in range(track_count)]
    lighting = np.linspace((0.7, 0.85, 1.1), (1.1, 0.95, 0.8), _FRAME_WIDTH)
    rows = []
    for name in ("img1", "gt"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    for number in range(DEFAULT_STRIDE, track_count * _FRAMES_BETWEEN_TRACKS + _TRACK_FRAMES, DEFAULT_STRIDE):
        frame = np.full((_FRAME_HEIGHT, _FRAME_WIDTH, 3), 160, np.uint8)
        for track, (appearance, top) in sorted(enumerate(tracks), key=lambda item: item[1][1]):  # back to front
            if 0 <= (progress := (number - track * _FRAMES_BETWEEN_TRACKS) / _TRACK_FRAMES) <= 1:
                left = round((progress if track % 2 else 1 - progress) * (_FRAME_WIDTH - WIDTH))
                frame[top : top + HEIGHT, left : left + WIDTH] = render_image(appearance, CAMERAS[0], rng)
                rows.append(f"{number},{track + 1},{left + 1},{top + 1},{WIDTH},{HEIGHT},1\n")
        content = cv2.imencode(".jpg", (frame * lighting).clip(0, 255).astype(np.uint8))[1]
        (directory / "img1" / f"{number:06}.jpg").write_bytes(content.tobytes())
    (directory / "gt" / "gt.txt").write_text("".join(rows))
    (directory / "seqinfo.ini").write_text(f"[Sequence]\nframeRate={_FRAME_RATE}\n")
    (directory / SYNTHETIC_MARKER).touch()
    return directory
