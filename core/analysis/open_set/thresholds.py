"""Accept and reject thresholds on the probes' risks, and the resulting rates.

FPIR is the rate of non-mated probes that are accepted. TPIR is the rate of mated probes accepted with a correct top-1.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from core.ambiguity import defaults
from core.ambiguity.error_probability import assign_folds
from core.ambiguity.risk_scale import RiskScale
from core.analysis.open_set.probes import ProbeKind, Probes, get_score_unit
from core.arrays import Array
from core.metrics.intervals import Estimate, estimate_mean, estimate_rate
from core.ranking.pair_thresholds import FALSE_POSITIVE_RATES
from core.workspace.run import Run

OUTCOMES = {
    "found": {"accept": [ProbeKind.CORRECT]},
    "wrongly_accepted": {"accept": [ProbeKind.INCORRECT, ProbeKind.NON_MATED]},
    "sent_to_a_person": {"review": list(ProbeKind)},
    "missed": {"reject": [ProbeKind.CORRECT, ProbeKind.INCORRECT]},
    "strangers_turned_away": {"reject": [ProbeKind.NON_MATED]},
}
"""A partition of the probes by decision and kind. The keys are published in JSON."""

DECISIONS = "accept", "review", "reject"
FPIR_GRID = np.geomspace(0.001, 1, 61)


@dataclass(frozen=True)
class OperatingPoint:
    """Risks up to `accept` are accepted, risks above `reject` are rejected, and the rest go to manual review."""

    accept: float
    reject: float

    def classify(self, risks: Array) -> Array:
        """Return indices into DECISIONS."""
        return np.searchsorted([self.accept, self.reject], risks)


@dataclass(frozen=True, eq=False)
class OpenSetRates:
    """An operating point and its rates. TPIR is also known as the detection and identification rate (DIR).

    sample_size: the effective sample size of the outcome rates.
    decision_fractions: (DECISIONS, ProbeKind) fractions of the mated probes and, in the last column, of the non-mated.
    gallery_size: a number of identities without distractors, or None for the gallery as it was tested.
    is_truncated: a notable part of the rates depends on scores below those that the run stores.
    """

    scale: RiskScale
    operating_point: OperatingPoint
    sample_size: float
    fpir: Estimate
    tpir: Estimate
    rank1: Estimate
    decision_fractions: Array
    gallery_size: int | None = None
    is_extrapolated: bool = False
    is_truncated: bool = False

    @property
    def accept_threshold(self) -> float:
        """In the units of `scale`, like `reject_threshold`."""
        return self.scale.convert_units(self.operating_point.accept)

    @property
    def reject_threshold(self) -> float:
        return self.scale.convert_units(self.operating_point.reject)

    @property
    def fnir(self) -> Estimate:
        return Estimate(1 - self.tpir.value, 1 - self.tpir.upper, 1 - self.tpir.lower)

    def compute_outcome_rates(self, non_mated_fraction: float) -> dict[str, Estimate]:
        """Return the rate of each of OUTCOMES, with the probes reweighted to `non_mated_fraction`."""
        fractions = self.decision_fractions * [1 - non_mated_fraction, 1 - non_mated_fraction, non_mated_fraction]
        rates = {
            name: sum(fractions[DECISIONS.index(decision), kinds].sum() for decision, kinds in cells.items())
            for name, cells in OUTCOMES.items()
        }
        return {name: estimate_rate(min(rate, 1), self.sample_size) for name, rate in rates.items()}

    def compute_daily_counts(self, queries_per_day: int, non_mated_fraction: float) -> dict[str, Estimate]:
        """Return the expected `false_alarms` and `reviews` per day."""
        review_rate = self.compute_outcome_rates(non_mated_fraction)["sent_to_a_person"]
        terms = {
            "false_alarms": (self.fpir, queries_per_day * non_mated_fraction),
            "reviews": (review_rate, queries_per_day),
        }
        return {
            name: Estimate(count * rate.value, count * rate.lower, count * rate.upper)
            for name, (rate, count) in terms.items()
        }


def select_operating_point(
    probes: Probes,
    target_fpir: float = defaults.FALSE_ALARM_RATE,
    max_rejected_rate: float = defaults.MAX_REJECTED_RATE,
) -> OperatingPoint:
    """Accept at most `target_fpir` of the non-mated probes, and reject at most `max_rejected_rate` of the correct."""
    risks, is_finite = probes.risks, np.isfinite(probes.risks)
    accept = _select_accept_threshold(risks, probes.kinds, target_fpir)
    correct_risks = np.sort(risks[(probes.kinds == ProbeKind.CORRECT) & is_finite])
    if not len(correct_risks):
        return OperatingPoint(accept, accept)
    rejected_count = min(int(max_rejected_rate * len(correct_risks) + 1e-9), len(correct_risks) - 1)
    last_retained = correct_risks[-1 - rejected_count]
    above = risks[(risks > last_retained) & is_finite]
    reject = round_between(last_retained, above.min()) if len(above) else round_beyond(last_retained, 1)
    return OperatingPoint(accept, max(accept, reject))


@lru_cache(maxsize=256)
def cross_validate_threshold(probes: Probes, target_fpir: float) -> tuple[Estimate, Estimate]:
    """Return (FPIR, TPIR), with each fold's model and threshold from the other folds. A single fold accepts nothing."""
    folds, is_accepted = assign_folds(probes.person_codes), np.zeros(len(probes.kinds), bool)
    for fold in np.unique(folds):
        is_held_out, risks = folds == fold, probes.compute_fold_risks(fold)
        if not is_held_out.all():
            threshold = _select_accept_threshold(risks[~is_held_out], probes.kinds[~is_held_out], target_fpir)
            is_accepted[is_held_out] = risks[is_held_out] <= threshold
    return _estimate_acceptance(probes, is_accepted)


def _estimate_acceptance(probes: Probes, is_accepted: Array) -> tuple[Estimate, Estimate]:
    is_mated, is_found = probes.kinds != ProbeKind.NON_MATED, is_accepted & (probes.kinds == ProbeKind.CORRECT)
    fpir = estimate_mean(is_accepted[~is_mated], probes.person_codes[~is_mated])
    return fpir, estimate_mean(is_found[is_mated], probes.person_codes[is_mated])


def evaluate_operating_point(probes: Probes, point: OperatingPoint, target_fpir: float | None = None) -> OpenSetRates:
    """FPIR and TPIR are cross-validated if `point` was selected for a `target_fpir`, and else counted at `point`."""
    is_mated = probes.kinds != ProbeKind.NON_MATED
    counts = np.bincount(point.classify(probes.risks) * 3 + probes.kinds, minlength=9).reshape(3, 3)
    fpir, tpir = _estimate_acceptance(probes, probes.risks <= point.accept)
    if target_fpir is not None:  # the folds' thresholds differ from `point`, so their intervals alone undercover it
        pooled_fpir, pooled_tpir = cross_validate_threshold(probes, target_fpir)
        fpir, tpir = pooled_fpir.widen_interval(fpir), pooled_tpir.widen_interval(tpir)
    rank1 = estimate_mean(probes.kinds[is_mated] == ProbeKind.CORRECT, probes.person_codes[is_mated])
    fractions = counts / [is_mated.sum(), is_mated.sum(), (~is_mated).sum()]
    return OpenSetRates(probes.scale, point, probes.mated_sample_size, fpir, tpir, rank1, fractions)


def compute_outcome_rates(
    probes: Probes, operating_point: OperatingPoint, non_mated_fraction: float = defaults.NON_MATED_FRACTION
) -> dict[str, Estimate]:
    return evaluate_operating_point(probes, operating_point).compute_outcome_rates(non_mated_fraction)


def count_probes_below(probes: Probes, thresholds: Array) -> Array:
    """Return (ProbeKind, thresholds) counts of the probes whose risk is at most the threshold."""
    sorted_risks = (np.sort(probes.risks[probes.kinds == kind]) for kind in ProbeKind)
    return np.stack([risks.searchsorted(thresholds, "right") for risks in sorted_risks])


def compute_tpir_curve(probes: Probes) -> Array:
    """Return the TPIR at each rate of FPIR_GRID."""
    non_mated_risks = np.append(np.sort(probes.risks[probes.kinds == ProbeKind.NON_MATED]), np.inf)
    thresholds = non_mated_risks[(FPIR_GRID * (len(non_mated_risks) - 1) + 1e-9).astype(int)]
    accepted_counts = np.sort(probes.risks[probes.kinds == ProbeKind.CORRECT]).searchsorted(thresholds)
    return accepted_counts / (probes.kinds != ProbeKind.NON_MATED).sum()


def find_boundary_probes(probes: Probes, threshold: float, count: int) -> tuple[Array, Array]:
    """Return the probes just below and just above `threshold`, nearest first, with one probe per query image."""
    order = np.argsort(probes.risks, kind="stable")
    order = order[np.isfinite(probes.risks[order])]
    split = probes.risks[order].searchsorted(threshold, "right")
    below, above = (
        indices[np.sort(np.unique(probes.queries[indices], return_index=True)[1])][:count]
        for indices in (order[:split][::-1], order[split:])
    )
    return below, above


def _select_accept_threshold(risks: Array, kinds: Array, target_fpir: float) -> float:
    """Just below the k-th of n non-mated risks, the expected FPIR is k / (n + 1), so k is rounded down."""
    non_mated_risks = risks[kinds == ProbeKind.NON_MATED]
    index = min(max(int(target_fpir * (len(non_mated_risks) + 1) + 1e-9), 1), len(non_mated_risks)) - 1
    first_excluded = np.partition(non_mated_risks, index)[index]
    below = risks[risks < first_excluded]
    if np.isinf(first_excluded):
        return round_beyond(below.max(), 1) if len(below) else 0.0
    return round_between(below.max(), first_excluded) if len(below) else round_beyond(first_excluded, -1)


def round_beyond(value: float, sign: int) -> float:
    return round_between(*sorted((value, value + sign * (abs(value) or 1) / 100)))


def round_between(low: float, high: float) -> float:
    """Return the shortest decimal in the middle half of [low, high), so that a printed threshold is exact."""
    midpoint, tolerance = float(low + high) / 2, float(high - low) / 4
    max_digits = -math.floor(math.log10(tolerance)) if tolerance > 0 else 0
    decimals = (round(midpoint, digits) for digits in range(max_digits - 20, max_digits + 1))
    shortest = next((decimal for decimal in decimals if abs(decimal - midpoint) <= tolerance), midpoint)
    return shortest if low <= shortest < high else float(low)


@dataclass(frozen=True)
class VerificationPoint:
    """`threshold` is the median of the trials' thresholds, in the model's units."""

    fpr: float
    threshold: float
    tpr: Estimate


def compute_verification_points(run: Run) -> list[VerificationPoint]:
    """Omit the FALSE_POSITIVE_RATES for which the run has too few pairs, or whose threshold is a masked score."""
    trial_thresholds, accepted_masks, match_queries = [], [], []
    for result in run.results:
        remainder = result.ranking.remainder
        thresholds = remainder.pair_thresholds
        trial_thresholds.append(np.where(thresholds > remainder.mask_thresholds.max(), thresholds, np.nan))
        accepted_masks.append(remainder.match_scores > thresholds[:, None])
        match_queries.append(result.trial.queries[result.ranking.matches.query_rows])
    scale = RiskScale("score", get_score_unit(run))
    person_codes = run.dataset.labels.person_codes[np.concatenate(match_queries)]
    points = zip(FALSE_POSITIVE_RATES, np.median(trial_thresholds, axis=0), np.hstack(accepted_masks), strict=True)
    return [
        VerificationPoint(float(fpr), scale.convert_units(-float(threshold)), estimate_mean(is_accepted, person_codes))
        for fpr, threshold, is_accepted in points
        if not np.isnan(threshold)
    ]


def has_sampled_pairs(run: Run) -> bool:
    return any(result.ranking.remainder.pairs_sampled for result in run.results)
