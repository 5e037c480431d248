"""The open-set evaluation of a run at one operating point."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from core.ambiguity import defaults
from core.analysis.open_set.gallery_size import evaluate_gallery_sizes
from core.analysis.open_set.impostors import count_gallery
from core.analysis.open_set.probes import ProbeKind, Probes, build_probes
from core.analysis.open_set.thresholds import (
    OpenSetRates,
    OperatingPoint,
    cross_validate_threshold,
    evaluate_operating_point,
    select_operating_point,
)
from core.errors import Option, UserError
from core.workspace.run import Run

CRITERIA = "auto", "doubt", "score"
_MIN_SCORE_ADVANTAGE = 0.01


@dataclass(frozen=True)
class OpenSetResult:
    """Properties are computed on demand. `probes` raises UserError for a run without scores.

    by: one of CRITERIA. "auto" is doubt, unless the score has the higher cross-validated TPIR.
    gallery_size: a number of identities without distractors, for which the threshold is always on the score. None is
        the gallery as it was tested.
    custom_point: thresholds that were set by hand for the tested gallery. See `with_custom_point`.
    """

    run: Run
    by: str = "auto"
    target_fpir: float = defaults.FALSE_ALARM_RATE
    max_rejected_rate: float = defaults.MAX_REJECTED_RATE
    non_mated_fraction: float = defaults.NON_MATED_FRACTION
    gallery_size: int | None = None
    queries_per_day: int | None = None
    custom_point: OperatingPoint | None = None

    @cached_property
    def probes(self) -> Probes:
        """The probes of the tested gallery."""
        if (criterion := self.by.lower()) not in CRITERIA:
            raise UserError(t"{Option('by')} must be auto, doubt or score, not '{self.by}'.")
        if self.gallery_size is not None or criterion != "auto":
            return build_probes(self.run, criterion if self.gallery_size is None else "score")
        by_doubt, by_score = build_probes(self.run, "doubt"), build_probes(self.run, "score")
        doubt_tpir, score_tpir = (cross_validate_threshold(item, self.target_fpir)[1] for item in (by_doubt, by_score))
        return by_score if score_tpir.value > doubt_tpir.value + _MIN_SCORE_ADVANTAGE else by_doubt

    @cached_property
    def is_cross_validated(self) -> bool:
        """False if the accept threshold was set by hand."""
        if self.custom_point is None or self.gallery_size is not None:
            return True
        return self.custom_point.accept == select_operating_point(self.probes, self.target_fpir).accept

    @cached_property
    def rates(self) -> OpenSetRates:
        probes = self.probes
        if self.gallery_size is not None:
            return evaluate_gallery_sizes(self.run, [self.gallery_size], self.target_fpir, self.max_rejected_rate)[0]
        point = self.custom_point or select_operating_point(probes, self.target_fpir, self.max_rejected_rate)
        return evaluate_operating_point(probes, point, self.target_fpir if self.is_cross_validated else None)

    @property
    def operating_point(self) -> OperatingPoint:
        return self.rates.operating_point

    @property
    def gallery_candidate_count(self) -> int:
        """Identities plus distractors."""
        counts = count_gallery(self.run)
        return self.gallery_size or counts.identities + counts.distractors

    def with_custom_point(self, point: OperatingPoint) -> Self:
        """Replace each target by the rate at `point`, unless it selects the same threshold."""
        probes, targets = self.probes, {}
        selected = select_operating_point(probes, self.target_fpir, self.max_rejected_rate)
        if point.accept != selected.accept:
            non_mated_risks = probes.risks[probes.kinds == ProbeKind.NON_MATED]
            fpir = float((non_mated_risks <= point.accept).mean()) or 1 / (len(non_mated_risks) + 1)
            targets["target_fpir"] = min(float(f"{fpir:.3g}"), 0.999)
        if point.reject != selected.reject and (probes.kinds == ProbeKind.CORRECT).any():
            rejected_rate = (probes.risks[probes.kinds == ProbeKind.CORRECT] > point.reject).mean()
            targets["max_rejected_rate"] = float(f"{rejected_rate:.3g}")
        by = "score" if probes.scale.criterion == "score" else "doubt"
        return replace(
            self,
            by=by,
            target_fpir=targets.get("target_fpir", self.target_fpir),
            max_rejected_rate=targets.get("max_rejected_rate", self.max_rejected_rate),
            custom_point=point,
        )
