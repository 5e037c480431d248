"""Results of re-association runs: detector recall, a tracker's appearance threshold, and gap sweeps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from core.analysis.open_set.result import OpenSetResult
from core.analysis.trends import Hyperparameter, Series
from core.datasets.sequences.config import GAP_TAG, REASSOCIATION, BoxSource
from core.datasets.sequences.reassociation import find_pairs, get_frame_rate, mask_box_sources
from core.metrics.intervals import Estimate, estimate_mean
from core.workspace.run import Run


@dataclass(frozen=True)
class DetectionRates:
    """recall: of the `box_count` ground-truth boxes in the sampled frames.

    end_to_end: of the `query_count` queries that the ground truth has, those whose two boxes were detected and linked.
    """

    recall: Estimate
    end_to_end: Estimate
    box_count: int
    query_count: int
    false_count: int


@dataclass(frozen=True)
class LinkThreshold:
    """A threshold on the top-1 score, for a rate of wrong links among the queries whose track is absent.

    cosine_distance: None unless the score is the cosine of a model's unmodified features.
    """

    target_rate: float
    score: float
    unit: str
    higher_is_better: bool
    cosine_distance: float | None
    wrong_links: Estimate
    correct_links: Estimate


def get_gap(run: Run) -> int:
    """Return the gap in frames, or 0 for a run under another protocol."""
    if run.metadata.protocol_name != REASSOCIATION:
        return 0
    gap = run.metadata.tags.get(GAP_TAG)  # unlike the rule, the tag needs no file access
    return gap if isinstance(gap, int) else run.results[0].trial.rule.frame_gap


def strip_gap(run: Run) -> str:
    """Return the run's name without the suffix that a gap sweep adds."""
    return run.name.replace(f" {GAP_TAG}={gap}", "") if (gap := get_gap(run)) else run.name


@lru_cache(maxsize=256)
def uses_tracker_output(run: Run) -> bool:
    return bool(get_gap(run) and mask_box_sources(run.labels, BoxSource.TRACKER).any())


@lru_cache(maxsize=256)
def compute_detection_rates(run: Run) -> DetectionRates | None:
    """Return None unless the run's boxes are a detector's. Intervals count tracks."""
    if not get_gap(run) or not (is_detected := mask_box_sources(run.labels, BoxSource.DETECTION)).any():
        return None
    labels, rule = run.labels, run.results[0].trial.rule
    is_true = is_detected | mask_box_sources(labels, BoxSource.MISSED)
    is_false = mask_box_sources(labels, BoxSource.FALSE_DETECTION)
    queries = find_pairs(labels, is_true, rule.frame_gap, rule.frame_stride)[0]
    # A match that is the only detection in its frame is not ranked, but it is linked correctly.
    detected_queries = find_pairs(labels, is_detected, rule.frame_gap, rule.frame_stride, min_gallery_size=1)[0]
    is_linked = np.isin(queries, np.setdiff1d(detected_queries, run.queries[run.first_ranks > 1]))
    return DetectionRates(
        recall=estimate_mean(is_detected[is_true].astype(float), labels.person_codes[is_true]),
        end_to_end=estimate_mean(is_linked.astype(float), labels.person_codes[queries])
        if len(queries)
        else Estimate(0, 0, 1),
        box_count=int(is_true.sum()),
        query_count=len(queries),
        false_count=int(is_false.sum()),
    )


def select_link_threshold(run: Run, target_rate: float) -> LinkThreshold | None:
    """Return None unless `run` is a re-association run with scores. The rates are cross-fitted by track."""
    if not get_gap(run) or run.metadata.ranks_only:
        return None
    rates, metadata = OpenSetResult(run, "score", target_rate).rates, run.metadata
    # The histogram's features have unit length, so their dot product is a cosine.
    is_cosine = rates.scale.unit == "cosine" or metadata.algorithm == "histogram"
    is_unmodified = not (metadata.steps or metadata.parameters.get("adapt"))
    return LinkThreshold(
        target_rate=target_rate,
        score=rates.accept_threshold,
        unit=rates.scale.unit,
        higher_is_better=rates.scale.higher_is_better,
        cosine_distance=round(1 - rates.accept_threshold, 10) if is_cosine and is_unmodified else None,
        wrong_links=rates.fpir,
        correct_links=rates.tpir,
    )


def find_gap_sweeps(runs: Sequence[Run]) -> list[Series]:
    """Return one series per method among one dataset's `runs` that has several gaps, in seconds if possible."""
    runs_by_method = defaultdict(list)
    for run in sorted(filter(get_gap, runs), key=get_gap):
        runs_by_method[strip_gap(run)].append(run)
    sweeps = {name: group for name, group in runs_by_method.items() if len(set(map(get_gap, group))) > 1}
    frame_rate = get_frame_rate(next(iter(sweeps.values()))[0].labels) if sweeps else None
    axis = Hyperparameter(f"Gap ({'seconds' if frame_rate else 'frames'})", is_tag=True)
    return [
        Series(axis, name, group, [round(get_gap(run) / (frame_rate or 1), 3) for run in group])
        for name, group in sweeps.items()
    ]
