"""The steps' names and settings. A step's name is also its option's name and its setting prefix, as in `rerank.k1`."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

POOL, CENTER_CAMERAS, RERANK = "pool", "centre_cameras", "rerank"
EXPAND_NEIGHBORS, NORMALIZE_SCORES = "expand_neighbors", "normalize_scores"

type Steps = Mapping[str, Mapping[str, Any]]
"""The settings of each selected step, by step name."""


class _StepSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True)


class CameraCenteringSettings(_StepSettings):
    whiten: bool = Field(True, description="in a large gallery, also shrink each camera's highest-variance directions")


class RerankSettings(_StepSettings):
    k1: int = Field(20, ge=1, description="neighborhood size for k-reciprocal neighbors")
    k2: int = Field(6, ge=1, description="nearest images, including itself, over which an encoding is averaged")
    original_weight: float = Field(0.3, ge=0, le=1, alias="lambda", description="weight of the original distance")


class NeighborExpansionSettings(_StepSettings):
    gallery_k: int = Field(10, ge=1, le=100, description="gallery neighbors per gallery image, including itself")
    query_k: int = Field(5, ge=0, le=100, description="gallery neighbors that are added to each query")
    alpha: float = Field(3, ge=0, le=100, description="a neighbor's weight is its cosine to this power")


class ScoreNormalizationSettings(_StepSettings):
    cohort_k: int = Field(5, ge=1, le=1000, description="nearest cohort images whose cosines are averaged")
    cohort_size: int = Field(3000, ge=10, le=100_000, description="maximum number of training images in the cohort")


STEP_SETTINGS: dict[str, type[BaseModel]] = {
    CENTER_CAMERAS: CameraCenteringSettings,
    EXPAND_NEIGHBORS: NeighborExpansionSettings,
    NORMALIZE_SCORES: ScoreNormalizationSettings,
    RERANK: RerankSettings,
}
STEP_LABELS = {
    CENTER_CAMERAS: "centred",
    EXPAND_NEIGHBORS: "expanded",
    NORMALIZE_SCORES: "normalized",
    RERANK: "re-ranked",
}
STEP_VERSIONS = {POOL: 1, CENTER_CAMERAS: 1, EXPAND_NEIGHBORS: 1, NORMALIZE_SCORES: 1, RERANK: 1}
"""Part of the run key. Increment a step's version when its scores change."""


def select_steps(options: object) -> list[str]:
    """Return the names of the steps that `options` enables, in the order in which they apply."""
    return [name for name in STEP_SETTINGS if getattr(options, name)]
