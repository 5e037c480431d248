"""Datasets without images, built from a result's names and labels.

Two runs are comparable only if their dataset keys are equal, so the key depends on the row order only if nothing
else distinguishes the queries.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from core.arrays import Array
from core.datasets.dataset import JUNK, Dataset
from core.datasets.labels import is_unknown_person
from core.errors import UserError
from core.importers.hints import ResultKind
from core.importers.reconciliation import ReconciledLabels
from core.importers.results import TRANSPOSE_FIX, ImportedResult
from core.importers.subsets import Subset
from core.progress import Progress

_MAX_COMPARED_PAIRS = 50

type Record = tuple[str, str, str]
"""An image's name, person ID and camera."""


def build_label_dataset(
    result: ImportedResult, labels: ReconciledLabels, name: str, progress: Progress
) -> tuple[Dataset, Array, Array]:
    """Return the dataset and the image index of each row and column: -1 for unknown persons and gallery junk."""
    query_count, extra_columns, person_ids = result.queries.size, dict(labels.columns), labels.person_ids
    cameras = extra_columns.pop("camera", [""] * len(person_ids))
    queries = _build_records(result.queries, person_ids[:query_count], cameras[:query_count], result.is_single_table)
    gallery = _build_records(result.gallery, person_ids[query_count:], cameras[query_count:], result.is_single_table)
    names = _resolve_name_collisions(result, queries, gallery, progress)
    if unknown_ids := set(filter(is_unknown_person, set(person_ids))):
        unknown_count = len({names[row] for row, label in enumerate(person_ids) if label in unknown_ids})
        progress.log_info(f"Excluded images labeled 'unknown': {unknown_count:,}.")
    rows = [i for i, label in enumerate(person_ids) if label not in unknown_ids and (i < query_count or label != JUNK)]
    if not rows:
        raise UserError(f"Every image of {result.name} is labeled 'unknown'.", "Provide their person IDs.")
    rows.sort(key=names.__getitem__)
    sorted_names = np.array([names[row] for row in rows], object)
    is_first = np.append(True, sorted_names[1:] != sorted_names[:-1])  # an image in both subsets has two rows
    images = np.full(len(names), -1)
    images[rows] = is_first.cumsum() - 1
    first_rows = np.array(rows)[is_first].tolist()
    columns = {key: [values[row] for row in first_rows] for key, values in extra_columns.items()}
    names, person_ids, cameras = ([values[row] for row in first_rows] for values in (names, person_ids, cameras))
    dataset = Dataset(name, names, person_ids, cameras, columns=columns)
    return dataset, images[:query_count], images[query_count:]


def build_diagonal_dataset(
    result: ImportedResult, name: str, values_hash: str
) -> tuple[Dataset, list[tuple[Array, Array]]]:
    """Return a dataset in which row n and column n are the same identity, and each layer's image indices.

    The image names include `values_hash`, because no other result is known to have the same queries. Row n
    has one person ID in every layer, so that layers from different training seeds do not count as more identities.
    """
    query_count, gallery_size = result.queries.size, result.gallery.size
    if gallery_size < query_count:
        shape = f"{query_count:,} queries but {gallery_size:,} gallery images"
        raise UserError(f"{result.name} has {shape}, so the diagonal cannot contain every match.", TRANSPOSE_FIX)
    records: list[Record] = []
    layers = []
    for trial in range(1, result.layer_count + 1):
        start = len(records)
        for subset in (result.queries, result.gallery):
            for row, image_name in enumerate(subset.names or _format_row_numbers(subset.size), 1):
                records.append((f"trial {trial}/{subset.role} {image_name} ({values_hash[:6]})", str(row), ""))
        layers.append((np.arange(start, start + query_count), np.arange(start + query_count, len(records))))
    names, person_ids, cameras = zip(*records, strict=True)
    return Dataset(name, names, person_ids, cameras), layers


def _resolve_name_collisions(
    result: ImportedResult, queries: list[Record], gallery: list[Record], progress: Progress
) -> list[str]:
    """Return all names. A name in both subsets is one image unless its labels differ; then it gets a role prefix."""
    row_by_name = {record[0]: row for row, record in enumerate(queries)}
    shared = [(row_by_name[record[0]], column) for column, record in enumerate(gallery) if record[0] in row_by_name]
    conflicts = [(row, column) for row, column in shared if queries[row] != gallery[column]]
    camera_conflicts = [(row, column) for row, column in conflicts if queries[row][1] == gallery[column][1]]
    if _has_identical_images(result, camera_conflicts[:_MAX_COMPARED_PAIRS]):
        row, column = camera_conflicts[0]
        raise UserError(
            f"In {result.name}, {queries[row][0]} has camera {queries[row][2]} as a query and {gallery[column][2]} in "
            "the gallery, but the values show that it is one image, which would match itself.",
            "Provide the true cameras, or none.",
        )
    if 2 * len(conflicts) > len(shared):  # each subset numbers its files independently
        prefixed_names = {record[0] for record in queries + gallery}
    else:
        prefixed_names = {queries[row][0] for row, _ in conflicts}
        if shared_count := len(shared) - len(conflicts):
            progress.log_info(f"Queries that are also in the gallery, and never match themselves: {shared_count:,}.")
    subsets = ("query", queries), ("gallery", gallery)
    return [f"{role}/{name}" if name in prefixed_names else name for role, records in subsets for name, _, _ in records]


def _has_identical_images(result: ImportedResult, pairs: list[tuple[int, int]]) -> bool:
    """Whether every pair has equal features, or a score far closer to perfect than any other in its row."""
    if len(pairs) < 3 or result.kind in (ResultKind.RANKS, ResultKind.INDICES):
        return False
    rows, columns = np.transpose(pairs)
    values = np.asarray(result.arrays[0][rows], float)
    with np.errstate(all="ignore"):
        if result.kind is ResultKind.FEATURES:
            return bool((abs(values - result.arrays[1][columns]).max(1) < 1e-3 * abs(values).max(1)).all())
        errors = abs(values - (0 if result.kind is ResultKind.DISTANCES else 1))
        pair_errors, remaining_errors = errors[np.arange(len(rows)), columns], np.sort(errors, axis=1)[:, 1:]
        is_outlier = pair_errors < 1e-2 * remaining_errors.min(1, initial=np.inf)
        return bool(is_outlier.all() and np.ptp(remaining_errors) > 0)


def _build_records(subset: Subset, person_ids: Sequence[str], cameras: Sequence[str], is_shared: bool) -> list[Record]:
    """Generate names if the subset has none. `is_shared` means that both subsets are the same images."""
    if subset.names:
        return list(zip(subset.names, person_ids, cameras, strict=True))
    directory, labels = "image" if is_shared else subset.role, list(zip(person_ids, cameras, strict=True))
    if (is_shared or subset.role == "query") and len(set(labels)) < subset.size:
        names = [f"{directory}/row {number}" for number in _format_row_numbers(subset.size)]
    else:
        names, counts = [], Counter[tuple[str, str]]()
        for person_id, camera in labels:
            counts[person_id, camera] += 1
            camera_text = f", camera {camera}" if camera else ""
            names.append(f"{directory}/person {person_id}{camera_text}, image {counts[person_id, camera]}")
    return list(zip(names, person_ids, cameras, strict=True))


def _format_row_numbers(row_count: int) -> list[str]:
    return [str(number).zfill(len(str(row_count))) for number in range(1, row_count + 1)]
