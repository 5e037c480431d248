"""Per-slice metrics, and the discovery of slices that are significantly worse than the rest."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from core.analysis.slices.attributes import Attributes
from core.analysis.slices.columns import Column, get_static_columns
from core.arrays import Array
from core.metrics.cmc import CmcCurve
from core.metrics.intervals import Estimate
from core.workspace.run import Run

FAMILY_ERROR_RATE = 0.02  # the probability of any finding if no column affects accuracy
MIN_SLICE_IDENTITIES = 10  # smaller slices are displayed but not tested
MAX_FINDINGS = 5  # per page or report

_MAX_OVERLAP = 0.9  # a slice with this fraction of its queries inside an earlier finding is redundant


@dataclass(frozen=True)
class Slice:
    """The queries with one `value` of `column`. `rest_rank1` covers the remaining values, and is NaN without any."""

    column: Column
    value: str
    rows: Array = field(compare=False)
    curve: CmcCurve = field(compare=False)
    map: float = field(compare=False)
    rest_rank1: float = field(compare=False)

    @property
    def rank1(self) -> Estimate:
        lower, upper = self.curve.interval
        return Estimate(float(self.curve.rates[0]), float(lower[0]), float(upper[0]))

    @property
    def excess_errors(self) -> float:
        """The number of top-1 errors beyond those expected at `rest_rank1`."""
        return 0.0 if np.isnan(self.rest_rank1) else len(self.rows) * (self.rest_rank1 - float(self.curve.rates[0]))


@lru_cache(maxsize=256)
def compute_slices(run: Run, column: Column) -> dict[str, Slice]:
    groups, average_precisions, slices = column.groups, run.average_precisions, {}
    curves = groups.compute_curves(run.first_ranks, run.person_codes)
    known_ranks = run.first_ranks[groups.codes >= 0]
    correct_count = (known_ranks == 1).sum()
    for value in column.values:
        rows, curve = groups.rows_by_value[value], curves[value]
        rest_count = len(known_ranks) - len(rows)
        rest_rank1 = (correct_count - curve.match_counts[0]) / rest_count if rest_count else np.nan
        slices[value] = Slice(column, value, rows, curve, float(average_precisions[rows].mean()), float(rest_rank1))
    return slices


def sort_failures_first(run: Run, rows: Array) -> Array:
    return rows[np.argsort(-run.first_ranks[rows], kind="stable")]


def find_weak_slices(run: Run, attributes: Attributes | None = None) -> list[Slice]:
    """Return the slices with significantly lower rank-1 than the rest, by descending excess errors."""
    return _find_weak_slices(run, tuple(get_static_columns(run, attributes).values()))


@lru_cache(maxsize=64)
def _find_weak_slices(run: Run, columns: tuple[Column, ...]) -> list[Slice]:
    keys = find_low_outcome_slices(run, columns, np.arange(len(run)), run.first_ranks == 1)
    return [compute_slices(run, column)[value] for column, value in keys]


def find_low_outcome_slices(
    run: Run, columns: Iterable[Column], rows: Array, outcomes: Array, error_rate: float = FAMILY_ERROR_RATE
) -> list[tuple[Column, str]]:
    """Return each (column, value) whose mean outcome is significantly below the rest, by descending total deficit.

    `outcomes` is aligned with `rows`. The Bonferroni correction divides `error_rate` among the columns first and then
    among each column's values, so a high-cardinality column does not reduce the power for the remaining columns.
    """
    deficits_by_column = {}
    for column in columns:
        known_mask = column.groups.codes[rows] >= 0
        if column.is_testable and len(known_rows := rows[known_mask]):
            codes, queries = column.groups.codes[known_rows], run.queries[known_rows]
            if deficits := _compute_deficits(codes, outcomes[known_mask], queries, run.person_codes[known_rows]):
                deficits_by_column[column] = deficits
    findings = []
    for column, deficits in deficits_by_column.items():
        z_threshold = -NormalDist().inv_cdf(error_rate / len(deficits_by_column) / len(deficits))
        findings += [(deficit, column, column.groups.values[code]) for code, deficit, z in deficits if z > z_threshold]
    masks: dict[tuple[Column, str], Array] = {}
    for _, column, value in sorted(findings, key=lambda finding: -finding[0]):
        mask = column.groups.get_mask(value)[rows]
        if all(earlier_mask[mask].mean() < _MAX_OVERLAP for earlier_mask in masks.values()):
            masks[column, value] = mask
    return list(masks)


def _compute_deficits(
    codes: Array, outcomes: Array, queries: Array, person_codes: Array
) -> list[tuple[int, float, float]]:
    """Return (code, total deficit against the remaining codes, z-score) for each testable code.

    Outcomes are correlated within an identity, and more strongly within a query image. The z-score uses the larger
    of two variance estimates. The cluster-robust one is too small if a slice's outcomes are constant. The pooled one,
    from the covariances over the entire run, is too small if they vary more than the rest.
    """
    centered, sizes = outcomes - outcomes.mean(), np.bincount(codes)
    fractions, totals = sizes / len(codes), np.bincount(codes, centered)
    rest_sizes = np.maximum(len(codes) - sizes, 1)

    # Sum over all pairs of rows within a cluster, for three nested clusterings. A cell is one (code, cluster).
    outcome_products, pair_counts, weight_products = [], [], []
    for clusters in (np.arange(len(codes)), queries, person_codes):
        counts, sums = np.bincount(clusters), np.bincount(clusters, centered)
        cells, row_cells, cell_sizes = np.unique(
            codes * len(counts) + clusters, return_inverse=True, return_counts=True
        )
        cell_codes, cell_clusters = np.divmod(cells, len(counts))
        outcome_products.append(sums @ sums)
        pair_counts.append(counts @ counts)
        cell_products = cell_sizes * (cell_sizes - 2 * fractions[cell_codes] * counts[cell_clusters])
        weight_products.append(np.bincount(cell_codes, cell_products) + fractions**2 * pair_counts[-1])
    covariances = np.maximum(np.diff(outcome_products, prepend=0), 0) / np.maximum(np.diff(pair_counts, prepend=0), 1)
    pooled_variance = covariances @ np.diff(weight_products, axis=0, prepend=0)

    # The clusters are now identities. Start as if all were outside the slice, then correct those that have a cell.
    rest_means, cell_sums = -totals / rest_sizes, np.bincount(row_cells, centered)
    cell_fractions, cell_rest_means = fractions[cell_codes], rest_means[cell_codes]
    outside_residuals = cell_fractions * (sums[cell_clusters] - cell_rest_means * counts[cell_clusters])
    residuals = (1 - cell_fractions) * (cell_sums - (totals / np.maximum(sizes, 1))[cell_codes] * cell_sizes)
    residuals -= outside_residuals - cell_fractions * (cell_sums - cell_rest_means * cell_sizes)
    outside_squares = outcome_products[-1] - 2 * rest_means * (sums @ counts) + rest_means**2 * pair_counts[-1]
    robust_variance = fractions**2 * outside_squares + np.bincount(cell_codes, residuals**2 - outside_residuals**2)

    z_scores = -totals / np.sqrt(np.maximum(np.maximum(robust_variance, pooled_variance), 1e-12))
    deficits = -totals * len(codes) / rest_sizes
    testable_codes = np.flatnonzero((np.bincount(cell_codes) >= MIN_SLICE_IDENTITIES) & (sizes < len(codes)))
    return [(int(code), float(deficits[code]), float(z_scores[code])) for code in testable_codes]
