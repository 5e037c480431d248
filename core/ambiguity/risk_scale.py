"""The quantity that an open-set threshold applies to. Internally it is a risk, for which lower is always better."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from core.ambiguity.confidence_features import SQRT_MARGIN_INDEX, TOP1_SCORE_INDEX
from core.arrays import Array


@dataclass(frozen=True)
class RiskScale:
    """criterion: "doubt" (the error probability), "margin" or "score". unit: as in `Remainder.unit`."""

    criterion: str
    unit: str

    @property
    def name(self) -> str:
        return self.unit if self.criterion == "score" else self.criterion

    @property
    def higher_is_better(self) -> bool:
        return self.criterion == "score" and not is_distance(self.unit)

    def convert_units[Values: (float, Array)](self, values: Values) -> Values:
        """Convert risks to displayed values, or the reverse."""
        return 0.0 - values if self.higher_is_better else values

    def compute_risks(self, features: Array, predict_error: Callable[[Array], Array] | None) -> Array:
        """(queries,) risks from confidence features, which are infinite for a query without candidates."""
        if predict_error:
            risks = predict_error(features)
        elif self.criterion == "margin":
            risks = np.nan_to_num(np.exp(-(features[:, SQRT_MARGIN_INDEX] ** 2)))
        else:
            risks = -features[:, TOP1_SCORE_INDEX]
        return np.where(np.isnan(features[:, TOP1_SCORE_INDEX]), np.inf, risks)


def is_distance(unit: str) -> bool:
    return unit.endswith("distance")
