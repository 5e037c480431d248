"""Decodes a stored dataset's images. `core.workspace.run` does not, so that it imports neither OpenCV nor Pillow."""

from collections.abc import Iterable

from core.arrays import Array
from core.datasets.decoding import decode_image
from core.workspace.run import StoredDataset


def load_images(dataset: StoredDataset, indices: Iterable[int]) -> dict[int, Array]:
    files = dataset.read_images(indices)
    return {index: decode_image(content, dataset.labels.names[index]) for index, content in files.items()}
