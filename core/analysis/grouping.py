"""A partition of rows by band, camera or any other column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from core.arrays import Array
from core.datasets.labels import make_natural_key
from core.metrics.cmc import CmcCurve

_BIN_COUNT = 4


@dataclass(frozen=True, eq=False)
class Grouping:
    """codes: each row's index in `values`, or -1 for a missing value, which belongs to no group.

    numbers: each row's original number, if `values` are the labels of numeric bins.
    """

    values: Sequence[str]
    codes: Array
    numbers: Array | None = None

    @classmethod
    def from_labels(cls, labels: Sequence[str]) -> Self:
        """An empty label is a missing value."""
        values = sorted(set(labels) - {""}, key=make_natural_key)
        code_by_label = {label: code for code, label in enumerate(values)} | {"": -1}
        return cls(values, np.array([code_by_label[label] for label in labels], int))

    @classmethod
    def from_numbers(cls, numbers: Array, mask: Array, max_distinct: int = _BIN_COUNT) -> Self:
        """Bin by the quartiles of `numbers[mask]`, or by value up to `max_distinct` values. NaN is a missing value.

        Equal numbers share a bin, so bin sizes may differ.
        """
        sample = np.sort(numbers[mask & ~np.isnan(numbers)])
        maxima = np.unique(sample)
        if not len(maxima):
            return cls([], np.full(len(numbers), -1), numbers)
        if len(maxima) > max_distinct:
            maxima = np.unique(np.quantile(sample, np.arange(1, _BIN_COUNT + 1) / _BIN_COUNT, method="lower"))
            if len(maxima) == 1:  # every quartile equals the maximum
                maxima = np.unique(sample)[-2:]
        minima = np.append(sample[:1], sample[np.searchsorted(sample, maxima[:-1], "right")])
        codes = np.minimum(np.searchsorted(maxima, numbers), len(maxima) - 1)
        return cls(_format_bin_labels(minima, maxima), np.where(np.isnan(numbers), -1, codes), numbers)

    def take(self, rows: Array) -> Self:
        return replace(self, codes=self.codes[rows], numbers=None if self.numbers is None else self.numbers[rows])

    def get_mask(self, value: str) -> Array:
        return self.codes == self.values.index(value) if value in self.values else np.zeros(len(self.codes), bool)

    def to_labels(self) -> Array:
        """Return each row's value, or None where it is missing."""
        return np.array([*self.values, None], object)[self.codes]

    @cached_property
    def rows_by_value(self) -> dict[str, Array]:
        order = np.argsort(self.codes, kind="stable")
        starts = np.searchsorted(self.codes[order], np.arange(len(self.values)))
        return dict(zip(self.values, np.split(order, starts)[1:], strict=True))

    def compute_curves(self, first_ranks: Array, person_codes: Array) -> dict[str, CmcCurve]:
        groups = self.rows_by_value.items()
        return {value: CmcCurve.from_ranks(first_ranks[rows], person_codes[rows]) for value, rows in groups}


def _format_bin_labels(minima: Array, maxima: Array) -> list[str]:
    """Use three significant digits, or as many as make the labels unique."""
    for digits in range(3, 18):
        bins = ([_format_bound(bound, digits) for bound in bounds] for bounds in zip(minima, maxima, strict=True))
        labels = [lower if lower == upper else f"{lower} to {upper}" for lower, upper in bins]
        if len(set(labels)) == len(labels):
            break
    return labels


def _format_bound(bound: float, digits: int) -> str:
    digits = max(digits, len(f"{abs(bound):.0f}"))
    return np.format_float_positional(float(bound), digits, fractional=False, trim="-")
