"""Metadata of stored runs and datasets, and the result of one trial."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from core import __version__
from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.errors import UserError
from core.ranking.results import Ranking
from core.workspace.database import FORMAT_VERSION

IMPORTED = "imported"
"""The `algorithm` of a run whose scores another program computed."""
UNNAMED_PROTOCOL = "unnamed"
UNPOOLED_QUERIES, UNPOOLED_GALLERY = "given_queries", "given_gallery"
"""Stored names of a trial's image indices before pooling."""
MAX_NAME_LENGTH = 200


def compute_key(*parts: Any) -> str:
    """Hash JSON values and integer arrays."""
    text = json.dumps(parts, sort_keys=True, default=lambda array: _hash_bytes(array.astype("<i8").tobytes()))
    return _hash_bytes(text.encode())[:20]


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def check_name(name: str, kind: str = "run") -> None:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise UserError(f"A {kind}'s name must be one line of 1 to {MAX_NAME_LENGTH} characters.")


class TrialKeys(NamedTuple):
    """Trials with equal `split_key` have the same queries and gallery; with equal `work_key`, the same result."""

    number: int
    split_key: str
    work_key: str


@dataclass(frozen=True)
class RunMetadata:
    """The identity and provenance of a run.

    key: a hash of everything that determines the results. name: unique within the dataset.
    protocol: its description. steps: each post-processing step's settings, in order.
    source_key: a hash of the columns and protocols that were read with the dataset, or "" without images.
    source_read_at: when those were last read; later than `created` if the run was repeated with other columns.
    """

    key: str
    name: str
    dataset_key: str
    algorithm: str
    parameters: dict[str, Any] = field(hash=False)
    protocol: str
    protocol_name: str = UNNAMED_PROTOCOL
    steps: dict[str, dict[str, Any]] = field(default_factory=dict, hash=False)
    tags: dict[str, str | float] = field(default_factory=dict, hash=False)
    scorer_metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    is_transductive: bool = False
    dataset_name: str = ""
    source_key: str = ""
    algorithm_version: int = 0
    seed: int = 0
    ranks_only: bool = False
    format_version: int = FORMAT_VERSION
    product_version: str = __version__
    created: str = field(default_factory=get_timestamp)
    source_read_at: str = ""
    trial_keys: tuple[TrialKeys, ...] = ()
    seconds: float = 0.0

    def __repr__(self) -> str:
        tags = "".join(f", {key}={value}" for key, value in self.tags.items())
        return f"<run '{self.name}' on {self.dataset_name or self.dataset_key}, {self.protocol_name} protocol{tags}>"

    @property
    def file_name(self) -> str:
        """Depends only on the content, so that the files of two workspaces can be merged."""
        return f"{self.dataset_key}-{compute_key(self.key, self.name, self.tags, self.source_key)}.duckdb"

    @property
    def facts(self) -> dict[str, Any]:
        """The public name of `scorer_metadata`, in the API and in the stored `run` table."""
        return self.scorer_metadata

    @property
    def has_protocol_name(self) -> bool:
        return self.protocol_name != UNNAMED_PROTOCOL

    @property
    def base_name(self) -> str:
        """`name` without the number that format 1 appended to make a matcher's run unique across datasets."""
        stem, _, number = self.name.rpartition("-")
        return stem if self.format_version == 1 and self.algorithm != IMPORTED and number.isdigit() else self.name


type RunReference = str | RunMetadata
"""NAME, DATASET/NAME, a run's file name, or its metadata."""


@dataclass(frozen=True, eq=False)
class TrialResult:
    """`arrays` are loaded with the ranking, and `model_arrays` on demand."""

    work_key: str
    trial: Trial
    ranking: Ranking
    seconds: float
    model_arrays: dict[str, Array] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    scorer_metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def unpooled_queries(self) -> Array | None:
        return self.arrays.get(UNPOOLED_QUERIES)

    @property
    def unpooled_gallery(self) -> Array | None:
        return self.arrays.get(UNPOOLED_GALLERY)

    @property
    def unpooled_trial(self) -> Trial:
        queries = self.arrays.get(UNPOOLED_QUERIES, self.trial.queries)
        return replace(self.trial, queries=queries, gallery=self.arrays.get(UNPOOLED_GALLERY, self.trial.gallery))


@dataclass(frozen=True)
class DatasetMetadata:
    """`version_label` distinguishes versions of one dataset within a workspace. It is not stored."""

    key: str
    name: str
    is_synthetic: bool
    has_images: bool
    version_label: str = ""

    @property
    def title(self) -> str:
        title = Dataset(self.name, (), (), (), is_synthetic=self.is_synthetic).title
        return f"{title} ({self.version_label})" if self.version_label else title
