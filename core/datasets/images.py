"""Access to a dataset's decoded images."""

from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from core.array_cache import ArrayCache
from core.arrays import Array
from core.datasets.dataset import Dataset
from core.datasets.decoding import decode_image
from core.parallel import limit_blas_threads, map_in_threads, split_range
from core.progress import SILENT, Progress


def resize_image(image: Array, size: tuple[int, int]) -> Array:
    """Resize to `size` (height, width)."""
    if image.shape[:2] == size:
        return image
    interpolation = cv2.INTER_AREA if image.shape[0] > size[0] else cv2.INTER_LINEAR
    return cv2.resize(image, size[::-1], interpolation=interpolation)


class Images:
    """A matcher's view of a dataset: pixels and cameras, without person IDs."""

    def __init__(self, dataset: Dataset, cache: ArrayCache | None = None, progress: Progress = SILENT) -> None:
        self.cache, self.progress = cache or ArrayCache(), progress
        self.names, self.camera_codes = dataset.names, dataset.camera_codes
        self._encoded_images = dataset.encoded_images or ()
        self._decode = getattr(self._encoded_images, "decode_image", decode_image)

    def __len__(self) -> int:
        return len(self.names)

    def read_image(self, index: int, size: tuple[int, int] | None = None) -> Array:
        """Decode one image as uint8 BGR, optionally resized to `size` (height, width)."""
        image = self._decode(self._encoded_images[index], self.names[index])
        return image if size is None else resize_image(image, size)

    def describe(self, feature: Callable[[Array], Array], indices: Array, size: tuple[int, int] | None = None) -> Array:
        """Apply `feature` to each image in parallel and stack the results. `indices` must not be empty."""

        def fill_rows(rows: slice) -> None:
            for row in range(rows.start, rows.stop):
                descriptors[row] = feature(self.read_image(indices[row], size))

        with limit_blas_threads():
            first = feature(self.read_image(indices[0], size))
            descriptors = np.empty((len(indices), *first.shape), first.dtype)
            map_in_threads(fill_rows, split_range(len(indices), 16))
        return descriptors

    @cached_property
    def median_size(self) -> tuple[int, int]:
        """The median (height, width) of an evenly spaced sample."""
        sample = range(0, len(self), max(1, len(self) // 50))
        height, width = np.median([self.read_image(index).shape[:2] for index in sample], axis=0)
        return int(height), int(width)
