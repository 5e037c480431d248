"""Filtering and sorting a run's queries, and looking up the same query in other runs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from core.ambiguity.config import THRESHOLD_STEPS, AmbiguityConfig
from core.ambiguity.measures import QueryResults
from core.ambiguity.stripes import get_stripe_slice
from core.analysis.ambiguity import compute_ambiguity, get_recommended_config, has_measure
from core.analysis.bands import BANDS, assign_bands, quantize_ambiguity
from core.analysis.comparison.pairing import pair_queries
from core.analysis.confidence import get_identity_candidates
from core.analysis.slices.attributes import Attributes
from core.analysis.slices.columns import build_filter_mask
from core.arrays import Array
from core.datasets.labels import normalize_label
from core.ranking.results import DEFAULT_MASK_THRESHOLD
from core.workspace.run import Run

RANK_RANGES = {
    "Any": (1, np.inf),
    "First": (1, 1),
    "Not first": (2, np.inf),
    "2 to 10": (2, 10),
    "11 to 100": (11, 100),
    "Beyond 100": (101, np.inf),
}


class SortOrder(StrEnum):
    GAINS = "Its wins first"
    LOSSES = "Its losses first"
    LEAST_CONFIDENT = "Most doubtful first"
    CONFIDENT_ERRORS = "Surest mistakes first"
    MOST_AMBIGUOUS = "Most ambiguous first"
    LEAST_AMBIGUOUS = "Least ambiguous first"
    WORST_RANK = "Worst rank first"
    BEST_RANK = "Best rank first"
    NAME = "By name"


class QueryKey(NamedTuple):
    """Identifies a query across runs, which may number the same split differently."""

    dataset_key: str
    split: tuple[str, int]
    query: int
    run_path: Path

    def find_in_run(self, run: Run) -> QueryResult | None:
        if run.dataset.key != self.dataset_key or self.split not in run.splits:
            return None
        return _find_in_trial(run, self.query, run.splits[self.split])


@dataclass(frozen=True)
class QueryResult:
    """One row of a run: a query in one trial."""

    run: Run
    row: int

    @property
    def query(self) -> int:
        return int(self.run.queries[self.row])

    @property
    def name(self) -> str:
        return self.run.dataset.labels.names[self.query]

    @property
    def person_id(self) -> str:
        return self.run.dataset.labels.person_ids[self.query]

    @property
    def trial(self) -> int:
        return int(self.run.trial_numbers[self.row])

    @property
    def rank(self) -> int:
        return int(self.run.first_ranks[self.row])

    @property
    def key(self) -> QueryKey:
        split = next(split for split, number in self.run.splits.items() if number == self.trial)
        return QueryKey(self.run.dataset.key, split, self.query, self.run.path)

    @property
    def _ranked_results(self) -> QueryResults:
        """The candidates that the run's ranks count: all images, or each identity's best image."""
        rule = self.run.results[0].trial.rule
        return get_identity_candidates(self.run) if rule.rank_identities else self.run.query_results

    def get_candidates(self, count: int) -> Array:
        candidates = self._ranked_results.candidates[self.row, :count]
        return candidates[candidates >= 0]

    def get_top_identities(self, count: int) -> Array:
        """Return the best-ranked image of each of the top `count` identities."""
        candidates = get_identity_candidates(self.run).candidates[self.row, :count]
        return candidates[candidates >= 0]

    def get_stripe_values(self, config: AmbiguityConfig) -> Array:
        """Return the (identities, stripes, channels) descriptors of the top M identities. Requires images."""
        descriptor = config.stripe_measure.descriptor
        assert descriptor
        descriptors = self.run.dataset.get_descriptor(descriptor)
        return descriptors[self.get_top_identities(config.top_m), get_stripe_slice(config.stripes)]

    def get_score(self, rank: int) -> float | None:
        """Return None if the score at `rank` is masked or not stored."""
        scores = self._ranked_results.scores[self.row]
        is_stored = rank <= len(scores) and not self.run.metadata.ranks_only
        return float(scores[rank - 1]) if is_stored and abs(scores[rank - 1]) < -DEFAULT_MASK_THRESHOLD else None

    def get_ambiguity(self, config: AmbiguityConfig) -> tuple[float, str] | None:
        """Return the value and its band, or None if the run lacks the measure."""
        if not has_measure(self.run, config.measure):
            return None
        values = compute_ambiguity(self.run, config)[[self.row]]
        return float(values[0]), BANDS[assign_bands(values, config)[0]]

    def find_in_run(self, run: Run) -> QueryResult | None:
        return self.key.find_in_run(run)


@dataclass(frozen=True)
class Baseline:
    """A run that the listed run is compared with, on their shared queries. A query is correct within `rank`.

    is_exclusive: retain only the queries for which the listed run is correct and the baseline is not.
    """

    run: Run
    rank: int = 1
    is_exclusive: bool = False

    def get_ranks(self, run: Run) -> Array:
        """Return the baseline's rank for each query of `run`, or 0 if they do not share that query."""
        pairing, ranks = pair_queries(run, self.run), np.zeros(len(run), int)
        ranks[pairing.first_rows] = self.run.first_ranks[pairing.second_rows]
        return ranks


@dataclass(frozen=True)
class QueryFilter:
    """step_range: inclusive bounds of the quantized ambiguity. rank_range: a key of RANK_RANGES.

    name: a substring of the query's file name. unique_queries: retain one trial per query image.
    column_values: the required value by column name; `attributes` supplies the user-defined columns.
    confused_person_ids: if not empty, two IDs: that of the query and that of its top-1 candidate, in either order.
    """

    band: str | None = None
    step_range: tuple[int, int] = (0, THRESHOLD_STEPS)
    rank_range: str = "Any"
    name: str = ""
    order: str = SortOrder.MOST_AMBIGUOUS
    unique_queries: bool = False
    person_id: str = ""
    baseline: Baseline | None = None
    confused_person_ids: Sequence[str] = ()
    column_values: Mapping[str, str] = field(default_factory=dict)
    attributes: Attributes | None = None


def list_query_results(run: Run, query: int) -> list[QueryResult]:
    """Return one result per trial in which the image is a query."""
    return [QueryResult(run, int(row)) for row in np.flatnonzero(run.queries == query)]


def _find_in_trial(run: Run, query: int, trial: int) -> QueryResult | None:
    return next((result for result in list_query_results(run, query) if result.trial == trial), None)


def find_query_result(run: Run, name: str, trial: int) -> QueryResult | None:
    names = run.dataset.labels.names
    return _find_in_trial(run, names.index(name), trial) if name in names else None


def find_extreme_query(run: Run, config: AmbiguityConfig, most_ambiguous: bool) -> QueryResult:
    order = SortOrder.MOST_AMBIGUOUS if most_ambiguous else SortOrder.LEAST_AMBIGUOUS
    return QueryResult(run, int(find_rows(run, config, QueryFilter(order=order))[0]))


def get_sort_keys(
    run: Run, config: AmbiguityConfig, baseline: Baseline | None = None
) -> dict[str, Callable[[], Array]]:
    """Map each SortOrder that the run supports to a function that computes its (queries,) ascending keys."""
    keys: dict[str, Callable[[], Array]] = {}
    if baseline:
        keys[SortOrder.GAINS] = lambda: _compute_gain_keys(run.first_ranks, baseline.get_ranks(run), baseline.rank)
        keys[SortOrder.LOSSES] = lambda: _compute_gain_keys(baseline.get_ranks(run), run.first_ranks, baseline.rank)
    if recommended := get_recommended_config(run):
        keys[SortOrder.LEAST_CONFIDENT] = lambda: -compute_ambiguity(run, recommended)
        keys[SortOrder.CONFIDENT_ERRORS] = lambda: compute_ambiguity(run, recommended) + 2 * (run.first_ranks == 1)
    if has_measure(run, config.measure):
        keys[SortOrder.MOST_AMBIGUOUS] = lambda: -compute_ambiguity(run, config)
        keys[SortOrder.LEAST_AMBIGUOUS] = lambda: compute_ambiguity(run, config)
    keys[SortOrder.WORST_RANK] = lambda: -run.first_ranks
    keys[SortOrder.BEST_RANK] = lambda: run.first_ranks
    keys[SortOrder.NAME] = lambda: np.array([run.dataset.labels.names[query] for query in run.queries])
    return keys


def _compute_gain_keys(ranks: Array, opposing_ranks: Array, max_rank: int) -> Array:
    """Order wins, ties and losses at `max_rank`, and each group by descending opposing rank."""
    outcomes = (opposing_ranks <= max_rank).astype(int) - (ranks <= max_rank)
    return outcomes - opposing_ranks / (opposing_ranks.max() + 1)


def find_rows(
    run: Run, config: AmbiguityConfig, query_filter: QueryFilter, preferred: QueryResult | None = None
) -> Array:
    """Return the matching rows in order. Ambiguity conditions are ignored if the run lacks the measure.

    With `unique_queries`, each image is represented by its first row, or by `preferred` if that matches the filter.
    """
    rows = np.flatnonzero(_build_query_mask(run, config, query_filter))
    if compute_keys := get_sort_keys(run, config, query_filter.baseline).get(query_filter.order):
        rows = rows[np.argsort(compute_keys()[rows], kind="stable")]
    if not query_filter.unique_queries:
        return rows
    unique_rows = rows[np.sort(np.unique(run.queries[rows], return_index=True)[1])]
    if preferred and preferred.row in rows:
        unique_rows[run.queries[unique_rows] == preferred.query] = preferred.row
    return unique_rows


def _build_query_mask(run: Run, config: AmbiguityConfig, query_filter: QueryFilter) -> Array:
    min_rank, max_rank = RANK_RANGES[query_filter.rank_range]
    mask = (run.first_ranks >= min_rank) & (run.first_ranks <= max_rank)
    mask &= build_filter_mask(run, config, query_filter.column_values, query_filter.attributes)
    if has_measure(run, config.measure):
        ambiguity = compute_ambiguity(run, config)
        steps = quantize_ambiguity(ambiguity)
        mask &= (steps >= query_filter.step_range[0]) & (steps <= query_filter.step_range[1])
        if query_filter.band:
            mask &= assign_bands(ambiguity, config) == BANDS.index(query_filter.band)
    labels = run.dataset.labels
    if substring := query_filter.name.casefold():
        mask &= np.array([substring in labels.names[query].casefold() for query in run.queries])
    if query_filter.person_id:
        mask &= _match_person_ids(labels.person_ids, query_filter.person_id)[run.queries]
    if pair := list(query_filter.confused_person_ids):
        person_ids = np.array(labels.person_ids)
        query_ids, top1_ids = person_ids[run.queries], person_ids[run.query_results.candidates[:, 0]]
        mask &= np.isin(query_ids, pair) & np.isin(top1_ids, pair) & (query_ids != top1_ids)
    if baseline := query_filter.baseline:
        mask &= (baseline_ranks := baseline.get_ranks(run)) > 0
        if baseline.is_exclusive:
            mask &= (run.first_ranks <= baseline.rank) & (baseline_ranks > baseline.rank)
    return mask


def strip_person_prefix(text: str) -> str:
    return re.sub(r"(?i)^person\s*(?=\S)", "", text)


def _match_person_ids(person_ids: Sequence[str], pattern: str) -> Array:
    """Match exactly, with or without the captions' prefix "person"; else a non-numeric `pattern` as a substring."""
    labels = np.array([label.casefold() for label in person_ids])
    for text in pattern, strip_person_prefix(pattern):
        if (is_exact := labels == (label := normalize_label(text).casefold())).any():
            return is_exact
    return is_exact if label.isdigit() else np.char.find(labels, label) >= 0
