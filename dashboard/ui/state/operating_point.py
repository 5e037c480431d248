"""The Decide page's state, from which the page, the saved rule and the report build one `OpenSetResult`."""

from dataclasses import replace

from core.ambiguity import defaults
from core.analysis.open_set.result import CRITERIA, OpenSetResult
from core.analysis.open_set.thresholds import OperatingPoint
from core.api.parsing import parse_rate
from core.formatting.expectation import DEFAULT_QUERIES_PER_DAY
from core.formatting.numbers import format_percent
from core.workspace.run import Run
from dashboard.ui.state.context import get_run_label, get_run_options
from dashboard.ui.state.url import UrlState, url_field

_THRESHOLD_BOUNDS = -1e31, 1e31


def _parse_fpir(text: str) -> float:
    if (rate := float(f"{parse_rate(text):.4g}")) in (0, 1):
        raise ValueError(f"The false alarm rate must be strictly between 0 and 1, not {text}.")
    return rate


class DecideState(UrlState):
    """accept_threshold, reject_threshold: dragged thresholds, in the displayed units of the run `tuned_run_name`.

    Their rates override `target_fpir` and `max_rejected_rate` for every run, so resetting them restores the targets.
    """

    run_name: str = url_field("decider", default="", per_dataset=True)
    criterion: str = url_field("cut_on", default="auto")
    target_fpir: float = url_field(
        "false_alarms", default=defaults.FALSE_ALARM_RATE, parse=_parse_fpir, format=format_percent
    )
    max_rejected_rate: float = url_field(
        "lost", default=defaults.MAX_REJECTED_RATE, parse=parse_rate, format=format_percent
    )
    accept_threshold: float | None = url_field("accept", default=None, bounds=_THRESHOLD_BOUNDS, per_dataset=True)
    reject_threshold: float | None = url_field("reject", default=None, bounds=_THRESHOLD_BOUNDS, per_dataset=True)
    tuned_run_name: str = url_field("tuned", default="", per_dataset=True)
    non_mated_fraction: float = url_field("strangers", default=defaults.NON_MATED_FRACTION, bounds=(0, 1))
    queries_per_day: int = url_field("queries_per_day", default=DEFAULT_QUERIES_PER_DAY, bounds=(1, 1e9))
    gallery_size: int = url_field("gallery_size", default=0, per_dataset=True)  # 0 is the tested gallery
    reviewed_percent: int = url_field("reviewed", default=30, bounds=(0, 95))

    def __post_init__(self) -> None:
        if self.accept_threshold is not None:
            self.tuned_run_name = self.tuned_run_name or self.run_name

    def build_result(self, run: Run) -> OpenSetResult:
        result = OpenSetResult(
            run,
            self.resolve_choice("criterion", CRITERIA),
            self.target_fpir,
            self.max_rejected_rate,
            round(self.non_mated_fraction, 2),
            queries_per_day=self.queries_per_day,
        )
        if tuned := self._apply_thresholds(result):
            targets = replace(result, target_fpir=tuned.target_fpir, max_rejected_rate=tuned.max_rejected_rate)
            result = tuned if tuned.run is run else targets
        return replace(result, gallery_size=self.gallery_size) if self.gallery_size else result

    def _apply_thresholds(self, result: OpenSetResult) -> OpenSetResult | None:
        """Return the tuned run's result at the dragged thresholds, which are rejected if they do not fit that run."""
        if self.accept_threshold is not None and self.reject_threshold is not None:
            self.tuned_run_name = self.tuned_run_name or get_run_label(result.run)
            if (run := get_run_options().get(self.tuned_run_name)) and not run.metadata.ranks_only:
                result = replace(result, run=run)
                point = OperatingPoint(
                    *map(result.probes.scale.convert_units, (self.accept_threshold, self.reject_threshold))
                )
                if point.accept <= point.reject:
                    return result.with_custom_point(point)
        self.reject("accept_threshold", "reject_threshold", "tuned_run_name")
        return None

    def set_thresholds(self, result: OpenSetResult, risks: list[float]) -> None:
        """Store thresholds that were dragged on the chart of `result`."""
        if (label := get_run_label(result.run)) != self.tuned_run_name:  # the displayed targets selected the criterion
            self.update(target_fpir=result.target_fpir, max_rejected_rate=result.max_rejected_rate)
        accept, reject = (result.probes.scale.convert_units(float(risk)) for risk in risks)
        self.update(accept_threshold=accept, reject_threshold=reject, tuned_run_name=label)

    def set_targets(self, target_fpir: float, max_rejected_rate: float = defaults.MAX_REJECTED_RATE) -> None:
        self.update(target_fpir=target_fpir, max_rejected_rate=max_rejected_rate)
        self.reset("accept_threshold", "reject_threshold", "tuned_run_name")
