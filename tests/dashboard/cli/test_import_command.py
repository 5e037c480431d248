import json
import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

from dashboard.cli import app

LISTS = "results/features_with_label_lists"
VIPER = "--dataset VIPeR --splits splits/viper.csv"


@pytest.fixture
def run_cli(tmp_path):
    def run_command(command):
        result = CliRunner().invoke(
            app, [*shlex.split(command), "--workspace", str(tmp_path / "workspace")], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in command else result.output

    return run_command


@pytest.fixture
def expected(real_data, monkeypatch):
    monkeypatch.chdir(real_data)
    return json.loads((real_data / "expected.json").read_text())


def test_key_option_selects_the_matrix_and_labels(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("a.npz", custom=[[0, 1], [0, 1]], other=np.eye(2), probes=[1, 2], g_pids=[1, 2])
    run_cli("import a.npz --key custom --key query_label=probes --kind distances --name custom")
    (summary,) = run_cli("summary --json")
    assert (summary["name"], summary["cmc"][:2], summary["map"]) == ("custom", [0.5, 1], 0.75)


@pytest.mark.parametrize("arguments", ["bow_viper.npz", "bow_viper_bare.mat --kind similarities --name-order"])
def test_real_similarities(arguments, run_cli, expected):
    reference = expected["bow_viper.npz with splits/viper.csv"]
    run_cli(f"import results/{arguments} {VIPER}")
    for config in reference["ambiguity"]:
        low, high = config["thresholds"]
        (summary,) = run_cli(
            f"summary --json --top-m {config['top_m']} --stripes {config['stripes']} --low {low} --high {high}"
        )
        assert summary["queries"] == reference["queries"]
        assert summary["mean_ambiguity"] == pytest.approx(config["mean_ar"], abs=1e-6)
        for rank, match_count in reference["matched_by_rank"].items():
            assert summary["cmc"][int(rank) - 1] == pytest.approx(match_count / summary["queries"])
        for name, band in summary["bands"].items():
            assert band["count"] == config["count"][name]
            assert band["cmc"][9] == pytest.approx(config["matched_by_rank_10"][name] / band["count"])


@pytest.mark.parametrize(
    ("case", "arguments"),
    [
        ("pytorch_result.mat, cosine", "results/pytorch_result.mat"),
        (
            "features_with_label_lists, cosine",
            f"{LISTS}/feature_val_query.mat --gallery {LISTS}/feature_val_gallery.mat "
            f"--query-labels {LISTS}/queryInfo.txt --gallery-labels {LISTS}/galleryInfo.txt",
        ),
        (
            "features_with_label_lists, cosine",
            f"{LISTS}/feature_val_gallery.mat {LISTS}/feature_val_query.mat {LISTS}/galleryInfo.txt "
            f"{LISTS}/queryInfo.txt",
        ),
        (
            "sdalf_rank_viper.mat, sdalf_rank_a_b",
            "results/sdalf_rank_viper.mat --key sdalf_rank_a_b --kind ranks --diagonal",
        ),
    ],
)
def test_real_results_without_images(case, arguments, run_cli, expected):
    run_cli(f"import {arguments}")
    (summary,) = run_cli("summary --json")
    measured = {"map": summary["map"]} | {f"rank{rank}": summary["cmc"][rank - 1] for rank in (1, 5, 10)}
    assert {key: measured[key] for key in expected[case]} == pytest.approx(expected[case], abs=1e-5)
