"""Lazy access to a dataset's image files, and their content hashes."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from core.arrays import Array


class EncodedImages(Sequence[bytes]):
    """The bytes of each image file, read on demand. Thread-safe, and fastest in index order."""

    fingerprint: str | None = None
    """A hash of the files' paths, sizes and timestamps, if these detect changes without reading the files."""

    @property
    def is_snapshot(self) -> bool:
        """Whether the images are a private copy, which cannot change and is small enough to store in seconds."""
        return False

    @abstractmethod
    def read_image(self, index: int) -> bytes: ...

    def read_images(self, indices: Iterable[int]) -> dict[int, bytes]:
        """Read a few images by random access."""
        return {index: self.read_image(index) for index in indices}

    def __getitem__(self, index: Any) -> Any:
        return self.read_image(range(len(self))[index])

    def __reduce__(self) -> tuple[type, tuple[list[bytes]]]:
        """Pickle as a list of bytes, because a remote worker cannot access the files."""
        return list, (list(self),)


@dataclass(frozen=True, eq=False)
class ContentDigest:
    """`key` hashes a dataset's labels and images. `checksums` is (images,) int64, or None without images."""

    key: str
    checksums: Array | None


def compute_checksum(encoded_image: bytes) -> int:
    return int.from_bytes(hashlib.sha256(encoded_image).digest()[:8], signed=True)


def hash_content(serialized_labels: bytes, encoded_images: Iterable[bytes] | None) -> ContentDigest:
    """Hash a dataset in one pass. Stored workspaces depend on the exact key, so the algorithm must not change."""
    hasher, checksums = hashlib.sha256(serialized_labels), []
    for encoded_image in encoded_images or ():
        hasher.update(len(encoded_image).to_bytes(8))
        hasher.update(encoded_image)
        checksums.append(compute_checksum(encoded_image))
    return ContentDigest(hasher.hexdigest()[:20], None if encoded_images is None else np.array(checksums, np.int64))
