import numpy as np

from core.ambiguity.config import AmbiguityConfig
from core.analysis.ambiguity import compute_ambiguity
from core.analysis.bands import compute_band_curves
from core.analysis.comparison.head_to_head import HeadToHead
from core.analysis.queries import (
    Baseline,
    QueryFilter,
    QueryResult,
    SortOrder,
    find_extreme_query,
    find_query_result,
    find_rows,
)
from core.analysis.slices.error_types import find_confused_pairs
from core.workspace.workspace import Workspace
from tests.noisy_runs import import_noisy_run

CONFIG = AmbiguityConfig.create()


def test_band_filter_agrees_with_band_curves(runs):
    for band, curve in compute_band_curves(runs[0], CONFIG).items():
        assert len(find_rows(runs[0], CONFIG, QueryFilter(band))) == curve.query_count
        assert len(find_rows(runs[0], CONFIG, QueryFilter(band, rank_range="First"))) == curve.match_counts[0]


def test_sorting_and_deduplication(runs):
    run = runs[0]
    assert (np.diff(run.first_ranks[find_rows(run, CONFIG, QueryFilter(order=SortOrder.WORST_RANK))]) <= 0).all()
    assert sorted(run.queries[find_rows(run, CONFIG, QueryFilter(unique_queries=True))]) == sorted(set(run.queries))
    least_ambiguous = find_extreme_query(run, CONFIG, most_ambiguous=False)
    assert least_ambiguous.get_ambiguity(CONFIG)[0] == compute_ambiguity(run, CONFIG).min()


def test_lookup_by_name(runs):
    run, result = runs[0], QueryResult(runs[0], 50)
    rows = find_rows(run, CONFIG, QueryFilter(name=result.name.upper(), order=SortOrder.NAME))
    assert rows.tolist() == np.flatnonzero(run.queries == result.query).tolist()
    assert find_query_result(run, result.name, result.trial) == result
    assert find_query_result(run, result.name, 99) is None


def test_baseline_filter_lists_the_exclusive_hits_in_the_order_of_the_comparison(runs):
    for rank in 1, 5:
        head_to_head = HeadToHead(runs[2], runs[0], CONFIG, rank)
        expected = head_to_head.pairing.first_rows[head_to_head.find_exclusive_hits(runs[2])].tolist()
        rows = find_rows(runs[2], CONFIG, QueryFilter(order=SortOrder.GAINS, baseline=Baseline(runs[0], rank, True)))
        assert rows.tolist() == expected != []
        rows = find_rows(runs[0], CONFIG, QueryFilter(order=SortOrder.LOSSES, baseline=Baseline(runs[2], rank)))
        assert len(rows) == len(runs[0]) and rows[: len(expected)].tolist() == expected


def test_confusion_filter_lists_the_rows_of_the_confused_pair(tmp_path):
    import_noisy_run(tmp_path, "noisy", 1.5, identity_count=150)
    run = Workspace(tmp_path).get_run("noisy")
    pairs = find_confused_pairs(run, 4)
    assert pairs
    for pair in pairs:
        assert sorted(find_rows(run, CONFIG, QueryFilter(confused_person_ids=pair.person_ids))) == pair.rows.tolist()
