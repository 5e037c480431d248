"""A dataset's difficulty, independent of any algorithm: the absolute ambiguity of its images."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.measures import Descriptor
from core.analysis.bands import assign_bands
from core.arrays import Array
from core.workspace.run import StoredDataset

LEVELS = ("easy", "medium", "difficult")


@dataclass(frozen=True, eq=False)
class Difficulty:
    """`images` excludes junk. In the methods, `labeled_mask` is False where a label is not a single identity."""

    dataset: StoredDataset
    config: AmbiguityConfig
    images: Array
    ambiguity: Array
    level_counts: Array

    @classmethod
    def from_dataset(cls, dataset: StoredDataset, config: AmbiguityConfig) -> Self:
        """The thresholds of `config` apply only if its measure is the absolute one."""
        if config.measure.descriptor != Descriptor.DENSITY:
            config = AmbiguityConfig.create("absolute")
        images = np.flatnonzero(dataset.labels.person_codes >= 0)
        ambiguity = dataset.get_descriptor(Descriptor.DENSITY)[images].astype(float)
        level_counts = np.bincount(assign_bands(ambiguity, config), minlength=len(LEVELS))
        return cls(dataset, config, images, ambiguity, level_counts)

    def find_extreme_identities(self, count: int, hardest: bool, labeled_mask: Array) -> list[tuple[int, float]]:
        """Return (most typical image, mean ambiguity) of the identities with the highest or lowest mean."""
        images, ambiguity = self.images[labeled_mask[self.images]], self.ambiguity[labeled_mask[self.images]]
        codes = np.unique(self.dataset.labels.person_codes[images], return_inverse=True)[1]
        means = np.bincount(codes, ambiguity) / np.bincount(codes)
        selected = np.argsort(-means if hardest else means, kind="stable")[:count]
        errors = np.abs(ambiguity - means[codes])
        return [(int(images[codes == code][errors[codes == code].argmin()]), float(means[code])) for code in selected]

    def find_nearest_identities(self, image: int, count: int, labeled_mask: Array) -> list[int]:
        """Return the nearest neighbors of `image`, at most one per identity."""
        person_codes = self.dataset.labels.person_codes
        nearest: dict[int, int] = {}
        for neighbor in self.dataset.get_descriptor(Descriptor.NEAREST_NEIGHBORS)[image].tolist():
            if neighbor >= 0:
                nearest.setdefault(person_codes[neighbor] if labeled_mask[neighbor] else -1 - neighbor, neighbor)
        return list(nearest.values())[:count]
