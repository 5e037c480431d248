import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from core import api
from core.ambiguity.config import AmbiguityConfig
from core.analysis.comparison.head_to_head import HeadToHead
from core.analysis.comparison.study_table import StudyTable, group_benchmarks
from core.analysis.metric import MAP, MINP, Metric
from core.analysis.trends import find_training_regressions
from core.formatting.comparison import build_comparison_table
from core.formatting.study_table import format_study_headline, format_study_latex, list_study_findings
from core.workspace.run import Run
from core.workspace.workspace import Workspace
from tests.command_line import run_command

IDENTITY_COUNT = 200
CORRECT_COUNTS = {"base": (100, 120, 140), "equal": (120, 140, 160), "better": (188, 190, 192)}


def build_distances(is_correct, labels):
    """One gallery image per identity. A failed query has its match at the last rank."""
    distances = np.tile(np.linspace(1, 2, labels.max() + 1), (len(labels), 1))
    distances[np.arange(len(labels)), labels] = np.where(is_correct, 0, 3)
    return distances


def import_outcomes(workspace, name, outcomes, labels=None, **options):
    """`outcomes` is (queries,) booleans, or a list of them for a stack."""
    labels = np.arange(np.shape(outcomes)[-1]) if labels is None else labels
    matrices = [build_distances(row, labels) for row in np.atleast_2d(outcomes)]
    arrays = {"distmat": np.squeeze(matrices), "query_label": labels, "gallery_label": np.arange(labels.max() + 1)}
    return api.import_results(arrays, name=name, workspace=workspace, **options)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Each method's three seeds, as tagged runs and as a stack."""
    workspace = tmp_path_factory.mktemp("seeds")
    for method, counts in CORRECT_COUNTS.items():
        outcomes = [np.arange(IDENTITY_COUNT) < count for count in counts]
        import_outcomes(workspace, f"{method} stack", outcomes)
        for seed, row in enumerate(outcomes):
            tags = {"method": method, "seed": seed, "loss": "triplet" if method == "better" else "softmax"}
            import_outcomes(workspace, f"{method}-{seed}", row, tags=tags)
    return workspace


def test_groups_and_stacks_are_tested_across_seeds(workspace):
    assert api.compare("equal-1", "base-1", workspace)["p"] < 0.001
    grouped, stacked = (
        api.compare("equal", "base", workspace, group_by="method"),
        api.compare("equal stack", "base stack", workspace),
    )
    for record in grouped, stacked:
        assert [record[key] for key in ("a", "b", "a_sd", "b_n", "splits")] == pytest.approx([0.7, 0.6, 0.1, 3, 1])
        assert record["p"] == pytest.approx(grouped["p"]) and record["p"] > 0.2 and record["interval"][0] < 0
    assert api.compare("better-0", "base", workspace, group_by="method")["p"] < 0.05
    first, second = map(Workspace(workspace).get_run, ("equal stack", "base stack"))
    row = build_comparison_table(HeadToHead(first, second, AmbiguityConfig.create())).to_frame().iloc[0]
    assert (row["p_value"], row["lead_points"]) == pytest.approx((stacked["p"], 10))
    with pytest.raises(api.UserError, match=r"loss=softmax are several methods.*'softmax, method=base'"):
        api.compare("triplet", "softmax", workspace, group_by="loss")
    assert api.compare("triplet", "softmax, method=base", workspace, group_by="loss")["b"] == pytest.approx(0.6)
    for options, message in ({"group_by": "x"}, "No run has the tag 'x'"), ({"group_by": "loss"}, "loss tag 'equal'"):
        with pytest.raises(api.UserError, match=message):
            api.compare("equal", "base", workspace, **options)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"seed": "0101", "backbone": "aabb"}, {"m, backbone=a": 2, "m, backbone=b": 2}),
        ({"seed": "0123", "lr": "1122"}, {"m, lr=1": 2, "m, lr=2": 2}),
        ({"depth": "aabb", "val_loss": "1234"}, {"m, depth=a": 2, "m, depth=b": 2}),
        ({"seed": "0101"}, {"m, name=r": 2, "m, name=v": 2}),
        ({"seed": "0123", "file": "abcd", "host": "aabb", "epoch": "5567"}, {"m": 4}),
    ],
)
def test_only_seeds_are_pooled(workspace, tags, expected):
    run, runs = Workspace(workspace).get_run("base-0"), []
    for index, name in enumerate(["r-0", "r-1", "v-0", "v-1"]):
        metadata = replace(run.metadata, name=name, tags={"method": "m"} | {tag: tags[tag][index] for tag in tags})
        runs.append(Run(run.path, metadata, run.metrics, run.dataset))
    [benchmark] = group_benchmarks(runs, "method")
    assert {method: group.seed_count for method, group in benchmark.groups.items()} == expected


def test_table_shows_seeds_ablation_columns_and_published_figures(workspace, tmp_path):
    dataset = api.summary(workspace, runs=["base-0"])[0]["dataset"]
    (published := tmp_path / "published.csv").write_text(f"Method;Dataset;Rank 1\nPCB;{dataset.upper()};99,5\n")
    options = {"metrics": "rank-1", "group_by": "method", "columns": ["loss"], "published": published}
    text = repr(api.table(tmp_path / "table.csv", workspace, **options))
    for row in (
        "base | softmax | 3 | 60.0 ± 10.0",
        "base stack | – | 3 | 60.0 ± 10.0",
        "PCB (published) | – | – | 99.5 |",
    ):
        assert f"| {row}" in text
    row = pd.read_csv(tmp_path / "table.csv", index_col="method").loc["better"]
    assert row.filter(regex="rank-1( sd| n)?$").tolist() == pytest.approx([0.95, 0.01, 3])
    for content, message in ("PCB,Other,90", "no column for Other"), (f"PCB,{dataset},190", "Line 2 .* '190'"):
        published.write_text(f"method,dataset,map\n{content}\n")
        with pytest.raises(api.UserError, match=message):
            api.table(None, workspace, published=published)


def test_findings_of_a_selection_claim_no_overall_best(workspace):
    runs = Workspace(workspace).list_runs(["base-0", "base-1"])
    for selection in runs, runs[:1]:
        study = StudyTable(group_benchmarks(selection), [Metric(1)], is_selection=True)
        assert not re.search("best|only run", " ".join([format_study_headline(study), *list_study_findings(study)]))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
@pytest.mark.parametrize("group_by", [None, "method"])
def test_three_dataset_table_fits_the_text_width(workspace, tmp_path, group_by):
    [benchmark] = group_benchmarks(Workspace(workspace).list_runs(["base-0", "base-1", "better-0"]), group_by)
    groups = {
        method.create(f"{method} osnet_ain_x1_0 with re-ranking", {}): group
        for method, group in benchmark.groups.items()
    }
    titles = "Market-1501-v15.09.15", "DukeMTMC-reID", "Synthetic pedestrians (synthetic)"
    study = StudyTable([replace(benchmark, dataset=title, groups=groups) for title in titles], [Metric(1), MAP])
    document = rf"\documentclass{{article}}\begin{{document}}\begin{{table}}{format_study_latex(study)}\end{{table}}"
    (tmp_path / "paper.tex").write_text(document + r"\end{document}", "utf-8")
    subprocess.run(["pdflatex", "-interaction=batchmode", "paper"], cwd=tmp_path, capture_output=True, check=True)
    assert "Overfull" not in (tmp_path / "paper.log").read_text("latin-1")


def test_gate_fails_when_one_identity_has_most_queries(tmp_path):
    labels = np.append(np.full(219, 7), np.arange(201))
    import_outcomes(tmp_path, "old", np.ones(420, bool), labels)
    import_outcomes(tmp_path, "new", labels > 197, labels)
    record = api.compare("new", "old", tmp_path, fail_if_worse_by=1)
    assert record["verdict"] == "failed" and record["p"] < 1e-9 and record["interval"][1] < -0.4
    assert record["top1_agreement"] == pytest.approx(3 / 420)


def test_gate_is_inconclusive_if_the_interval_allows_the_loss(tmp_path):
    import_outcomes(tmp_path, "old", np.arange(30) < 27)
    import_outcomes(tmp_path, "new", np.arange(30) < 25)
    assert api.compare("new", "old", tmp_path, fail_if_worse_by=40)["verdict"] == "passed"
    arguments = "compare", "new", "old", "--fail-if-worse-by", 1, "--json", "--workspace", tmp_path
    lenient, strict = run_command(*arguments), run_command(*arguments, "--strict")
    assert (lenient.returncode, strict.returncode, json.loads(strict.stdout)["verdict"]) == (0, 4, "inconclusive")


def test_run_stored_without_sample_sizes_has_the_same_intervals(tmp_path):
    labels = np.append(np.full(50, 6), np.arange(80) % 40)
    run = Workspace(tmp_path).get_run(import_outcomes(tmp_path, "run", labels % 3 > 0, labels))
    old_run = Run(run.path, run.metadata, replace(run.metrics, sample_size_source=None), run.dataset)
    for metric in Metric(1), MAP, MINP:
        assert metric.get_estimate(old_run).interval == pytest.approx(metric.get_estimate(run).interval)
    assert run.metrics.curve.interval[1][0] - run.metrics.curve.interval[0][0] > 0.55


def test_diagonal_stack_has_the_interval_of_one_matrix(tmp_path):
    distances = build_distances(np.arange(60) < 40, np.arange(60))
    for name, matrices in {"single": distances, "stack": np.stack([distances] * 8)}.items():
        api.import_results({"distmat": matrices}, diagonal=True, name=name, workspace=tmp_path)
    single, stack = api.summary(tmp_path)
    assert stack["rank1_interval"] == pytest.approx(single["rank1_interval"]) and stack["people"] == 60


@pytest.mark.parametrize("counts", [(180, 100, 190, 110), (190, 100, 180, 90), (190, 90, 170, 100), (190, 90) * 4])
def test_all_regressions_of_a_training_are_found(tmp_path, counts):
    for epoch, count in enumerate(counts):
        import_outcomes(tmp_path, f"net-{epoch}", np.arange(IDENTITY_COUNT) < count, tags={"epoch": epoch})
    regressions = find_training_regressions(Workspace(tmp_path).list_runs())
    expected = [(f"net-{epoch}", f"net-{epoch + 1}") for epoch in range(0, len(counts), 2)]
    assert sorted((item.peak.name, item.trough.name) for item in regressions) == expected
