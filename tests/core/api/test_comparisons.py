import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from core import api
from core.analysis.comparison.study_table import StudyTable, Verdict, group_benchmarks
from core.analysis.metric import Metric
from core.analysis.trends import find_trends
from core.formatting.findings import describe_best_run
from core.formatting.latex import escape_latex
from core.formatting.study_table import format_cell_marker, list_study_findings, list_study_notes
from core.workspace.workspace import Workspace
from tests.command_line import run_command
from tests.noisy_runs import import_noisy_run

WEAK_RUN = "net_v2 λ=0.3 | 人 & é"  # needs escaping in every output format


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Two datasets. On the first, `good` and `replica` have equal noise. The second has `second` and `bad`."""
    workspace = tmp_path_factory.mktemp("study")
    for seed, (name, noise) in enumerate({"good": 0.7, "replica": 0.7, WEAK_RUN: 1.3}.items()):
        import_noisy_run(workspace, name, noise, seed + 1)
    import_noisy_run(workspace, "pooled", 0.7, pool_people=True)
    import_noisy_run(workspace, "second", 0.6, identity_count=100)
    import_noisy_run(workspace, "bad", 1.5, identity_count=100)
    return workspace


@pytest.mark.parametrize("metric", ["rank-1", "map"])
def test_compare_matches_summary(workspace, metric):
    expected = {row["name"]: row["map"] if metric == "map" else row["cmc"][0] for row in api.summary(workspace)}
    result = api.compare(WEAK_RUN, "good", workspace, metric=metric)
    assert (result["a"], result["b"]) == pytest.approx((expected[WEAK_RUN], expected["good"]))
    assert result["interval"][0] < result["lead"] == pytest.approx(result["a"] - result["b"])
    assert result["interval"][1] < 0 and result["p"] < 1e-6 and result["searches"] == 150
    assert "B is better" in repr(result) and "p <0.001" in repr(result)


def test_gate_fails_only_on_large_and_significant_loss(workspace):
    def has_failed(a, b, points):
        return api.compare(a, b, workspace, fail_if_worse_by=points)["failed"]

    loss = -100 * api.compare(WEAK_RUN, "good", workspace)["lead"]
    assert [has_failed(WEAK_RUN, "good", points) for points in (0, loss - 0.01, loss)] == [True, True, False]
    assert not any(has_failed(a, b, 0) for a, b in [("good", WEAK_RUN), ("good", "replica"), ("replica", "good")])
    for points in -1, float("nan"), "1%":
        with pytest.raises(api.UserError, match="percentage points"):
            has_failed(WEAK_RUN, "good", points)


def test_compare_exit_codes(workspace):
    worse, better, unpaired = (
        run_command("compare", a, b, "--fail-if-worse-by", 1, "--json", "--workspace", workspace)
        for a, b in [(WEAK_RUN, "good"), ("good", WEAK_RUN), ("good", "second")]
    )
    assert (worse.returncode, better.returncode, unpaired.returncode) == (3, 0, 1)
    assert json.loads(worse.stdout)["lead"] == -json.loads(better.stdout)["lead"] < 0
    assert unpaired.stdout == "" and "different datasets" in unpaired.stderr


def test_compare_does_not_import_slow_dependencies():
    code = "import sys, core.api.comparisons; assert not {'pandas', 'rich', 'numba', 'cv2'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_table_marks_best_runs_and_corrects_p_values(workspace):
    table = api.table(None, workspace, metrics="map")
    protocols = [benchmark.protocol for benchmark in table.benchmarks]
    assert protocols == ["as-imported", "as-imported, people pooled", "as-imported"]
    cells = {name: next(filter(None, row)) for name, row in table.rows.items()}
    best, runner_up = sorted(["good", "replica"], key=lambda name: -cells[name].estimate.value)
    assert {name for name, cell in cells.items() if cell.is_best} == {best, "second"}  # "pooled" is alone
    markers = {name: marker for name, cell in cells.items() if (marker := format_cell_marker(cell))}
    assert markers == {WEAK_RUN: "†", "second": "*"}
    pairs = {runner_up: best, WEAK_RUN: best, "bad": "second"}
    factors = [cells[a].p_value / api.compare(a, b, workspace, metric="map")["p"] for a, b in pairs.items()]
    assert sorted(factors) == pytest.approx([1, 2, 3])
    assert f"chance could explain its lead over {runner_up}" in list_study_findings(table)[0]


def test_table_marks_runs_on_different_splits(example, tmp_path):
    api.run(example, "histogram", settings={"stripes": [1, 2]}, trials=1, workspace=tmp_path)
    api.run(example, "histogram", seed=4, trials=1, name="reseeded", workspace=tmp_path)
    table = api.table(None, tmp_path, metrics=["rank-1"])
    assert [name for name, (cell,) in table.rows.items() if cell.verdict is Verdict.DIFFERENT_SPLITS] == ["reseeded"]
    assert "‡ |" in repr(table) and "‡ On other splits" in repr(table)


def test_max_methods_retains_top_two_of_each_column(workspace):
    table = StudyTable(group_benchmarks(Workspace(workspace).list_runs()), [Metric(1)], max_methods=2)
    assert set(table.methods) == {"good", "replica", "pooled", "second", "bad"}
    assert list_study_notes(table)[-1].endswith(": 1.")


def test_table_exports_latex_markdown_and_csv(workspace, tmp_path):
    for suffix in "tex", "md", "csv":
        api.table(tmp_path / f"table.{suffix}", workspace, runs=["second", "bad", WEAK_RUN])
    [summary] = api.summary(workspace, runs=["second"])
    value = f"{100 * summary['map']:.1f}"
    assert rf"\textbf{{{value}}}" in (latex := (tmp_path / "table.tex").read_text("utf-8"))
    assert r"net\_v2 \ensuremath{\lambda}=0.3" in latex and "as-imported protocol" in latex
    assert rf"**{value}**\*" in (markdown := (tmp_path / "table.md").read_text("utf-8")) and r"0.3 \| 人" in markdown
    row = pd.read_csv(tmp_path / "table.csv", index_col="method").loc["second"].dropna()
    expected = [summary["map"], *summary["map_interval"]]
    assert row.filter(regex="map( lower| upper)?$").tolist() == pytest.approx(expected)
    with pytest.raises(api.UserError, match=r"\.tex, \.md or \.csv"):
        api.table(tmp_path / "table.pdf", workspace)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
def test_latex_compiles_with_any_characters(workspace, tmp_path):
    api.table(tmp_path / "table.tex", workspace)
    text = " ".join(escape_latex(chr(code)) for code in [*range(32, 0x450), *range(0x2010, 0x2030), 0x1F600])
    document = rf"\documentclass{{article}}\begin{{document}}\input{{table}} {text}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document.replace(" {", "\n{"), "utf-8")
    process = subprocess.run(["pdflatex", "-interaction=batchmode", "paper"], cwd=tmp_path, capture_output=True)
    errors = [line for line in (tmp_path / "paper.log").read_text("latin-1").splitlines() if line.startswith("!")]
    assert (errors, process.returncode) == ([], 0)


def test_equal_values_are_not_described_as_a_lead(tmp_path):
    for epoch in 1, 2:
        import_noisy_run(tmp_path, f"epoch {epoch}", 1.0, tags={"epoch": epoch})
    (series_list,) = find_trends(Workspace(tmp_path).list_runs()).values()
    assert list_study_findings(api.table(None, tmp_path))[0].endswith(", level with epoch 2.")
    assert "It is level with epoch 2" in describe_best_run(series_list, Metric(1))
