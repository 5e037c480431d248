"""User-supplied hints about a result file. The command line imports this at start-up, so it must not import NumPy."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

DIAGONAL_KEY = "diagonal"
"""The matcher metadata key that marks a run whose true matches were declared to lie on the diagonal."""


class ResultKind(StrEnum):
    DISTANCES = "distances"
    SIMILARITIES = "similarities"
    RANKS = "ranks"
    INDICES = "indices"
    FEATURES = "features"


class FeatureMetric(StrEnum):
    COSINE = "cosine"
    EUCLIDEAN = "euclidean"


class LabelSource(StrEnum):
    """In order of precedence: among equivalent sources, the first determines the labels' spelling."""

    DATASET = "dataset"
    NAMES = "names"
    RESULT = "result"
    LISTS = "lists"


@dataclass(frozen=True)
class ReadOptions:
    """`keys` maps a result field, such as `matrix` or `query_names`, to the key of its array."""

    kind: ResultKind | None
    keys: Mapping[str, str]
    transpose: bool
    query_labels: Path | None
    gallery_labels: Path | None
    ignored: Collection[str] = ()
    feature_columns: tuple[int, int] | None = None
