"""The ambiguity measures by name. Each is in [0, 1], and higher is more ambiguous."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum

from core.ambiguity.margins import compute_batch_margin_ambiguity, compute_margin_ambiguity
from core.ambiguity.spread import compute_circular_ambiguity, compute_spread_ambiguity
from core.ambiguity.stripes import get_stripe_slice
from core.arrays import Array


class Descriptor(StrEnum):
    """Per-image arrays. The value is the cache file's name: increment its version when the array changes."""

    HUE = "hue-v1"
    COLOR = "colour-v1"
    TEXTURE = "texture-v1"
    DENSITY = "crowding-v1"
    NEAREST_NEIGHBORS = "look-alikes-v1"
    QUALITY = "quality-v1"
    DUPLICATES = "copies-v1"


BASIC_DESCRIPTORS = Descriptor.HUE, Descriptor.QUALITY
"""A dataset's first run computes these. For a large dataset, the others are computed on first use."""


@dataclass(frozen=True, eq=False)
class QueryResults:
    """A measure's input, with one row per query. It contains no ground truth.

    competing_scores: the best score of any other query in the trial for this query's top-1 candidate, or NaN.
    """

    queries: Array
    candidates: Array
    scores: Array
    row_std: Array
    competing_scores: Array


@dataclass(frozen=True)
class Measure:
    """function: maps results and descriptors to ambiguity. None for `doubt`, which is calibrated on a run.

    descriptor: None for a score-based measure. channels: the channel labels of a stripe descriptor.
    """

    name: str
    description: str
    thresholds: tuple[float, float]
    function: Callable[[QueryResults, Array], Array] | None
    descriptor: Descriptor | None = None
    channels: tuple[str, ...] = ()
    is_transductive: bool = False

    @property
    def label(self) -> str:
        return f"{self.name} (valid only for a batch)" if self.is_transductive else self.name

    @property
    def is_calibrated(self) -> bool:
        return self.function is None

    @property
    def is_striped(self) -> bool:
        """Whether it depends on `top_m` and the stripe count."""
        return bool(self.channels)

    def compute_ambiguity(self, results: QueryResults, descriptors: Array, top_m: int, stripe_count: int) -> Array:
        """(queries,) float64. `descriptors` is the full array for `self.descriptor`, if there is one."""
        assert self.function
        if self.is_striped:
            results = replace(results, candidates=results.candidates[:, :top_m])
            descriptors = descriptors[:, get_stripe_slice(stripe_count)]
        return self.function(results, descriptors)


# OpenCV scales L* by 2.55 to fill a byte. With a* and b* scaled equally, 256 is a color difference of 100.
_LAB_SCALES = (1.0, 2.55, 2.55)

# Descriptions and channel labels are displayed on the dashboard, so they are written for non-programmers.
_MEASURES = (
    Measure(
        "hue",
        "The published measure: how alike the best M answers are in their most frequent hue, stripe by stripe.",
        (0.4, 0.8),
        lambda results, descriptors: compute_spread_ambiguity(descriptors, results.candidates),
        Descriptor.HUE,
        ("Hue",),
    ),
    Measure(
        "circular-hue",
        "How alike the best M answers are in hue, with the reds at both ends of the scale counted as close.",
        (0.65, 0.75),
        lambda results, descriptors: compute_circular_ambiguity(descriptors, results.candidates),
        Descriptor.HUE,
        ("Hue",),
    ),
    Measure(
        "colour",
        "How alike the best M answers are in the colour of the person, as the eye judges it.",
        (0.6, 0.7),
        lambda results, descriptors: compute_spread_ambiguity(descriptors, results.candidates, _LAB_SCALES),
        Descriptor.COLOR,
        ("Lightness", "Green to red", "Blue to yellow"),
    ),
    Measure(
        "texture",
        "How alike the best M answers are in how plain or patterned the clothes are.",
        (0.5, 0.6),
        lambda results, descriptors: compute_spread_ambiguity(descriptors, results.candidates, (1.0, 1.0)),
        Descriptor.TEXTURE,
        ("Vertical edges", "Horizontal edges"),
    ),
    Measure(
        "margin",
        "How narrowly the first answer beat the next people. It needs no pictures.",
        (0.5, 0.7),
        lambda results, _: compute_margin_ambiguity(results.scores, results.row_std),
    ),
    Measure(
        "doubt",
        "The chance that the first answer is wrong, from the query’s own scores and from how other people’s "
        "searches went. It needs no pictures.",
        (0.2, 0.5),
        None,
    ),
    Measure(
        "batch-margin",
        "How narrowly the first answer won, and whether another query claims it too. "
        "It is valid only where queries are judged together, as a batch.",
        (0.4, 0.7),
        lambda results, _: compute_batch_margin_ambiguity(results.scores, results.row_std, results.competing_scores),
        is_transductive=True,
    ),
    Measure(
        "absolute",
        "How many other people in the dataset look like the query. It is the same for every algorithm.",
        (0.45, 0.55),
        lambda results, descriptors: descriptors[results.queries].astype(float),
        Descriptor.DENSITY,
    ),
)

MEASURES = {measure.name: measure for measure in _MEASURES}
