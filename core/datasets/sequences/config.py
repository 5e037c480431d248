"""The options for reading sequences, and the columns of the resulting dataset."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from core.errors import Option, UserError
from core.progress import SILENT, Progress

DEFAULT_GAP, DEFAULT_STRIDE = 30, 10
LOCAL_PROTOCOLS = REASSOCIATION, WITHIN_CAMERA = "reassociation", "within-camera"
"""The protocols for local IDs, which match within one camera by design."""
GAP_TAG = "gap"
MAX_FRAME = 10**9
FRAME_COLUMN, FRAME_RATE_COLUMN, BOX_SOURCE_COLUMN = "frame", "frame_rate", "box_source"
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts")


class IdScope(StrEnum):
    """Whether equal IDs in two cameras or sequences denote the same person."""

    LOCAL = "local"
    GLOBAL = "global"


class BoxSource(StrEnum):
    """The values of BOX_SOURCE_COLUMN. A MISSED box is ground truth without a detection, and is never ranked."""

    GROUND_TRUTH = "ground truth"
    TRACKER = "tracker"
    DETECTION = "detection"
    FALSE_DETECTION = "false detection"
    MISSED = "missed"


@dataclass(frozen=True)
class SequenceConfig:
    """The fields are the options of the same names, except `stored_gaps`: the gaps of a workspace's runs by origin."""

    tracks: Path | None = None
    detections: bool = False
    stride: int | None = None
    gap: tuple[int, ...] = ()
    ids: IdScope | None = None
    progress: Progress = field(default=SILENT, compare=False)
    stored_gaps: Mapping[str, Collection[int]] = field(default_factory=dict, compare=False)

    def reject_options(self, reason: str, *names: str) -> None:
        """Raise UserError if any option in `names` is set."""
        for name in names:
            if getattr(self, name):
                raise UserError(t"{Option(name)} does not apply, because {reason}.", t"Omit {Option(name)}.")


DEFAULT_CONFIG = SequenceConfig()
