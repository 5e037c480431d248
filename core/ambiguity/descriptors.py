"""The descriptors of a dataset's images."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, groupby

import cv2
import numpy as np

from core.ambiguity import appearance
from core.ambiguity.measures import BASIC_DESCRIPTORS, Descriptor
from core.ambiguity.modal_hue import compute_modal_hues
from core.arrays import Array
from core.datasets.dataset import Dataset
from core.datasets.images import Images, resize_image
from core.features import copies, quality
from core.parallel import limit_blas_threads, map_in_threads, split_range
from core.progress import SILENT, Progress

NEIGHBOR_FRACTION = 0.03
EXPONENT = 4  # most similarities are between 0.75 and 0.9; this spreads them over [0, 1]
NEIGHBOR_COUNT = 6
MAX_REFERENCES = 4000
_MAX_STACK_BYTES = 2**20


def compute_basic_descriptors(dataset: Dataset, progress: Progress = SILENT) -> dict[str, Array]:
    """The BASIC_DESCRIPTORS, with one row per image. This decodes every image, so it also detects unreadable ones."""
    return dict(zip(BASIC_DESCRIPTORS, _map_stacks(dataset, _describe_hue_and_quality, progress), strict=True))


def compute_appearance_descriptors(dataset: Dataset, progress: Progress = SILENT) -> dict[str, Array]:
    """The other descriptors, which take about twice as long."""
    signatures, checksums, color, texture, embeddings = _map_stacks(dataset, _describe_appearance, progress)
    densities, neighbors = compute_density(embeddings, dataset.person_codes, dataset.camera_codes)
    return {
        Descriptor.COLOR: color,
        Descriptor.TEXTURE: texture,
        Descriptor.DENSITY: densities,
        Descriptor.NEAREST_NEIGHBORS: neighbors,
        Descriptor.DUPLICATES: copies.find_duplicates(signatures, checksums),
    }


def _describe_hue_and_quality(stacks: Iterable[Array]) -> tuple[Array, ...]:
    hues, sizes, resized = [], [], []
    for stack in stacks:
        hues.append(compute_modal_hues(stack))
        sizes += [stack.shape[1:3]] * len(stack)
        resized.append(_resize_stack(stack, quality.IMAGE_SIZE))
    return np.concatenate(hues), quality.compute_quality_metrics(sizes, np.concatenate(resized))


def _describe_appearance(stacks: Iterable[Array]) -> tuple[Array, ...]:
    checksums, appearance_inputs, signature_inputs = [], [], []
    for stack in stacks:
        checksums += list(map(copies.compute_checksum, stack))
        appearance_inputs.append(_resize_stack(stack, appearance.SIZE))
        signature_inputs.append(_resize_stack(stack, quality.IMAGE_SIZE))
    lab = cv2.cvtColor(np.concatenate(appearance_inputs), cv2.COLOR_BGR2Lab).reshape(-1, *appearance.SIZE, 3)
    signatures = copies.compute_signatures(np.concatenate(signature_inputs).reshape(-1, *quality.IMAGE_SIZE, 3))
    color, texture = appearance.compute_color_and_texture(lab)
    return signatures, np.array(checksums), color, texture, appearance.compute_appearance_embeddings(lab)


def _map_stacks(
    dataset: Dataset, describe: Callable[[Iterable[Array]], tuple[Array, ...]], progress: Progress
) -> list[Array]:
    """Apply `describe` to each batch's stacks. Images are stacked, since every small call contends for the GIL."""
    images = Images(dataset)
    batches = split_range(len(images), 64)

    def describe_batch(batch: slice) -> tuple[Array, ...]:
        return describe(_iter_stacks(map(images.read_image, range(batch.start, batch.stop))))

    def fill_batch(batch: slice) -> None:
        for output, values in zip(outputs, describe_batch(batch), strict=True):
            output[batch] = values
        advance()

    with progress.track_task("Describing images", len(batches)) as advance:
        # Preallocated, because concatenating the batches would double the peak memory.
        outputs = [np.empty((len(images), *row.shape[1:]), row.dtype) for row in describe_batch(slice(0, 1))]
        map_in_threads(fill_batch, batches)
    return outputs


def _iter_stacks(images: Iterable[Array]) -> Iterator[Array]:
    """Stack consecutive images of equal shape, up to `_MAX_STACK_BYTES`."""
    for shape, group in groupby(images, np.shape):
        for batch in batched(group, max(1, _MAX_STACK_BYTES // math.prod(shape)), strict=False):
            yield np.stack(batch) if len(batch) > 1 else batch[0][None]


def _resize_stack(stack: Array, size: tuple[int, int]) -> Array:
    """Return the resized images, concatenated vertically. If only the width changes, the rows are independent."""
    if stack.shape[1] == size[0]:
        return resize_image(stack.reshape(-1, *stack.shape[2:]), (len(stack) * size[0], size[1]))
    return np.concatenate([resize_image(image, size) for image in stack])


def compute_density(embeddings: Array, person_codes: Array, camera_codes: Array) -> tuple[Array, Array]:
    """The absolute ambiguity: (images,) densities, and (images, NEIGHBOR_COUNT) nearest references, padded with -1.

    The references are a strided sample of the camera's images, without junk and the image's identity. The density is
    the mean similarity to the nearest NEIGHBOR_FRACTION of them, raised to EXPONENT, or 0 if there are none.
    """
    densities = np.zeros(len(embeddings), np.float32)
    neighbors = np.full((len(embeddings), NEIGHBOR_COUNT), -1, np.int32)
    for camera in np.unique(camera_codes):
        images = np.flatnonzero(camera_codes == camera)
        references = images[person_codes[images] >= 0]
        if len(references):
            references = references[:: -(-len(references) // MAX_REFERENCES)]
            result = _compare_to_references(embeddings, person_codes, images, references)
            densities[images], neighbors[images, : len(references)] = result
    return densities, neighbors


def _compare_to_references(embeddings: Array, codes: Array, images: Array, references: Array) -> tuple[Array, Array]:
    reference_embeddings = embeddings[references]
    top_k = min(len(references), max(NEIGHBOR_COUNT, round(NEIGHBOR_FRACTION * len(references))))

    def process_block(rows: slice) -> tuple[Array, Array]:
        similarity = embeddings[images[rows]] @ reference_embeddings.T
        is_mated = codes[images[rows], None] == codes[references]
        similarity[is_mated] = -1
        nearest = np.argpartition(similarity, -top_k, axis=1)[:, -top_k:]
        nearest = np.take_along_axis(nearest, np.argsort(-np.take_along_axis(similarity, nearest, 1)), 1)
        top_scores = np.take_along_axis(similarity, nearest, 1)
        counts = np.maximum(np.rint(NEIGHBOR_FRACTION * (len(references) - is_mated.sum(axis=1))), 1)
        mean = top_scores.mean(axis=1, where=np.arange(top_k) < counts[:, None])
        return np.clip(mean, 0, 1) ** EXPONENT, np.where(top_scores >= 0, references[nearest], -1)[:, :NEIGHBOR_COUNT]

    with limit_blas_threads():
        densities, neighbors = zip(*map_in_threads(process_block, split_range(len(images), 256)), strict=True)
    return np.concatenate(densities), np.concatenate(neighbors)
