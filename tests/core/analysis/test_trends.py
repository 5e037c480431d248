import re

import pytest

from core import api
from core.analysis.metric import Metric
from core.analysis.trends import Hyperparameter, find_regressions, find_training_regressions, find_trends
from core.formatting.findings import describe_best_run, describe_regression, format_overview_findings
from core.workspace.workspace import Workspace
from tests.noisy_runs import import_noisy_run

EPOCH = Hyperparameter("epoch", is_tag=True)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """Three trainings: `diverges` regresses at its end, `recovers` temporarily, and `stable` never."""
    workspace, seeds = tmp_path_factory.mktemp("checkpoints"), iter(range(100))
    schedules = {"diverges": (1.3, 0.7, 0.6, 1.1), "recovers": (0.8, 1.5, 0.7, 0.5), "stable": (1.4, 0.9, 0.9, 0.9)}
    for model, noise_levels in schedules.items():
        for step, noise in reversed(list(enumerate(noise_levels))):
            epoch = 10 * step + (15 if model == "recovers" else 10)
            tags = {"epoch": epoch, "loss": noise, "commit": f"{model[:3]}{step // 3}x"}
            import_noisy_run(workspace, f"{model}-{epoch}", noise, next(seeds), tags=tags)
    return Workspace(workspace).list_runs()


def test_each_training_is_one_series(checkpoints):
    trends = find_trends(checkpoints)
    assert next(iter(trends)) == EPOCH
    assert {series.label: series.values for series in trends[EPOCH]} == {
        "diverges": [10, 20, 30, 40],
        "recovers": [15, 25, 35, 45],
        "stable": [10, 20, 30, 40],
    }
    assert describe_best_run(trends[EPOCH], Metric(1)).startswith("The best is epoch 45 of recovers")


def test_only_significant_regressions_are_reported(checkpoints):
    regressions = find_regressions(find_trends(checkpoints)[EPOCH], Metric(1))
    assert {(regression.peak.name, regression.trough.name) for regression in regressions} == {
        ("diverges-30", "diverges-40"),
        ("recovers-15", "recovers-25"),
    }
    assert any("At epoch 45 it is" in describe_regression(regression) for regression in regressions)
    assert find_training_regressions([run for run in checkpoints if run.name.startswith("stable")]) == []


def test_overview_reports_regression(checkpoints):
    runs = [run for run in checkpoints if run.name.startswith("diverges")]
    assert re.search("falls clearly: from .* at epoch 30 to .* at epoch 40", format_overview_findings(runs)[1])


def test_sweep_has_one_series_per_remaining_setting_on_the_same_splits(example, tmp_path):
    for seed, settings in enumerate([{"stripes": [1, 6], "rerank.k1": [4, 8]}, {"stripes": 3, "rerank.k1": 4}]):
        api.run(example, "histogram", settings=settings, rerank=True, trials=1, seed=seed, workspace=tmp_path)
    runs = Workspace(tmp_path).list_runs()
    series_list = find_trends(runs)[Hyperparameter("stripes", is_tag=False)]
    assert {series.label: series.values for series in series_list} == {"rerank.k1=4": [1, 6], "rerank.k1=8": [1, 6]}
    assert find_training_regressions(runs) == []
