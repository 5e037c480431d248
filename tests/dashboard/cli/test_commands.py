import json
import shutil
import socket
import subprocess
import sys

import pandas as pd
import pytest

from core.ambiguity.measures import MEASURES
from tests.command_line import read_summary, read_tree, run_command


@pytest.fixture
def invalid_inputs(example, tmp_path):
    (tmp_path / "empty").mkdir()
    shutil.copytree(example, tmp_path / "broken")
    sorted((tmp_path / "broken").rglob("0007.png"))[0].write_bytes(b"not an image")
    (tmp_path / "splits.csv").write_text("trial,person\n1,3\n1,9999\n")
    shutil.copytree(example, tmp_path / "example")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("run missing", "missing"),
        ("run empty", "empty"),
        ("run broken -a histogram", "0007.png"),
        ("run example -a nonesuch", "nonesuch"),
        ("run example --set nonesuch=1", "nonesuch"),
        ("run example --set sigma", "sigma"),
        ("run example --set codebook_size=-3", "codebook_size=-3"),
        ("run example -a histogram --splits splits.csv", "9999"),
        ("run example -a histogram --seed 1 --name plain", "plain"),
        ("run example -a histogram -a sdalf --name both", "create 2"),
        ("summary --low 0.123", "0.123"),
        ("summary --run nonesuch", "nonesuch"),
        ("export out.xlsx", "out.xlsx"),
        ("export splits.csv/out.csv", "out.csv"),
        ("report out.pdf", "out.pdf"),
        ("remove nonesuch", "nonesuch"),
        ("decide plain --false-alarms 5", "--false-alarms cannot be"),
        ("import scores.npy --kind nonesuch", "--kind cannot be"),
    ],
)
def test_invalid_input_prints_one_error_and_changes_nothing(invalid_inputs, workspace_copy, command, expected_text):
    before = read_tree(workspace_copy)
    result = run_command(*command.split(), "--workspace", workspace_copy, cwd=invalid_inputs)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.count("Error:") == 1 and expected_text in result.stderr.splitlines()[-1]
    assert read_tree(workspace_copy) == before


def test_busy_port_is_reported(shared_workspace):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = run_command("serve", "--port", port, "--workspace", shared_workspace)
    assert result.returncode == 1 and f"port {port}" in result.stderr


def test_summary_and_export_agree(shared_workspace, tmp_path):
    options = ["--top-m", 3, "--stripes", 10, "--low", 0.5, "--high", 0.7]
    run_command("export", tmp_path / "out.csv", "--workspace", shared_workspace, *options)
    table = pd.read_csv(tmp_path / "out.csv")
    for record in read_summary(shared_workspace, *options):
        rows = table[table["run"] == record["name"]]
        assert len(record["cmc"]) == 100 and record["cmc"][4] == (rows["rank"] <= 5).mean()
        assert record["mean_ambiguity"] == pytest.approx(rows["ambiguity"].mean())
        assert {b: v["count"] for b, v in record["bands"].items() if v["count"]} == dict(rows["band"].value_counts())


def test_names_are_printed_without_markup(example, tmp_path):
    name = "[bold]x[/] :smile: '; DROP"
    assert name in run_command("run", example, "-a", "histogram", "--name", name, cwd=tmp_path).stderr
    output = run_command("summary", cwd=tmp_path).stdout
    assert name in output and "synthetic" in output.lower()


def test_empty_workspace_gives_empty_list_and_is_not_created(tmp_path):
    assert read_summary(tmp_path / "none") == []
    assert not (tmp_path / "none").exists()


def test_help_imports_no_heavy_library_and_lists_every_measure():
    code = "import sys, dashboard.cli; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not modules & {"numpy", "duckdb", "streamlit", "pandas", "pydantic"}
    text = run_command("summary", "--help").stdout
    assert all(measure in text for measure in MEASURES)


def test_viper_bands_match_expected_values(real_data, tmp_path):
    expected = json.loads((real_data / "expected.json").read_text())["bow_viper.npz with splits/viper.csv"]
    arguments = "results/bow_viper.npz --dataset VIPeR --splits splits/viper.csv"
    run_command("import", *arguments.split(), "--workspace", tmp_path, cwd=real_data)
    for case in expected["ambiguity"]:
        low, high = case["thresholds"]
        (record,) = read_summary(
            tmp_path, "--top-m", case["top_m"], "--stripes", case["stripes"], "--low", low, "--high", high
        )
        assert record["mean_ambiguity"] == pytest.approx(case["mean_ar"], abs=1e-6)
        assert {name: band["count"] for name, band in record["bands"].items()} == case["count"]
        matched = {name: round(band["cmc"][9] * band["count"]) for name, band in record["bands"].items()}
        assert matched == case["matched_by_rank_10"]
