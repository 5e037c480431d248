"""Which gallery images are a query's true matches, and which the protocol excludes from its ranking."""

import numpy as np

from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.errors import Option, UserError
from core.ranking.kernels import MatchFilter

MAX_MATED_PAIRS = 50_000_000


def build_match_filter(dataset: Dataset, trial: Trial) -> MatchFilter:
    """Build the filter whose columns are gallery images.

    It excludes junk and the rule's excluded cameras. Within the query's identity it also excludes duplicates of the
    query, its tracklet, outfits that the rule excludes and, if there are several cameras, its camera.
    """
    query_codes, gallery_codes = dataset.person_codes[trial.queries], dataset.person_codes[trial.gallery]
    order = np.argsort(gallery_codes, kind="stable")
    starts, stops = (np.searchsorted(gallery_codes[order], query_codes, end) for end in ("left", "right"))
    counts = np.where(query_codes >= 0, stops - starts, 0)
    if counts.sum() > MAX_MATED_PAIRS:
        raise UserError(
            f"{dataset.name} has {counts.sum():,} same-identity query-gallery pairs; the limit is {MAX_MATED_PAIRS:,}.",
            "Check that the labels are person IDs, not cameras or groups.",
            t"If one label marks all unidentified images, set {Option('unknown_labels')}.",
            "Otherwise keep fewer images per identity, or pool them as tracklets.",
        )
    offsets = np.concatenate([[0], np.cumsum(counts)])
    columns = order[np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)]

    queries, images = np.repeat(trial.queries, counts), trial.gallery[columns]
    is_excluded = dataset.duplicate_codes[queries] == dataset.duplicate_codes[images]
    if "tracklet" in dataset.columns:
        is_excluded |= dataset.tracklet_codes[queries] == dataset.tracklet_codes[images]
    if trial.rule.outfit:
        query_outfits, gallery_outfits = dataset.outfit_codes[queries], dataset.outfit_codes[images]
        is_excluded |= (query_outfits == gallery_outfits) == (trial.rule.outfit == "other")
        is_excluded |= (query_outfits < 0) | (gallery_outfits < 0)
    cameras = dataset.camera_codes
    used_cameras = cameras[np.concatenate([trial.queries[query_codes >= 0], trial.gallery[gallery_codes >= 0]])]
    if len(np.unique(used_cameras[used_cameras >= 0])) > 1 and not trial.rule.within_camera:
        is_excluded |= (cameras[queries] == cameras[images]) & (cameras[images] >= 0)
    camera_columns, spans = [np.empty(0, np.intp)], np.zeros((len(trial.queries), 2), np.intp)
    for camera, excluded_cameras in get_excluded_cameras(dataset, trial).items():
        camera_columns.append(np.flatnonzero(np.isin(cameras[trial.gallery], excluded_cameras)))
        spans[cameras[trial.queries] == camera] = spans.max() + np.array([0, len(camera_columns[-1])])
        is_excluded |= (cameras[queries] == camera) & np.isin(cameras[images], excluded_cameras)
    junk_columns = np.flatnonzero(gallery_codes < 0)
    return MatchFilter(offsets, columns, is_excluded, junk_columns, np.concatenate(camera_columns), spans)


def get_excluded_cameras(dataset: Dataset, trial: Trial) -> dict[int, list[int]]:
    """Map each query camera's code to the gallery cameras that are excluded regardless of identity."""
    if trial.rule.within_camera:
        cameras = np.unique(dataset.camera_codes).tolist()
        return {camera: [other for other in cameras if other != camera] for camera in cameras}
    if not (trial.rule.exclude_query_camera or trial.rule.colocated_cameras):
        return {}
    codes = {camera.casefold(): code for code, camera in enumerate(sorted(set(dataset.cameras) - {""}))}
    excluded = {code: [code] for code in codes.values()} if trial.rule.exclude_query_camera else {}
    for query_camera, gallery_camera in trial.rule.colocated_cameras:
        if query_camera in codes and gallery_camera in codes:
            excluded.setdefault(codes[query_camera], []).append(codes[gallery_camera])
    return excluded


def pool_match_filter(image_filter: MatchFilter, identities: Array) -> MatchFilter:
    """Convert image columns to their `identities`. An identity is excluded if all its images are."""
    is_mated = np.diff(image_filter.offsets) > 0
    starts = image_filter.offsets[:-1][is_mated]
    spans, span_indices = np.unique(image_filter.camera_spans, axis=0, return_inverse=True)
    excluded_images = (image_filter.camera_columns[start:stop] for start, stop in spans)
    camera_columns = [np.setdiff1d(identities, np.delete(identities, images)) for images in excluded_images]
    edges = np.cumsum([0, *map(len, camera_columns)])
    return MatchFilter(
        offsets=np.concatenate([[0], np.cumsum(is_mated)]),
        columns=identities[image_filter.columns[starts]],
        is_excluded=np.logical_and.reduceat(image_filter.is_excluded, starts),
        junk_columns=np.unique(identities[image_filter.junk_columns]),
        camera_columns=np.concatenate(camera_columns),
        camera_spans=np.column_stack([edges[:-1], edges[1:]])[span_indices.ravel()],
    )
