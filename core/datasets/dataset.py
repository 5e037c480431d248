"""Datasets, scoring rules and trials."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Literal

import numpy as np

from core.arrays import Array
from core.datasets.encoded_images import ContentDigest, hash_content
from core.datasets.labels import is_unknown_person

JUNK = "-1"
"""The person ID of images that evaluation and training ignore."""
RULE_COLUMNS = ("outfit", "tracklet")
"""The columns that a `Rule` can use. Outfit labels are scoped to a person, tracklet labels to a person and camera."""

_RULE_JSON_KEYS = {
    "pool_identities": "pool_people",
    "exclude_query_camera": "other_cameras",
    "colocated_cameras": "same_place",
    "rank_identities": "count_people",
}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Parallel sequences with one entry per image. All other code refers to an image by its index here.

    names: unique paths relative to the dataset root, with forward slashes.
    person_ids: normalized labels, equal only for the same person.
    cameras: camera labels; "" if unknown.
    encoded_images: the bytes of each image file, or None for results imported without images.
    columns: extra labels by column name, such as `role`, `tracklet` or `outfit`; "" if unknown.
    stored_digest: the digest from a workspace, which avoids hashing the images again.
    """

    name: str
    names: Sequence[str]
    person_ids: Sequence[str]
    cameras: Sequence[str]
    encoded_images: Sequence[bytes] | None = None
    is_synthetic: bool = False
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    stored_digest: ContentDigest | None = None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def title(self) -> str:
        return f"{self.name} (synthetic)" if self.is_synthetic and "synthetic" not in self.name.lower() else self.name

    @cached_property
    def person_codes(self) -> Array:
        """(images,) int32, equal for the same person; -1 for junk."""
        return _encode_labels(self.person_ids, missing=JUNK)

    @cached_property
    def camera_codes(self) -> Array:
        """(images,) int32, equal for the same camera; -1 if unknown."""
        return _encode_labels(self.cameras)

    @cached_property
    def outfit_codes(self) -> Array:
        """(images,) int32, equal for the same outfit of one person; -1 if unknown."""
        return _encode_labels(self.columns.get("outfit", [""] * len(self)))

    @cached_property
    def tracklet_codes(self) -> Array:
        """(images,) int64, equal for the frames of one tracklet. An unlabeled image is a single-frame tracklet."""
        if "tracklet" not in self.columns:
            return np.arange(len(self))
        codes = _encode_labels(self.columns["tracklet"]).astype(np.int64)
        codes = np.where(codes < 0, len(self) + np.arange(len(self)), codes)
        return np.unique(self.person_camera_codes * 2 * len(self) + codes, return_inverse=True)[1]

    @cached_property
    def person_camera_codes(self) -> Array:
        """(images,) int64, equal for the same person in the same camera."""
        pairs = self.person_codes.astype(np.int64) * (len(self) + 1) + self.camera_codes
        return np.unique(pairs, return_inverse=True)[1]

    @cached_property
    def duplicate_codes(self) -> Array:
        """(images,) int64, equal for byte-identical image files. All distinct if there are no files."""
        if self.encoded_images is None:
            return np.arange(len(self))
        stored = self.digest.checksums
        return hash_content(b"", self.encoded_images).checksums if stored is None else stored  # type: ignore[return-value]

    @property
    def serialized_labels(self) -> bytes:
        return json.dumps([list(self.names), list(self.person_ids), list(self.cameras)]).encode()

    @cached_property
    def digest(self) -> ContentDigest:
        return self.stored_digest or hash_content(self.serialized_labels, self.encoded_images)

    @property
    def key(self) -> str:
        """A hash of the names, person IDs, cameras and image bytes, independent of the dataset's location."""
        return self.digest.key

    def with_column(self, name: str, values: Sequence[str]) -> Dataset:
        return replace(self, columns={**self.columns, name: values})

    def collect_person_ids(self, mask: Array) -> set[str]:
        return set(compress(self.person_ids, mask))

    def mask_person_ids(self, person_ids: Collection[str]) -> Array:
        """Return an (images,) bool mask, as the other `mask_` methods do."""
        return _mask_labels(self.person_ids, set(person_ids))

    def mask_unknown_person(self) -> Array:
        return self.mask_person_ids(list(filter(is_unknown_person, set(self.person_ids))))

    def mask_cameras(self, *cameras: str) -> Array:
        """Letter case is ignored."""
        requested = {camera.casefold() for camera in cameras}
        return _mask_labels(self.cameras, {camera for camera in set(self.cameras) if camera.casefold() in requested})

    def mask_role(self, role: str) -> Array:
        """An image may have several roles, as in `query and gallery`."""
        roles = self.columns.get("role", [""] * len(self))
        return _mask_labels(roles, {value for value in set(roles) if role in value.split()})


@dataclass(frozen=True)
class Rule:
    """How a trial's queries are scored. It is stored as JSON and hashed, so append new fields, with defaults.

    pool_identities: rank identities by the mean score of their gallery images, instead of ranking images.
    pool_queries: average the scores of a person's queries from one camera into a single query.
    pool_tracklets: treat each tracklet as one query or candidate, represented by its middle frame.
    outfit: count a match only if its outfit is known to differ from, or equal, the query's; "" for any outfit.
    exclude_query_camera: ignore all gallery images from the query's camera, of any identity.
    colocated_cameras: (query camera, gallery camera) pairs whose images are never compared.
    rank_identities: count distinct identities for the rank of the first match. Precision still counts images.
    within_camera: person IDs are local, so a query is compared only with the gallery of its own camera.
    frame_gap: if positive, a query's gallery is its own camera's images this many frames later.
    frame_stride: with `frame_gap`, the frame numbers of the queries are multiples of this.
    """

    pool_identities: bool = False
    pool_queries: bool = False
    pool_tracklets: bool = False
    outfit: Literal["", "other", "same"] = ""
    exclude_query_camera: bool = False
    colocated_cameras: tuple[tuple[str, str], ...] = ()
    rank_identities: bool = False
    within_camera: bool = False
    frame_gap: int = 0
    frame_stride: int = 0

    @property
    def sentences(self) -> list[str]:
        """One sentence per non-default field, for a protocol description."""
        sentences = (
            (self.pool_tracklets, "Each tracklet counts as one image."),
            (self.pool_queries, "A person's queries from one camera search together."),
            (self.pool_identities, "A gallery person's scores are averaged."),
            (self.outfit, f"Only a match in {'the same' if self.outfit == 'same' else 'another'} outfit counts."),
            (self.exclude_query_camera, "All images of the query's camera are ignored."),
            (self.colocated_cameras, "A query ignores the other camera in its own place."),
            (self.rank_identities, "Ranks count people."),
            (self.within_camera, "A query searches only its own camera."),
            (self.frame_gap, f"A query searches its own sequence {self.frame_gap:,} frames later."),
        )
        return [sentence for is_enabled, sentence in sentences if is_enabled]

    @classmethod
    def from_json(cls, text: str) -> Rule:
        field_names = {key: name for name, key in _RULE_JSON_KEYS.items()}
        rule = cls(**{field_names.get(key, key): value for key, value in json.loads(text).items()})
        return replace(rule, colocated_cameras=tuple((query, gallery) for query, gallery in rule.colocated_cameras))

    def to_json(self) -> str:
        """Serialize only non-default fields, so that adding a field changes no stored hash."""
        changed = {name: value for name, value in asdict(self).items() if value != getattr(Rule, name)}
        return json.dumps({_RULE_JSON_KEYS.get(name, name): value for name, value in changed.items()})


@dataclass(frozen=True, eq=False)
class Trial:
    """One split as arrays of image indices, numbered from 1. Training and test identities are disjoint."""

    number: int
    train: Array
    queries: Array
    gallery: Array
    rule: Rule = Rule()

    @cached_property
    def key(self) -> str:
        """A hash of the queries, gallery and rule. Trials with equal keys on one dataset can be paired by query."""
        content = [np.sort(self.queries).tolist(), np.sort(self.gallery).tolist(), self.rule.to_json()]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:20]


def _mask_labels(labels: Sequence[str], selected: set[str]) -> Array:
    return np.fromiter(map(selected.__contains__, labels), bool, len(labels))


def _encode_labels(labels: Sequence[str], missing: str = "") -> Array:
    codes = {label: code for code, label in enumerate(sorted(set(labels) - {missing}))} | {missing: -1}
    return np.fromiter(map(codes.__getitem__, labels), np.int32, len(labels))
