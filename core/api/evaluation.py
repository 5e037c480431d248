"""Retrieval metrics from in-memory arrays, for training loops. Stores nothing and keeps its imports light."""

from numbers import Integral
from typing import Any

import numpy as np

from core.arrays import Array
from core.datasets.dataset import JUNK, Dataset, Rule, Trial
from core.datasets.labels import normalize_label, resolve_name
from core.datasets.layouts.sysu import SYSU, infer_sysu_rule
from core.errors import UserError
from core.importers.features import scale_to_safe_range
from core.importers.readers.in_memory import convert_to_array
from core.importers.same_images import infer_same_images
from core.metrics.retrieval import RetrievalMetrics
from core.ranking.match_filter import build_match_filter
from core.ranking.match_ranks import rank_true_matches
from core.ranking.scores import FeatureScores, MatrixScores, Scores

_ARGUMENT_NAMES = "distances", "query_people", "gallery_people", "query_cameras", "gallery_cameras"
_RULE_NAMES = "market-1501", "sysu-mm01"
_TORCHREID_NAMES = "distmat", "q_pids", "g_pids", "q_camids", "g_camids"


def evaluate(
    distances: Any = None,
    query_people: Any = None,
    gallery_people: Any = None,
    query_cameras: Any = None,
    gallery_cameras: Any = None,
    max_rank: int = 50,
    use_metric_cuhk03: bool = False,
    use_cython: bool = True,
    *,
    metric: str = "cosine",
    same_images: bool | None = None,
    rule: str | None = None,
    **torchreid_arguments: Any,
) -> RetrievalMetrics:
    """Compute the CMC, mAP and mINP. The arguments may be arrays, lists or PyTorch tensors.

    distances: a (queries, gallery) matrix in which lower is closer, or the pair (query features, gallery features).
    query_people, gallery_people: person IDs, as numbers or strings. ID -1 marks junk, which is excluded.
    query_cameras, gallery_cameras: a gallery image with the query's person ID and camera is excluded.
    max_rank: the length of the CMC curve, capped at the gallery size.
    metric: "cosine" or "euclidean", used if `distances` is a pair of features.
    same_images: whether row n and column n are one image, which never matches itself. Required if that is unclear.
    rule: "market-1501" or "sysu-mm01". By default the second if the cameras are exactly SYSU-MM01's.

    The argument order is that of torchreid's `evaluate_rank`, whose names are accepted too. `use_cython` is ignored.
    """
    values = distances, query_people, gallery_people, query_cameras, gallery_cameras
    arguments = {
        name: torchreid_arguments.pop(alias, None) if value is None else value
        for name, alias, value in zip(_ARGUMENT_NAMES, _TORCHREID_NAMES, values, strict=True)
    }
    if torchreid_arguments:
        raise UserError(
            f"evaluate got unknown or repeated arguments: {', '.join(torchreid_arguments)}.",
            f"Pass each of {', '.join(_ARGUMENT_NAMES)} at most once.",
        )
    if missing := [name for name in _ARGUMENT_NAMES[:3] if arguments[name] is None]:
        raise UserError(f"evaluate requires {' and '.join(missing)}.")
    if (arguments["query_cameras"] is None) != (arguments["gallery_cameras"] is None):
        raise UserError("Only one subset has cameras.", "Pass both query_cameras and gallery_cameras, or neither.")
    if use_metric_cuhk03:
        raise UserError("evaluate does not sample single-shot galleries.", "Omit use_metric_cuhk03.")
    if not isinstance(max_rank, Integral) or max_rank < 1:
        raise UserError(f"max_rank must be an integer of at least 1, not {max_rank!r}.")
    if metric not in ("cosine", "euclidean"):
        raise UserError(f"metric must be cosine or euclidean, not '{metric}'.")
    if rule is not None and (rule := resolve_name(str(rule), _RULE_NAMES) or rule) not in _RULE_NAMES:
        raise UserError(f"rule must be {' or '.join(_RULE_NAMES)}, not '{rule}'.")

    arrays = _parse_distances(arguments["distances"])
    dataset, trial, columns = _build_trial(arrays, arguments, same_images, rule)
    match_filter = build_match_filter(dataset, trial)
    if match_filter.is_excluded.all():
        raise UserError(
            "No query has a true match: a gallery image of the same identity from another camera.",
            f"Check that both subsets use the same person IDs, and that the order is {', '.join(_ARGUMENT_NAMES)}.",
        )
    scores = _build_scores(arrays, columns, metric)
    if trial.rule == Rule():
        matches = rank_true_matches(scores, match_filter)
    else:
        from core.ranking.ranker import rank_trial

        matches = rank_trial(dataset, trial, scores).matches
    max_rank = min(int(max_rank), len(trial.gallery))
    return RetrievalMetrics.from_matches([matches], dataset.person_codes[trial.queries], max_rank)


def _parse_distances(distances: Any) -> list[Array]:
    """Return [matrix] or [query features, gallery features]."""
    is_pair = isinstance(distances, tuple | list) and len(distances) == 2
    is_pair = is_pair and convert_to_array("distances", distances[0]).ndim > 1
    arrays = [convert_to_array("distances", value) for value in (distances if is_pair else [distances])]
    if any(array.ndim != 2 or not array.size or array.dtype.kind not in "biuf" for array in arrays):
        actual = " and ".join(f"{array.dtype} of shape {array.shape}" for array in arrays)
        raise UserError(
            f"distances is {actual}.",
            "Pass a numeric (queries, gallery) matrix, or (query features, gallery features) with one row per image.",
        )
    if is_pair and arrays[0].shape[1] != arrays[1].shape[1]:
        raise UserError(
            f"The query features have {arrays[0].shape[1]:,} dimensions, the gallery features {arrays[1].shape[1]:,}.",
            "Compute both with the same model, with one row per image.",
        )
    return arrays


def _parse_labels(value: Any, name: str, image_count: int) -> list[str]:
    if value is None:
        return [""] * image_count
    labels = convert_to_array(name, value)
    if labels.size != image_count or labels.squeeze().ndim > 1:
        raise UserError(
            f"{name} has shape {labels.shape}, but there are {image_count:,} {name.partition('_')[0]} images.",
            "Check the argument order, and that a distance matrix has one row per query.",
        )
    distinct, codes = np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)
    normalized = [normalize_label(text) for text in distinct.astype(str).tolist()]
    if name.endswith("people") and (missing := {"", "nan", "None", "<NA>"}.intersection(normalized)):
        raise UserError(f"{name} has a missing label ('{missing.pop()}').", "Use a person ID, or -1 for junk.")
    return np.array(normalized, object)[codes.ravel()].tolist()


def _build_trial(
    arrays: list[Array], arguments: dict[str, Any], same_images: bool | None, rule_name: str | None
) -> tuple[Dataset, Trial, Array]:
    """Wrap the labels so that a stored run's match filter applies. Also returns the non-junk column indices."""
    counts = arrays[0].shape if len(arrays) == 1 else (len(arrays[0]), len(arrays[1]))
    query_ids, gallery_ids, query_cameras, gallery_cameras = (
        _parse_labels(arguments[name], name, count) for name, count in zip(_ARGUMENT_NAMES[1:], 2 * counts, strict=True)
    )
    if same_images and (query_ids, query_cameras) != (gallery_ids, gallery_cameras):
        raise UserError("same_images=True requires equal query and gallery labels, in the same order.")
    if same_images is None and len({*query_cameras, *gallery_cameras}) == 1:  # no camera filter excludes own images
        same_images = infer_same_images(arrays, query_ids, gallery_ids)
        if same_images is None:
            raise UserError(
                "The queries appear to be gallery images too, so each would match itself.",
                "Pass same_images=True if row n and column n are one image, or same_images=False if none is shared.",
                "If only some are shared, pass cameras, or a number per image as its camera.",
            )
    dataset = Dataset("The input", [""] * sum(counts), query_ids + gallery_ids, query_cameras + gallery_cameras)
    gallery_offset = 0 if same_images else counts[0]  # shared indices exclude each query's own image
    columns = np.flatnonzero(np.array(gallery_ids, object) != JUNK)
    rule = _select_rule(rule_name, query_cameras, gallery_cameras)
    return dataset, Trial(1, np.empty(0, np.intp), np.arange(counts[0]), gallery_offset + columns, rule), columns


def _select_rule(name: str | None, query_cameras: list[str], gallery_cameras: list[str]) -> Rule:
    inferred = None if name == "market-1501" else infer_sysu_rule(query_cameras, gallery_cameras)
    if inferred or name != "sysu-mm01":
        return inferred or Rule()
    if not {camera.removeprefix("cam") for camera in {*query_cameras, *gallery_cameras}} <= set("123456"):
        raise UserError("rule='sysu-mm01' requires cameras numbered from 1 to 6.")
    return SYSU.rule


def _build_scores(arrays: list[Array], columns: Array, metric: Any) -> Scores:
    if len(arrays) == 2:
        gallery = arrays[1] if len(columns) == len(arrays[1]) else arrays[1][columns]
        return FeatureScores(*scale_to_safe_range(arrays[0], gallery, metric), metric)
    has_junk = len(columns) < arrays[0].shape[1]
    return MatrixScores(arrays[0], higher_is_better=False, columns=columns if has_junk else None)
