"""The parts of a saved rule that relate new scores to the run's: thresholds by gallery size, and score statistics."""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt, model_validator

from core.ambiguity.confidence_features import TOP1_SCORE_INDEX
from core.ambiguity.risk_scale import RiskScale
from core.analysis.open_set.gallery_size import (
    list_gallery_sizes,
    list_round_sizes,
    select_score_thresholds,
    select_size_point,
)
from core.analysis.open_set.impostors import GalleryCounts, collect_impostors, count_gallery
from core.analysis.open_set.result import OpenSetResult
from core.arrays import Array

_IMAGE_COUNT_TOLERANCE = 1.25


class SizeThresholds(BaseModel):
    gallery_size: PositiveInt
    accept: FiniteFloat
    reject: FiniteFloat


class SizeTable(BaseModel):
    """Score thresholds by the number of identities, from a gallery of `identities`, `distractors` and `images`.

    equivalent_sizes: pairs of a number of unrelated images and the number of identities with the same FPIR.
    """

    identities: PositiveInt
    distractors: NonNegativeInt
    images: PositiveInt
    thresholds: Annotated[list[SizeThresholds], Field(min_length=1)]
    equivalent_sizes: Annotated[list[tuple[PositiveInt, Annotated[FiniteFloat, Field(gt=0)]]], Field(min_length=1)]

    @classmethod
    def from_result(cls, result: OpenSetResult) -> Self:
        run, target_fpir, counts = result.run, result.target_fpir, count_gallery(result.run)
        scale = RiskScale("score", result.probes.scale.unit)
        sizes = sorted({*list_gallery_sizes(run), result.gallery_size or 1})
        points = [select_size_point(run, size, target_fpir, result.max_rejected_rate)[0] for size in sizes]
        image_counts = list_round_sizes(counts.images)
        if counts.images == counts.identities or run.results[0].trial.rule.pool_identities:
            equivalents = np.minimum(image_counts, counts.identities).astype(float)
        else:
            impostors = collect_impostors(run, per_image=True)
            image_thresholds = [
                select_score_thresholds(impostors, count, counts.images, target_fpir, np.empty(0))[0]
                for count in image_counts
            ]
            size_thresholds = np.maximum.accumulate([-point.accept for point in points])
            equivalents = np.exp(np.interp(image_thresholds, size_thresholds, np.log(sizes)))
            proportional_sizes = np.array(image_counts) * counts.identities / counts.images
            equivalents = np.clip(equivalents, proportional_sizes, np.minimum(image_counts, counts.identities))
        return cls(
            identities=counts.identities,
            distractors=counts.distractors,
            images=counts.images,
            thresholds=[
                SizeThresholds(
                    gallery_size=size,
                    accept=scale.convert_units(point.accept),
                    reject=scale.convert_units(point.reject),
                )
                for size, point in zip(sizes, points, strict=True)
            ],
            equivalent_sizes=list(zip(image_counts, equivalents.round(2).tolist(), strict=True)),
        )

    @model_validator(mode="after")
    def _sort_rows(self) -> Self:
        self.thresholds.sort(key=lambda row: row.gallery_size)
        self.equivalent_sizes.sort()
        return self

    @property
    def images_per_identity(self) -> float:
        return self.images / self.identities

    @property
    def max_size(self) -> int:
        return self.thresholds[-1].gallery_size

    def compute_equivalent_size(self, gallery: GalleryCounts) -> float:
        """Return the number of tested identities whose FPIR bounds that of `gallery`."""
        size_by_images = gallery.images / self.images_per_identity
        size = max(gallery.identities, size_by_images / _IMAGE_COUNT_TOLERANCE)
        if size_by_images * _IMAGE_COUNT_TOLERANCE < gallery.identities:
            size = min(size, self._convert_image_count(gallery.images))
        return size + self._convert_image_count(gallery.distractors)

    def interpolate_thresholds(self, sizes: Array) -> tuple[Array, Array]:
        """Return the accept and reject thresholds, which are linear in the logarithm of the size between rows."""
        table_sizes, accept, reject = np.array(
            [(row.gallery_size, row.accept, row.reject) for row in self.thresholds]
        ).T
        log_sizes = np.log(np.maximum(sizes, 1))
        return np.interp(log_sizes, np.log(table_sizes), accept), np.interp(log_sizes, np.log(table_sizes), reject)

    def _convert_image_count(self, image_count: int) -> float:
        image_counts, sizes = np.array([(0, 0), *self.equivalent_sizes]).T
        return float(np.interp(image_count, image_counts, sizes) * max(image_count / image_counts[-1], 1))


class ScoreStatistics(BaseModel):
    """In the rule's unit. `mean` and `deviation` describe the non-mated pairs, and `best` is the best top-1 score."""

    mean: FiniteFloat
    deviation: Annotated[FiniteFloat, Field(ge=0)]
    best: FiniteFloat

    @classmethod
    def from_result(cls, result: OpenSetResult) -> Self | None:
        """Return None if the run has no finite scores."""
        remainders = [trial.ranking.remainder for trial in result.run.results]
        statistics = summarize_rows(
            np.concatenate([remainder.non_mated_mean for remainder in remainders]),
            np.concatenate([remainder.non_mated_std for remainder in remainders]),
        )
        best = float(np.fmax.reduce(result.probes.features[:, TOP1_SCORE_INDEX]))
        if statistics is None or not np.isfinite([*statistics, best]).all():
            return None
        convert_units = RiskScale("score", result.probes.scale.unit).convert_units
        return cls(mean=convert_units(-statistics[0]), deviation=statistics[1], best=convert_units(-best))


def summarize_rows(row_means: Array, row_deviations: Array) -> tuple[float, float] | None:
    """Return the mean and standard deviation of the pooled rows, or None if no row has finite moments."""
    mask = np.isfinite(row_means) & np.isfinite(row_deviations)
    if not mask.any():
        return None
    with np.errstate(over="ignore"):
        return float(row_means[mask].mean()), float(np.hypot(np.median(row_deviations[mask]), row_means[mask].std()))
