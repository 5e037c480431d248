"""Whether new scores can come from the model that a saved rule was set on."""

from dataclasses import dataclass

import numpy as np

from core.ambiguity.candidate_lists import CandidateLists
from core.ambiguity.risk_scale import RiskScale, is_distance
from core.analysis.open_set.rule_calibration import summarize_rows
from core.analysis.open_set.saved_rule import SavedRule
from core.arrays import Array
from core.errors import UserError

_ROUNDING_TOLERANCE = 0.01
_MAX_MEAN_SHIFT = 1.5  # in standard deviations of the run's scores
_MATE_SHIFT = 4  # a true match lies about this many standard deviations above the mean
_MAX_DEVIATION_RATIOS = (20, 50, 1.4), (1, 10, 3.0)  # (minimum rows, minimum identities, ratio)


@dataclass(frozen=True)
class ScoreShift:
    """The (mean, standard deviation) of the new scores and of the run's, in the rule's unit."""

    observed: tuple[float, float]
    expected: tuple[float, float]


def check_score_range(rule: SavedRule, scores: Array, is_visible: Array) -> None:
    """Raise UserError if a score in `is_visible` is impossible in the rule's unit."""
    statistics, is_signed = rule.get_score_statistics(), False
    if is_distance(rule.unit):
        # Some programs call a negated similarity a distance.
        is_signed = statistics.best < 0 if statistics else rule.by == "score" and rule.accept < 0
    if rule.unit == "cosine":
        is_valid, requirement = np.abs(scores) <= 1 + _ROUNDING_TOLERANCE, "a cosine lies from -1 to 1"
    elif is_distance(rule.unit) and not is_signed:
        tolerance = _ROUNDING_TOLERANCE * (statistics.deviation if statistics else 0.01)
        is_valid, requirement = scores >= -tolerance, "a distance is not negative"
    else:
        is_valid, requirement = np.isfinite(scores), "only an excluded pair has an infinite, worst possible score"
    if (is_invalid := is_visible & ~is_valid).any():
        row, column = np.unravel_index(is_invalid.argmax(), scores.shape)
        raise UserError(
            f"scores[{row}, {column}] is {scores[row, column]:g}, but the rule's unit is {rule.unit}: {requirement}.",
            f"Compute the scores as the run {rule.run} did. To exclude a pair, give it "
            f"{'inf' if is_distance(rule.unit) else '-inf'}.",
        )


def find_score_shift(rule: SavedRule, lists: CandidateLists, identity_count: int) -> ScoreShift | None:
    """Compare the scores' mean and spread with the run's. The limits are wider for fewer rows and identities."""
    expected, has_scores = rule.get_score_statistics(), ~np.isnan(lists.scores[:, 0])
    observed = summarize_rows(lists.row_mean[has_scores], lists.row_std[has_scores])
    if not (expected and expected.deviation and observed):
        return None
    mean, deviation = RiskScale("score", rule.unit).convert_units(-observed[0]), observed[1]
    max_shift = _MAX_MEAN_SHIFT + 2 * _MATE_SHIFT / identity_count + 1 / has_scores.sum()
    ratios = (
        ratio
        for rows, identities, ratio in _MAX_DEVIATION_RATIOS
        if has_scores.sum() >= rows and identity_count >= identities
    )
    max_ratio = next(ratios, None)
    if abs(mean - expected.mean) > max_shift * expected.deviation or (
        max_ratio and not 1 / max_ratio <= deviation / expected.deviation <= max_ratio
    ):
        return ScoreShift((mean, deviation), (expected.mean, expected.deviation))
    return None
