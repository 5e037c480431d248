"""Builds policy.json: how to call an exported model, and the thresholds on its scores. The keys are published."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from core import __version__
from core.analysis.open_set.gallery_size import evaluate_gallery_sizes
from core.analysis.open_set.impostors import count_gallery
from core.analysis.open_set.result import OpenSetResult
from core.analysis.open_set.thresholds import OpenSetRates
from core.analysis.tracks import uses_tracker_output
from core.datasets.dataset import Trial
from core.errors import UserError
from core.export.model import list_cameras
from core.export.verification import Verification
from core.matchers.network import NetworkMatcher
from core.pipeline.replay import Replay
from core.ranking.match_filter import get_excluded_cameras
from core.ranking.ranker import rank_trial
from core.workspace.metadata import TrialResult
from core.workspace.run import Run

POLICY_FORMAT = 1
_LABEL_MASK = "same-identity-same-camera"


def build_policy(replay: Replay, target_fpir: float, model_hash: str, verification: Verification) -> dict[str, Any]:
    run, matcher, rule = replay.run, replay.matcher, replay.trial.rule
    network = matcher if isinstance(matcher, NetworkMatcher) else None
    normalization = next((chain.normalization for chain in replay.postprocessor.chains), None)
    # Fitted transforms differ between trials, and a threshold is valid only for the scores that it was set on.
    has_same_scores = not (run.metadata.steps or (network and network.adaptation)) and _has_one_preprocessing(run)
    rates = _describe_rates(replay, run if has_same_scores else _build_run_view(replay, replay.result), target_fpir)
    return {
        "format": POLICY_FORMAT,
        "product_version": __version__,
        "run": run.name,
        "dataset": run.dataset.title,
        "protocol": run.metadata.protocol_name,
        "trial": replay.trial.number,
        "model_sha256": model_hash,
        "source_model_hash": run.metadata.scorer_metadata.get("model_hash"),
        "input": "images" if network else "embeddings",
        "input_size": list(network.extractor.network.size) if network else None,
        "interpolation": network.settings.interpolation if network else None,
        "cameras": list_cameras(replay),
        "steps": run.metadata.steps,
        "cohort_size": len(normalization.cohort) if normalization else 0,
        "average_gallery_scores_by_identity": rule.pool_identities,
        "average_query_scores": rule.pool_queries,
        "tracker_output": uses_tracker_output(run),
        "target_fpir": target_fpir,
        **rates,
        "label_free": _describe_label_free_rates(replay, target_fpir) if rates["mask"]["needs_labels"] else None,
        "verification": asdict(verification),
    }


def _has_one_preprocessing(run: Run) -> bool:
    return len({result.scorer_metadata.get("convention") for result in run.results}) == 1


def _build_run_view(replay: Replay, result: TrialResult) -> Run:
    return replay.run.with_result(result, replay.dataset.person_codes[result.trial.queries])


def _describe_label_free_rates(replay: Replay, target_fpir: float) -> dict[str, Any] | None:
    trial = replace(replay.pooled_trial, rule=replace(replay.trial.rule, exclude_query_camera=True))
    try:
        ranking = rank_trial(replay.dataset, trial, replay.scores)
    except UserError:  # no query has a true match from another camera
        return None
    view = _build_run_view(replay, replace(replay.result, trial=trial, ranking=ranking))
    return _describe_rates(replay, view, target_fpir)


def _describe_rates(replay: Replay, run: Run, target_fpir: float) -> dict[str, Any]:
    gallery, tested_rates = count_gallery(run), OpenSetResult(run, "score", target_fpir).rates
    counts = {"identities": gallery.identities, "distractors": gallery.distractors}
    return {
        "mask": _describe_mask(replay, run.results[0].trial),
        "rates": {"rank1": float(run.metrics.cmc[0]), "map": run.metrics.map, "queries": run.metrics.queries},
        "tested_gallery": counts | _describe_thresholds(tested_rates),
        "thresholds": [
            {"gallery_size": rates.gallery_size, **_describe_thresholds(rates), "extrapolated": rates.is_extrapolated}
            for rates in evaluate_gallery_sizes(run, target_fpir=target_fpir)
        ],
    }


def _describe_thresholds(rates: OpenSetRates) -> dict[str, Any]:
    """The thresholds apply to the dot product, which is a negated risk in every unit."""
    return {
        "accept": 0.0 - rates.operating_point.accept,
        "reject": 0.0 - rates.operating_point.reject,
        "fpir": rates.fpir.value,
        "fpir_interval": list(rates.fpir.interval),
        "dir": rates.tpir.value,
        "dir_interval": list(rates.tpir.interval),
        "rank1": rates.rank1.value,
        "estimated": rates.is_truncated,
    }


def _describe_mask(replay: Replay, trial: Trial) -> dict[str, Any]:
    """`needs_labels` is true if the rates ignore some gallery images because they show the query's identity."""
    cameras, codes = list_cameras(replay), replay.dataset.camera_codes
    query_cameras, gallery_cameras = (set(codes[images].tolist()) - {-1} for images in (trial.queries, trial.gallery))
    has_same_cameras = len(query_cameras | gallery_cameras) > 1 and not query_cameras.isdisjoint(gallery_cameras)
    rule = trial.rule
    if rule.frame_gap or rule.within_camera:
        name = "same-camera-only"
    elif rule.exclude_query_camera:
        name = "other-cameras-only"
    else:
        name = _LABEL_MASK if has_same_cameras else "none"
    excluded = get_excluded_cameras(replay.dataset, trial)
    return {
        "name": name,
        "needs_labels": name == _LABEL_MASK,
        "excluded_cameras": {cameras[code]: [cameras[i] for i in np.unique(excluded[code])] for code in excluded},
        "outfit": rule.outfit or None,
        "frame_gap": rule.frame_gap or None,
    }
