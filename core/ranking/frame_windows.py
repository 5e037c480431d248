"""Per-query galleries for `Rule.frame_gap`. Time and memory are linear in the length of a sequence.

A query's window is its row of a (queries, width) array of positions in the trial's gallery, padded with -1.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.datasets.sequences.reassociation import get_frame_keys
from core.errors import UserError
from core.parallel import limit_blas_threads, map_in_threads, split_range
from core.ranking.kernels import MatchFilter
from core.ranking.scores import FeatureScores, MatrixScores, Scores

MAX_WINDOW_ENTRIES = 200_000_000
_BLOCK_ROWS = 128


def find_windows(dataset: Dataset, trial: Trial) -> Array:
    keys, positions = get_frame_keys(dataset), np.flatnonzero(dataset.person_codes[trial.gallery] >= 0)
    positions = positions[np.argsort(keys[trial.gallery[positions]], kind="stable")]
    gallery_keys, later_keys = keys[trial.gallery[positions]], keys[trial.queries] + trial.rule.frame_gap
    starts, stops = (np.searchsorted(gallery_keys, later_keys, end).astype(np.int32) for end in ("left", "right"))
    width = int((stops - starts).max(initial=1))
    if width * len(starts) > MAX_WINDOW_ENTRIES:
        cause = f"{dataset.name} has {len(starts):,} queries and up to {width:,} boxes in a frame, whose product"
        raise UserError(f"{cause} exceeds the limit of {MAX_WINDOW_ENTRIES:,}.", "Increase the stride.")
    indices = starts[:, None] + np.arange(width, dtype=np.int32)
    return np.append(positions, -1).astype(np.int32)[np.where(indices < stops[:, None], indices, -1)]


def build_window_filter(dataset: Dataset, trial: Trial, windows: Array) -> MatchFilter:
    """Build the filter whose columns are those of `windows`. A query whose match is alone in its frame is skipped."""
    width, sizes = windows.shape[1], (windows >= 0).sum(axis=1)
    codes = np.append(dataset.person_codes[trial.gallery], -2)
    rows, columns = np.nonzero(codes[windows] == dataset.person_codes[trial.queries, None])
    return MatchFilter(
        offsets=np.searchsorted(rows, np.arange(len(windows) + 1)),
        columns=np.ascontiguousarray(columns),
        is_excluded=sizes[rows] < 2,
        junk_columns=np.empty(0, np.intp),
        camera_columns=np.arange(width),
        camera_spans=np.column_stack([sizes, np.full_like(sizes, width)]),  # the padding
    )


def gather_scores(scores: Scores, windows: Array) -> MatrixScores:
    """Return the scores at `windows`. Features are compared only with the frames that a block of queries needs."""
    matrix = np.empty(windows.shape, scores.dtype)

    def fill_rows(rows: slice) -> None:
        columns = windows[rows].clip(0)
        if isinstance(scores, FeatureScores):
            used, columns = np.unique(columns, return_inverse=True)
            block = replace(scores, gallery=scores.gallery[used]).compute_block(rows)
        else:
            block = scores.compute_block(rows)
        matrix[rows] = np.where(windows[rows] >= 0, np.take_along_axis(block, columns, axis=1), 0)

    with limit_blas_threads():
        map_in_threads(fill_rows, split_range(len(windows), _BLOCK_ROWS))
    return MatrixScores(matrix, scores.higher_is_better, metric=getattr(scores, "metric", ""))


def iter_window_groups(windows: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the rows of the queries that share a non-empty window, and that window without its padding."""
    order = np.argsort(windows[:, 0], kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(windows[order, 0])) + 1):
        if len(rows) and (window := windows[rows[0]])[0] >= 0:
            yield rows, window[window >= 0]
