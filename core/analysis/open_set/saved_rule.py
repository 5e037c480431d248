"""A decision rule's JSON file. The field names are its keys, which docs/reference/outputs.md describes."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, model_validator

from core.ambiguity.confidence_features import CONFIDENCE_FEATURE_NAMES
from core.ambiguity.error_probability import ErrorModel
from core.ambiguity.risk_scale import RiskScale
from core.analysis.open_set.impostors import GalleryCounts
from core.analysis.open_set.probes import build_probes
from core.analysis.open_set.result import OpenSetResult
from core.analysis.open_set.rule_calibration import ScoreStatistics, SizeTable
from core.analysis.open_set.thresholds import OperatingPoint
from core.arrays import Array
from core.ranking.identities import DISTRACTOR_ID, get_identity_codes

_SIZE_RATIO_RANGE = 0.8, 1.1
"""Ratios of a gallery's size to the rule's own size, within which the rule's own thresholds hold."""


class FeatureTerm(BaseModel):
    centre: FiniteFloat
    scale: Annotated[FiniteFloat, Field(gt=0)]
    weight: FiniteFloat


class SavedRule(BaseModel):
    format: Literal[1]
    run: str
    dataset: str
    gallery_people: PositiveInt
    unit: Literal["score", "cosine", "distance", "squared distance"]
    pool_people: bool
    distractor: str | None
    by: Literal["doubt", "margin", "score"]
    accept: FiniteFloat
    reject: FiniteFloat
    bias: FiniteFloat = 0.0
    clues: dict[str, FeatureTerm] = {}
    false_alarms: Annotated[float, Field(gt=0, lt=1)] | None = None
    gallery_size: PositiveInt | None = None
    score_statistics: ScoreStatistics | None = None
    sizes: SizeTable | None = None

    @classmethod
    def from_result(cls, result: OpenSetResult) -> Self:
        run, probes, operating_point = result.run, result.probes, result.operating_point
        labels = run.dataset.labels
        has_distractors = (get_identity_codes(labels, run.queries) != labels.person_codes).any()
        fields = {
            "format": 1,
            "run": run.name,
            "dataset": run.dataset.title,
            "gallery_people": result.gallery_candidate_count,
            "unit": probes.scale.unit,
            "pool_people": run.results[0].trial.rule.pool_identities,
            "distractor": DISTRACTOR_ID if has_distractors else None,
            "by": probes.scale.criterion,
            "accept": probes.scale.convert_units(operating_point.accept),
            "reject": probes.scale.convert_units(operating_point.reject),
            "false_alarms": result.target_fpir,
            "gallery_size": result.gallery_size,
            "score_statistics": ScoreStatistics.from_result(result),
            "sizes": SizeTable.from_result(result),
        }
        if result.by.lower() != "score" and (cross_fit := build_probes(run, "doubt").cross_fit):
            model = cross_fit.full_model
            rows = zip(CONFIDENCE_FEATURE_NAMES, model.centers, model.scales, model.weights, strict=True)
            terms = {
                name: FeatureTerm(centre=center, scale=scale, weight=weight) for name, center, scale, weight in rows
            }
            fields |= {"bias": model.bias, "clues": terms}
        return cls.model_validate(fields)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.by == "doubt" or self.clues) and set(self.clues) != set(CONFIDENCE_FEATURE_NAMES):
            raise ValueError(f"'clues' must have the keys {', '.join(CONFIDENCE_FEATURE_NAMES)}")
        if self.operating_point.accept > self.operating_point.reject:
            raise ValueError("'accept' must be at least as strict as 'reject'")
        return self

    @property
    def scale(self) -> RiskScale:
        return RiskScale(self.by, self.unit)

    @property
    def operating_point(self) -> OperatingPoint:
        return OperatingPoint(self.scale.convert_units(self.accept), self.scale.convert_units(self.reject))

    def compute_risks(self, features: Array, criterion: str) -> Array:
        scale = RiskScale(criterion, self.unit)
        if criterion != "doubt":
            return scale.compute_risks(features, None)
        terms = [self.clues[name] for name in CONFIDENCE_FEATURE_NAMES]
        centers, scales, weights = np.array([[term.centre, term.scale, term.weight] for term in terms]).T
        return scale.compute_risks(features, ErrorModel(centers, scales, weights, self.bias).predict_error)

    def matches_gallery(self, gallery: GalleryCounts) -> bool:
        """Whether `gallery` is about as large as the one that `accept` and `reject` were set for."""
        low, high = _SIZE_RATIO_RANGE
        if self.sizes is None:  # only the sum of identities and distractors is known
            identity_count = self.gallery_people - gallery.distractors
            return (0 if self.by == "score" else low * identity_count) <= gallery.identities <= high * identity_count
        identity_count = self.gallery_size or self.sizes.identities
        pairs = (
            (gallery.identities, identity_count),
            (gallery.identities + gallery.distractors, self.gallery_people),
            (gallery.images, identity_count * self.sizes.images_per_identity),
        )
        return all(low * expected <= count <= high * expected for count, expected in pairs)

    def get_score_statistics(self) -> ScoreStatistics | None:
        """A rule without `score_statistics` has approximate ones in its clues, if it has clues."""
        if self.score_statistics or not self.clues or not self.clues["lead_over_person_2"].centre:
            return self.score_statistics
        top1, convert_units = self.clues["raw_first_score"], RiskScale("score", self.unit).convert_units
        return ScoreStatistics.model_construct(
            mean=convert_units(self.clues["raw_lead_over_mean"].centre - top1.centre),
            deviation=abs(self.clues["raw_lead_over_person_2"].centre / self.clues["lead_over_person_2"].centre),
            best=convert_units(-top1.centre - 2 * top1.scale),
        )

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_defaults=True) + "\n"
