"""Nearest-neighbor search results, as FAISS returns them: gallery indices beside their sorted scores."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from core.arrays import Array
from core.errors import Option, UserError
from core.importers.bundle import ArrayBundle
from core.importers.hints import ReadOptions, ResultKind
from core.importers.keys import resolve_field
from core.importers.lazy_array import LazyArray

_SAMPLE_ROW_COUNT = 64
_MIN_SORTED_STEPS = 24  # below this many strict increases, rows may be sorted by chance


@dataclass(frozen=True)
class NeighborLists:
    """(queries, k) arrays, best first. An index of -1 is padding. `kind` follows from the order of `scores`."""

    indices: LazyArray
    scores: LazyArray
    kind: ResultKind


def find_neighbor_lists(bundle: ArrayBundle, options: ReadOptions) -> NeighborLists | None:
    """Recognize the pair by its values, since its keys vary: `D` and `I`, `distances` and `indices` or `labels`."""
    if options.kind is ResultKind.FEATURES or options.keys.keys() & {"features", "query_f", "gallery_f"}:
        return None
    matrices = [array for array in bundle.arrays.values() if len(array.shape) == 2 and not array.is_vector]
    features = [array for array in matrices if resolve_field(array.key) in ("features", "query_f", "gallery_f")]
    requested = options.keys.get("matrix", "").casefold()
    if features and not (options.kind or requested):
        return None
    for indices, scores in permutations([array for array in matrices if array not in features][:8], 2):
        if indices.shape == scores.shape and requested in ("", indices.key.casefold(), scores.key.casefold()):
            index_sample, score_sample = (_load_sample(array, options.transpose) for array in (indices, scores))
            if requested == scores.key.casefold() and score_sample.size < _MIN_SORTED_STEPS:
                continue  # so few values may be sorted by chance
            if _are_indices(index_sample) and (kind := _infer_sorted_kind(score_sample)):
                return NeighborLists(indices, scores, kind)
    return None


def check_rows_are_unsorted(name: str, values: LazyArray, matrix: Array) -> None:
    sample = np.asarray(matrix[:: max(1, len(matrix) // _SAMPLE_ROW_COUNT)][:, :1000], float)
    if len(sample) > 2 and _infer_sorted_kind(sample) and (sample[:, 1:] != sample[:, :-1]).sum() >= _MIN_SORTED_STEPS:
        raise UserError(
            f"Every row of {values} in {name} is sorted, so its columns are ranks and not gallery images.",
            "Add the array of gallery indices that the search returned with it, or save the unsorted matrix.",
        )


def normalize_indices(name: str, array: LazyArray, indices: Array, gallery_size: int) -> Array:
    """Return 0-based indices with at most `gallery_size` columns, padded with -1."""
    lowest, highest = indices.min(initial=gallery_size, where=indices >= 0), indices.max()
    is_one_based = lowest > 0 and highest == gallery_size
    if highest >= gallery_size + is_one_based or not _are_indices(indices):
        raise UserError(
            f"{array} in {name} does not contain indices: each row must list distinct indices of the "
            f"{gallery_size:,} gallery images, best first.",
            "Save row numbers, not IDs, with the labels or names of the full gallery.",
            t"Check {Option('kind')}.",
        )
    if lowest > 0 and not is_one_based and ".mat" in name:
        raise UserError(f"{array} in {name} may count from 0 or from 1.", "Save 0-based indices as .npz.")
    return np.maximum(indices[:, :gallery_size].astype(np.int64) - is_one_based, -1)


def unsort_scores(indices: Array, scores: Array) -> Array:
    """Every row of `indices` must be a permutation."""
    matrix = np.empty(indices.shape, scores.dtype)
    np.put_along_axis(matrix, indices, scores[:, : indices.shape[1]], axis=1)
    return matrix


def _load_sample(array: LazyArray, transpose: bool) -> Array:
    values = array.load().T if transpose else array.load()
    sample = values[:: max(1, len(values) // _SAMPLE_ROW_COUNT)]
    return np.asarray(sample, float) if values.dtype.kind in "fiu" else np.full((1, 2), np.nan)


def _are_indices(values: Array) -> bool:
    """Whether each row has distinct non-negative integers, apart from padding."""
    ordered = np.sort(values, axis=1)
    has_duplicates = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any()
    return bool(not has_duplicates and ((values >= -1) & (values == values.round())).all())


def _infer_sorted_kind(scores: Array) -> ResultKind | None:
    is_ascending, is_descending = (scores[:, 1:] >= scores[:, :-1]).all(), (scores[:, 1:] <= scores[:, :-1]).all()
    if is_ascending == is_descending:
        return None
    return ResultKind.DISTANCES if is_ascending else ResultKind.SIMILARITIES
