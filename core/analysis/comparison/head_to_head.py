"""Compare two runs on their shared queries: overall, per ambiguity band and per slice."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from core.ambiguity.config import AmbiguityConfig
from core.analysis.ambiguity import compute_ambiguity, has_measure
from core.analysis.bands import BANDS, assign_bands
from core.analysis.comparison.pairing import Pairing, compare_runs, pair_queries
from core.analysis.comparison.run_group import RunGroup, get_stacked_seed_codes
from core.analysis.metric import Metric
from core.analysis.slices.attributes import Attributes
from core.analysis.slices.columns import Column, get_static_columns
from core.analysis.slices.discovery import FAMILY_ERROR_RATE, MAX_FINDINGS, find_low_outcome_slices
from core.arrays import Array
from core.metrics.seeds import SeedSample, build_seed_test
from core.metrics.significance import PairedComparison, compare_paired
from core.workspace.run import Run


@dataclass(frozen=True, eq=False)
class HeadToHead:
    """A query is correct if its first match is within `rank`.

    The ambiguity of `reference_run` assigns the bands of both runs. If it is None, each run uses its own ambiguity,
    and a band's paired test covers the queries that both runs assign to that band.
    """

    first: Run
    second: Run
    config: AmbiguityConfig
    rank: int = 1
    reference_run: Run | None = None

    @property
    def pairing(self) -> Pairing:
        return pair_queries(self.first, self.second)

    @cached_property
    def _paired_ranks(self) -> tuple[Array, Array]:
        return self.first.first_ranks[self.pairing.first_rows], self.second.first_ranks[self.pairing.second_rows]

    @cached_property
    def correct_masks(self) -> tuple[Array, Array]:
        return self._paired_ranks[0] <= self.rank, self._paired_ranks[1] <= self.rank

    @cached_property
    def group_masks(self) -> dict[str, tuple[Array, Array]]:
        """For "all" and each band, the masks of the first and the second run over the paired queries."""
        full_mask = np.ones(len(self.pairing.first_rows), bool)
        masks = {"all": (full_mask, full_mask)}
        references = self.reference_run or self.first, self.reference_run or self.second
        if all(has_measure(run, self.config.measure) for run in references):
            rows = {self.first: self.pairing.first_rows, self.second: self.pairing.second_rows}
            first_bands, second_bands = (
                assign_bands(compute_ambiguity(run, self.config)[rows[run]], self.config) for run in references
            )
            masks |= {band: (first_bands == index, second_bands == index) for index, band in enumerate(BANDS)}
        return masks

    @cached_property
    def comparisons(self) -> dict[str, PairedComparison | None]:
        bands = {band: self.compare_subset(a & b) for band, (a, b) in self.group_masks.items() if band != "all"}
        return {"all": compare_runs(self.first, self.second, Metric(self.rank)), **bands}

    @property
    def seed_counts(self) -> tuple[int, int]:
        return RunGroup((self.first,)).seed_count, RunGroup((self.second,)).seed_count

    @cached_property
    def _seed_codes(self) -> Array:
        return get_stacked_seed_codes(self.first)[self.pairing.first_rows]

    def compare_subset(self, selection: Array) -> PairedComparison | None:
        """Run the paired test on `selection`, a mask or indices of the paired queries."""
        outcomes, seed_test = [is_correct[selection] for is_correct in self.correct_masks], None
        person_codes = self.first.person_codes[self.pairing.first_rows[selection]]
        if min(self.seed_counts) > 1 and len(person_codes):
            seed_codes = self._seed_codes[selection]
            seed_test = build_seed_test(*(SeedSample.from_queries(row, person_codes, seed_codes) for row in outcomes))
        return compare_paired(outcomes[0], outcomes[1], person_codes, seed_test)

    def find_exclusive_hits(self, run: Run) -> Array:
        """Return the pairing's indices where only `run` is correct, by descending rank in the opposing run."""
        ranks, opposing_ranks = self._paired_ranks if run is self.first else self._paired_ranks[::-1]
        indices = np.flatnonzero((ranks <= self.rank) & (opposing_ranks > self.rank))
        return indices[np.argsort(-opposing_ranks[indices], kind="stable")]


@dataclass(frozen=True, eq=False)
class SliceGain:
    """The accuracy of `better_run` minus that of `worse_run`, inside a slice and on the rest of its column.

    `rows` are the slice's rows in the first run.
    """

    column: Column
    value: str
    rows: Array
    better_run: Run
    worse_run: Run
    difference: float
    rest_difference: float


def find_slice_gains(head_to_head: HeadToHead, attributes: Attributes | None) -> list[SliceGain]:
    """Return the slices with a significantly larger difference, then those with a smaller one."""
    return _find_slice_gains(head_to_head.first, head_to_head.second, head_to_head.rank, attributes)


@lru_cache(maxsize=32)
def _find_slice_gains(first: Run, second: Run, rank: int, attributes: Attributes | None) -> list[SliceGain]:
    pairing, columns = pair_queries(first, second), get_static_columns(first, attributes).values()
    rows, runs, gains = pairing.first_rows, (first, second), []
    differences = (first.first_ranks[rows] <= rank).astype(float) - (second.first_ranks[pairing.second_rows] <= rank)
    if differences.sum() < 0:
        runs, differences = (second, first), -differences
    for outcomes in (-differences, differences):
        slices = find_low_outcome_slices(first, columns, rows, outcomes, FAMILY_ERROR_RATE / 2)
        for column, value in slices[:MAX_FINDINGS]:
            mask = column.groups.get_mask(value)[rows]
            rest_difference = float(differences[~mask & (column.groups.codes[rows] >= 0)].mean())
            gains.append(SliceGain(column, value, rows[mask], *runs, float(differences[mask].mean()), rest_difference))
    return gains
