"""An ambiguity measure with its parameters and band thresholds."""

from dataclasses import dataclass, replace
from typing import Self

from core.ambiguity import defaults
from core.ambiguity.measures import MEASURES, Measure
from core.ambiguity.stripes import MAX_STRIPES
from core.errors import Option, UserError
from core.ranking.results import TOP_K

THRESHOLD_STEPS = 100
"""Thresholds are multiples of 1 / THRESHOLD_STEPS."""


@dataclass(frozen=True)
class AmbiguityConfig:
    """The low band is ambiguity <= `low`, and the high band is ambiguity > `high`."""

    measure: Measure
    top_m: int
    stripes: int
    low: float
    high: float

    @classmethod
    def create(
        cls,
        measure: str = defaults.MEASURE,
        top_m: int = defaults.TOP_M,
        stripes: int = defaults.STRIPES,
        low: float | None = None,
        high: float | None = None,
    ) -> Self:
        """Validate the arguments. An omitted threshold takes the measure's default."""
        if (resolved := MEASURES.get(measure.lower())) is None:
            raise UserError(t"{Option('measure')} must be one of {', '.join(MEASURES)}, not '{measure}'.")
        for name, value, maximum in (("top_m", top_m, TOP_K), ("stripes", stripes, MAX_STRIPES)):
            if value not in range(1, maximum + 1):
                raise UserError(t"{Option(name)} must be an integer from 1 to {maximum}, not {value}.")
        low = _validate_threshold("low", resolved.thresholds[0] if low is None else low)
        high = _validate_threshold("high", resolved.thresholds[1] if high is None else high)
        if low > high:
            raise UserError(t"{Option('low', low)} exceeds {Option('high', high)}.", "Set both, in ascending order.")
        return cls(resolved, int(top_m), int(stripes), low, high)

    @property
    def threshold_steps(self) -> tuple[int, int]:
        return round(self.low * THRESHOLD_STEPS), round(self.high * THRESHOLD_STEPS)

    @property
    def stripe_measure(self) -> Measure:
        """The measure whose stripes are drawn: this one if it is striped, otherwise hue."""
        return self.measure if self.measure.is_striped else MEASURES["hue"]

    def without_thresholds(self) -> Self:
        """Return a cache key: a copy with 0 in each field that does not affect the ambiguity values."""
        config = replace(self, low=0, high=0)
        return config if self.measure.is_striped else replace(config, top_m=0, stripes=0)


def _validate_threshold(name: str, value: float) -> float:
    steps = value * THRESHOLD_STEPS
    if not 0 <= value <= 1 or abs(steps - round(steps)) > 1e-6:
        raise UserError(t"{Option(name)} must be a multiple of 0.01 from 0 to 1, such as 0.35, not {value}.")
    return round(steps) / THRESHOLD_STEPS
