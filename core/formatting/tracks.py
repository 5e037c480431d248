"""Sentences and JSON records for re-association runs."""

from collections.abc import Sequence
from typing import Any

from core.analysis.metric import Metric
from core.analysis.tracks import LinkThreshold, compute_detection_rates, get_gap, uses_tracker_output
from core.analysis.trends import Series
from core.datasets.sequences.reassociation import TRACKER_CAVEAT
from core.formatting.numbers import format_estimate, format_percent
from core.workspace.run import Run


def format_box_notes(run: Run) -> list[str]:
    """State what the source of the run's boxes means for its rank-1."""
    if uses_tracker_output(run):
        return [f"{TRACKER_CAVEAT}."]
    if (rates := compute_detection_rates(run)) is None:
        return []
    return [
        f"Rank-1 is {run.metrics.cmc[0]:.1%} among detected people only. The detector's recall is "
        f"{format_estimate(rates.recall)} of {rates.box_count:,} boxes, with {rates.false_count:,} false detections. "
        f"End to end, {format_estimate(rates.end_to_end)} of the ground truth's {rates.query_count:,} queries are "
        "detected in both frames and linked."
    ]


def build_reassociation_record(run: Run) -> dict[str, Any] | None:
    if not (gap := get_gap(run)):
        return None
    rates = compute_detection_rates(run)
    return {
        "gap": gap,
        "tracker_output": uses_tracker_output(run),
        "detector_recall": rates and rates.recall.value,
        "detector_recall_interval": rates and list(rates.recall.interval),
        "end_to_end": rates and rates.end_to_end.value,
        "end_to_end_interval": rates and list(rates.end_to_end.interval),
        "notes": format_box_notes(run),
    }


def format_link_findings(threshold: LinkThreshold | None) -> list[str]:
    if threshold is None:
        return []
    findings = [
        f"For {format_percent(threshold.target_rate)} wrong links when a track's person has left, link a box only if "
        f"its {threshold.unit} is {threshold.score:.10g} or {'more' if threshold.higher_is_better else 'less'}. On "
        f"held-out tracks, this gave {format_estimate(threshold.wrong_links)} wrong links and made "
        f"{format_estimate(threshold.correct_links)} of the true links, by appearance alone."
    ]
    if (distance := threshold.cosine_distance) is None:
        return [*findings, "DeepSORT and BoT-SORT compare unmodified features by cosine, so this does not suit them."]
    return [
        *findings,
        f"That is a cosine distance of {distance:.10g}: DeepSORT's max_cosine_distance. BoT-SORT halves the distance, "
        f"so its appearance_thresh is {distance / 2:.10g}.",
    ]


def build_link_record(threshold: LinkThreshold | None) -> dict[str, Any] | None:
    if threshold is None:
        return None
    return {
        "threshold": threshold.score,
        "unit": threshold.unit,
        "cosine_distance": threshold.cosine_distance,
        "botsort_appearance_thresh": threshold.cosine_distance and threshold.cosine_distance / 2,
        "wrong_links": threshold.wrong_links.value,
        "wrong_links_interval": list(threshold.wrong_links.interval),
        "correct_links": threshold.correct_links.value,
        "correct_links_interval": list(threshold.correct_links.interval),
    }


def format_gap_findings(sweeps: Sequence[Series], metric: Metric) -> list[str]:
    unit = "s" if "seconds" in sweeps[0].hyperparameter.name else "frames"
    return [
        f"{series.label}: {metric.label} is {metric.get_value(series.runs[0]):.1%} at a gap of {series.values[0]:g} "
        f"{unit}, and {metric.get_value(series.runs[-1]):.1%} at {series.values[-1]:g} {unit}."
        for series in sweeps
    ]
