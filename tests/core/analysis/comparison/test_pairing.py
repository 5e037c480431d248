import numpy as np
import pytest
from scipy.stats import binomtest

from core import api
from core.ambiguity.config import AmbiguityConfig
from core.analysis.bands import compute_band_curves
from core.analysis.comparison.head_to_head import HeadToHead
from core.analysis.comparison.pairing import compare_runs, have_same_splits, pair_queries
from core.analysis.metric import MAP, Metric
from core.formatting.comparison import build_comparison_table, describe_pairing_failure
from core.formatting.runs import format_caveats
from core.metrics.intervals import estimate_mean
from core.metrics.significance import compare_paired
from core.workspace.workspace import Workspace

FIRST, SECOND = np.repeat([[True, True, False, False], [True, False, True, False]], [30, 22, 12, 36], axis=1)


def test_one_query_per_identity_reduces_to_sign_test():
    comparison = compare_paired(FIRST, SECOND, np.arange(100))
    assert (comparison.first_wins, comparison.second_wins, comparison.difference.value) == (22, 12, 0.1)
    assert comparison.p_value == pytest.approx(binomtest(22, 34).pvalue, abs=0.003)


def test_interval_approximates_cluster_bootstrap():
    person_codes = np.random.default_rng(1).integers(0, 40, 100)
    clusters = [(FIRST.astype(int) - SECOND)[person_codes == code] for code in np.unique(person_codes)]
    samples = np.random.default_rng(2).integers(0, len(clusters), (3000, len(clusters)))
    means = [np.concatenate([clusters[index] for index in sample]).mean() for sample in samples]
    interval = compare_paired(FIRST, SECOND, person_codes).difference.interval
    assert list(interval) == pytest.approx(np.quantile(means, [0.025, 0.975]), abs=0.03)


def test_repeated_queries_do_not_change_significance():
    single, repeated = (compare_paired(*np.tile([FIRST, SECOND], n), np.tile(np.arange(100), n)) for n in (1, 10))
    assert (repeated.p_value, repeated.difference.lower) == pytest.approx((single.p_value, single.difference.lower))


def test_two_identities_are_not_significant():
    assert not compare_paired(np.ones(20, bool), np.zeros(20, bool), np.arange(20) % 2).is_significant


def test_only_shared_splits_are_paired(example, workspace_copy):
    api.run(example, "histogram", trials=1, name="partial", workspace=workspace_copy)
    api.run(example, "histogram", seed=5, name="reseeded", workspace=workspace_copy)
    full, partial, reseeded = map(Workspace(workspace_copy).get_run, ("histogram", "partial", "reseeded"))
    pairing = pair_queries(full, partial)
    assert set(full.trial_numbers[pairing.first_rows]) == {1}
    assert full.queries[pairing.first_rows].tolist() == partial.queries[pairing.second_rows].tolist()
    assert len(pair_queries(full, reseeded).first_rows) == 0
    assert not have_same_splits([full, partial])
    assert "same splits" in format_caveats([full, reseeded], AmbiguityConfig.create())[0]


def test_reference_run_assigns_bands_of_both_runs(runs):
    first, second, config = runs[0], runs[2], AmbiguityConfig.create()
    shared_row = build_comparison_table(HeadToHead(first, second, config, reference_run=first)).rows[2]
    separate_row = build_comparison_table(HeadToHead(first, second, config)).rows[2]
    first_curve, second_curve = (compute_band_curves(run, config)["medium"] for run in (first, second))
    assert shared_row["a_searches"] == shared_row["b_searches"] == first_curve.query_count
    assert (separate_row["b_searches"], separate_row["b_rate"]) == (second_curve.query_count, second_curve.rates[0])


def test_compare_runs_matches_stored_metrics(runs):
    for metric in Metric(1), Metric(5), MAP:
        comparison = compare_runs(runs[0], runs[2], metric)
        expected = metric.get_value(runs[0]), metric.get_value(runs[2])
        assert (comparison.first_mean, comparison.second_mean) == pytest.approx(expected)
    expected_interval = estimate_mean(MAP.get_query_values(runs[0]), runs[0].person_codes).interval
    assert MAP.get_estimate(runs[0]).interval == pytest.approx(expected_interval)


def test_pairing_failure_identifies_the_cause(example, workspace_copy):
    rng = np.random.default_rng(0)
    api.run(example, "histogram", seed=5, trials=1, name="reseeded", workspace=workspace_copy)
    labels = {"query_label": np.arange(9), "gallery_label": np.arange(18) % 9}
    for name, options in {"images": {}, "pooled": {"pool_people": True}}.items():
        api.import_results({"distmat": rng.random((9, 18))} | labels, name=name, workspace=workspace_copy, **options)
    for name in "x", "y":
        api.import_results({"distmat": rng.random((9, 9))}, diagonal=True, name=name, workspace=workspace_copy)
    runs = {run.name: run for run in Workspace(workspace_copy).list_runs()}
    assert describe_pairing_failure(runs["histogram"], runs["plain"]) is None
    for first, second, message in (
        ("histogram", "reseeded", "share no split"),
        ("histogram", "images", "different datasets"),
        ("images", "pooled", "different protocols"),
        ("x", "y", "x and y came in with --diagonal"),
    ):
        assert message in describe_pairing_failure(runs[first], runs[second]).cause
