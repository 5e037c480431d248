"""Score thresholds and open-set rates for a gallery of a given number of identities, without distractors.

Up to the tested size, a rate is the mean over all subsets of the tested identities. Beyond it, it is extrapolated.
"""

import math
from collections.abc import Iterable
from functools import lru_cache, partial

import numpy as np

from core.ambiguity import defaults
from core.ambiguity.error_probability import assign_folds
from core.analysis.open_set.extrapolation import MIN_POOL_SIZE, extrapolate_exclusion
from core.analysis.open_set.impostors import (
    Impostors,
    collect_impostors,
    collect_mates,
    compute_exclusion_probability,
    count_gallery,
)
from core.analysis.open_set.probes import build_probes
from core.analysis.open_set.thresholds import OpenSetRates, OperatingPoint, round_between, round_beyond
from core.arrays import Array
from core.errors import Option, UserError
from core.metrics.intervals import Estimate, compute_kish_size, estimate_mean
from core.workspace.run import Run

MAX_EXTRAPOLATION_FACTOR = 5
_SIZE_MANTISSAS = 1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8
_TAIL_SCORE_COUNT = 10
_MAX_ESTIMATED_FRACTION = 0.01


def get_max_gallery_size(run: Run) -> int:
    identity_count = count_gallery(run).identities
    return identity_count * (MAX_EXTRAPOLATION_FACTOR if identity_count > MIN_POOL_SIZE else 1)


def list_gallery_sizes(run: Run) -> list[int]:
    """Return round sizes from 1 to the maximum, about ten per decade, and the tested size."""
    return sorted({*list_round_sizes(get_max_gallery_size(run)), count_gallery(run).identities})


def list_round_sizes(maximum: int) -> list[int]:
    sizes = (int(mantissa * 10**power) for power in range(len(str(maximum))) for mantissa in _SIZE_MANTISSAS)
    return sorted({size for size in sizes if size < maximum} | {maximum})


def evaluate_gallery_sizes(
    run: Run,
    sizes: Iterable[int] | None = None,
    target_fpir: float = defaults.FALSE_ALARM_RATE,
    max_rejected_rate: float = defaults.MAX_REJECTED_RATE,
) -> list[OpenSetRates]:
    """Return the score thresholds and their cross-fitted rates at each of `sizes`, by default `list_gallery_sizes`."""
    sizes = list_gallery_sizes(run) if sizes is None else sizes
    return [_evaluate_gallery_size(run, size, target_fpir, max_rejected_rate) for size in sizes]


@lru_cache(maxsize=2048)
def _evaluate_gallery_size(run: Run, size: int, target_fpir: float, max_rejected_rate: float) -> OpenSetRates:
    scale, tested_size = build_probes(run, "score").scale, count_gallery(run).identities
    if not 1 <= size <= (max_size := get_max_gallery_size(run)):
        raise UserError(
            t"{Option('gallery_size')} must be from 1 to {max_size:,}, not {size:,}: {run.name} was tested on "
            t"{tested_size:,} identities.",
            "For a larger gallery, evaluate on a dataset with more identities.",
        )
    impostors, mates, is_extrapolated = collect_impostors(run), collect_mates(run), size > tested_size

    def estimate_exclusion(
        counts: Array, mask: Array | bool = True, is_mated: bool = True, with_interval: bool = True
    ) -> Estimate:
        """The fraction of the probes that are in `mask` and whose gallery has none of their `counts` impostors."""
        rows = mates.rows if is_mated else slice(None)
        pool_sizes, person_codes = impostors.pool_sizes[rows], impostors.person_codes[rows]
        mask, sample_size = np.broadcast_to(mask, counts.shape), size - is_mated
        if is_extrapolated:
            pool_size = round(pool_sizes.mean())
            return extrapolate_exclusion(counts, mask, person_codes, pool_size, sample_size, with_interval)
        values = mask * compute_exclusion_probability(counts, pool_sizes, sample_size)
        return estimate_mean(values, person_codes) if with_interval else Estimate(float(values.mean()), 0, 1)

    def compute_fractions_below(threshold: float) -> list[float]:
        """For each ProbeKind, the fraction of the mated or non-mated probes with a top-1 score below `threshold`."""
        counts, is_mate_below = impostors.count_above(threshold), mates.scores < threshold
        estimate = partial(estimate_exclusion, with_interval=False)
        correct = rank1.value - estimate(mates.impostor_counts, ~is_mate_below).value
        mated = estimate(counts[mates.rows], is_mate_below).value
        return [correct, mated - correct, estimate(counts, is_mated=False).value]

    point, fold_thresholds = select_size_point(run, size, target_fpir, max_rejected_rate)
    correct_weights = compute_exclusion_probability(mates.impostor_counts, impostors.pool_sizes[mates.rows], size - 1)
    rank1, false_counts = estimate_exclusion(mates.impostor_counts), impostors.count_above(fold_thresholds)
    true_negative_rate = estimate_exclusion(false_counts, is_mated=False).widen_interval(
        estimate_exclusion(impostors.count_above(-point.accept), is_mated=False)
    )
    tpir = estimate_exclusion(mates.impostor_counts, mates.scores >= fold_thresholds[mates.rows]).widen_interval(
        estimate_exclusion(mates.impostor_counts, mates.scores >= -point.accept)
    )
    fpir = Estimate(1 - true_negative_rate.value, 1 - true_negative_rate.upper, 1 - true_negative_rate.lower)
    totals = [rank1.value, 1 - rank1.value, 1.0]
    cumulative = [totals, compute_fractions_below(-point.accept), compute_fractions_below(-point.reject), [0.0] * 3]
    return OpenSetRates(
        scale=scale,
        operating_point=point,
        sample_size=compute_kish_size(np.bincount(run.person_codes)),
        fpir=fpir,
        tpir=tpir,
        rank1=rank1,
        decision_fractions=0.0 - np.diff(np.minimum.accumulate(np.maximum(cumulative, 0)), axis=0),
        gallery_size=size,
        is_extrapolated=is_extrapolated,
        is_truncated=bool(
            (correct_weights * mates.is_estimated).mean() > _MAX_ESTIMATED_FRACTION
            or (false_counts > impostors.stored_counts).mean() > target_fpir / 2
        ),
    )


def select_size_point(
    run: Run, size: int, target_fpir: float, max_rejected_rate: float
) -> tuple[OperatingPoint, Array]:
    """Return the point for `size` identities, and each probe's accept threshold from the other folds."""
    impostors, mates, tested_size = collect_impostors(run), collect_mates(run), count_gallery(run).identities
    accept, fold_thresholds = select_score_thresholds(impostors, size, tested_size, target_fpir, mates.scores)
    correct_weights = compute_exclusion_probability(mates.impostor_counts, impostors.pool_sizes[mates.rows], size - 1)
    reject = min(accept, _select_reject_threshold(mates.scores, correct_weights, max_rejected_rate))
    return OperatingPoint(0.0 - accept, 0.0 - reject), fold_thresholds


def select_score_thresholds(
    impostors: Impostors, size: int, tested_size: int, target_fpir: float, mate_scores: Array
) -> tuple[float, Array]:
    """Return the accept threshold from all probes, and each probe's threshold from the other folds of identities.

    Beyond `tested_size`, impostors are assumed independent. Correlation only lowers the FPIR, so the target holds.
    """
    probe_count, is_extrapolated = len(impostors.scores), size > tested_size
    if is_extrapolated:
        target_fpir = -math.expm1(math.log1p(-min(target_fpir, 1 - 1e-12)) * impostors.pool_sizes.mean() / size)
    scores, rows, weights = _weight_best_entries(impostors, size, 2 * target_fpir * (probe_count + 1) + 2)
    folds, max_weight = assign_folds(impostors.person_codes), min(size / tested_size, 1)

    def find_first_excluded(is_used: Array) -> float:
        mask, budget = is_used[rows] & (weights > 0), target_fpir * (is_used.sum() + 1)
        if not mask.any():
            return np.inf
        # A new probe may add one more entry, as in the k / (n + 1) rule of the tested gallery.
        index = np.searchsorted(weights[mask].cumsum(), budget - max_weight + 1e-9, "right")
        score = float(scores[mask][min(index, mask.sum() - 1)])
        if is_extrapolated and budget < 1:  # beyond the best observed score, the tail is taken to be exponential
            tail = scores[mask][:_TAIL_SCORE_COUNT]
            score -= float((tail - tail[-1]).mean()) * math.log(budget)
        return score

    fold_thresholds = np.array([find_first_excluded(folds != fold) for fold in range(folds.max() + 1)])
    excluded, candidates = find_first_excluded(np.ones(probe_count, bool)), np.append(scores, mate_scores)
    if math.isinf(excluded):  # no impostor has a score
        excluded = float(mate_scores.max()) if np.isfinite(mate_scores).any() else 0.0
    above = candidates[candidates > excluded]
    risk = round_between(-above.min(), -excluded) if len(above) else round_beyond(-excluded, -1)
    return 0.0 - risk, np.nextafter(fold_thresholds, np.inf)[folds]


def _weight_best_entries(impostors: Impostors, size: int, min_total_weight: float) -> tuple[Array, Array, Array]:
    """Return the best (scores, rows, weights). A weight is the probability of being the row's best in a subset."""
    entry_count = 256
    while True:
        scores, rows, columns = (values[:entry_count] for values in impostors.descending_entries)
        pool_sizes = impostors.pool_sizes[rows]
        next_counts = np.where(columns < impostors.stored_counts[rows], columns + 1, pool_sizes)
        weights = compute_exclusion_probability(columns, pool_sizes, size)
        weights -= compute_exclusion_probability(next_counts, pool_sizes, size)
        if weights.sum() >= min_total_weight or len(scores) < entry_count:
            return scores, rows, weights
        entry_count *= 4


def _select_reject_threshold(mate_scores: Array, correct_weights: Array, max_rejected_rate: float) -> float:
    """Return a score below which at most `max_rejected_rate` of the correct top-1 candidates lie."""
    mask = np.isfinite(mate_scores) & (correct_weights > 0)
    if not mask.any():
        return np.inf
    order = np.argsort(mate_scores[mask])
    scores, weights = mate_scores[mask][order], correct_weights[mask][order].cumsum()
    last_retained = scores[min(weights.searchsorted(max_rejected_rate * weights[-1] + 1e-9, "right"), len(scores) - 1)]
    below = scores[scores < last_retained]
    return 0.0 - (round_between(-last_retained, -below.max()) if len(below) else round_beyond(-last_retained, 1))
