import json

import numpy as np
import pandas as pd
import pytest

from core import api
from core.ambiguity.config import AmbiguityConfig
from core.analysis.comparison.head_to_head import HeadToHead, find_slice_gains
from core.analysis.slices.error_types import compute_chance_fractions, find_confused_pairs
from core.formatting.comparison import describe_gain
from core.formatting.slices import list_same_camera_findings, list_suggested_commands
from core.workspace.workspace import Workspace
from tests.command_line import run_command
from tests.reference import slices as reference


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """150 identities in 3 cameras. The queries of identity 1 resemble identity 2. `weak` is noisy in camera 2."""
    workspace, rng = tmp_path_factory.mktemp("noisy_camera"), np.random.default_rng(0)
    query_ids, cameras = np.repeat(np.arange(1, 151), 3), np.tile([0, 1, 2], 150)
    gallery_ids = np.concatenate([query_ids[:6], query_ids[9:], [0] * 60])
    gallery_cameras = np.concatenate([cameras[:6], cameras[9:], [0, 1] * 30])
    centroids = rng.normal(size=(151, 24))
    gallery = centroids[gallery_ids] + rng.normal(size=(len(gallery_ids), 24)) * (0.5 + (gallery_ids == 0))[:, None]
    labels = {"query_label": query_ids, "query_cam": cameras, "gallery_label": gallery_ids}
    labels["gallery_cam"] = gallery_cameras
    for name, noise in ("weak", 0.5 + 2.0 * (cameras == 2)), ("uniform", np.full(450, 0.5)):
        queries = centroids[np.maximum(query_ids, 2)] + rng.normal(size=(450, 24)) * (noise * (query_ids > 1))[:, None]
        api.import_results(labels | {"query_f": queries, "gallery_f": gallery}, name=name, workspace=workspace)
    return workspace


def assert_matches_groupby(records, table):
    table = table[~table["skipped"]].assign(correct=lambda rows: rows["rank"] == 1)
    for column in {record["column"] for record in records}:
        groups = table.groupby(column).agg({"correct": ["size", "mean"], "average_precision": "mean"})
        actual = {
            row["value"]: (row["searches"], row["rank1"], row["map"]) for row in records if row["column"] == column
        }
        assert actual == {value: pytest.approx(tuple(row)) for value, *row in groups.itertuples()}


def test_slices_match_groupby_on_export(shared_workspace, runs, tmp_path):
    person_ids = sorted(set(runs[0].labels.person_ids))
    rows = [f"{person};{'yes' if n % 3 else 'No'};{150 + n},5;{n % 2 or ''}" for n, person in enumerate(person_ids)]
    (tmp_path / "attributes.csv").write_text("\n".join(["Person ID;bag;height;rank", *rows]))
    options = "--attributes", tmp_path / "attributes.csv", "--workspace", shared_workspace
    records = json.loads(run_command("slices", "plain", "--json", *options).stdout)
    assert run_command("export", tmp_path / "out.parquet", "--run", "plain", *options).returncode == 0
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert {"camera", "sharpness", "band", "bag", "height", "user_rank"} <= {record["column"] for record in records}
    assert_matches_groupby(records, table)
    assert table["height"].nunique() == 4
    assert (table["height_number"] == [150.5 + person_ids.index(person) for person in table["person"]]).all()
    assert table["user_rank"].isna().any()


def test_slices_exclude_skipped_queries(workspace):
    table = api.queries(workspace, runs=["weak"])
    assert table["skipped"].sum() == 3
    assert_matches_groupby(api.slices("weak", workspace), table)


def test_noisy_camera_is_the_only_finding(workspace):
    finding, *records = api.slices("weak", workspace)
    assert (finding["column"], finding["value"]) == ("camera", "2")
    assert not any(record["finding"] for record in records + api.slices("uniform", workspace))
    output = run_command("slices", "weak", "--workspace", workspace).stdout
    assert f"\n1. {finding['finding']}\n" in output
    assert ["2", str(finding["searches"]), f"{finding['rank1']:.1%}"] in [
        row.split()[:3] for row in output.splitlines()
    ]


def test_by_selects_one_column_case_insensitively(workspace):
    assert [record["value"] for record in api.slices("weak", workspace, by="Camera")] == ["0", "1", "2"]
    with pytest.raises(api.UserError, match=r"no column named 'sharpness'.*camera"):
        api.slices("weak", workspace, by="sharpness")


def test_error_types_match_reference(workspace):
    run = Workspace(workspace).get_run("weak")
    np.testing.assert_allclose(compute_chance_fractions(run), reference.compute_chance_fractions(run))
    cameras = np.array(run.labels.cameras)
    expected = (cameras[run.queries] == cameras[run.query_results.candidates[:, 0]])[run.first_ranks > 1].mean()
    assert f"{expected:.0%} come from the query’s own camera" in list_same_camera_findings(run)[0]
    [pair] = find_confused_pairs(run, 1)
    assert pair.person_ids == ("1", "2") and pair.query_count >= 3
    assert "--like weak --centre-cameras" in list_suggested_commands(run)[0].command


def test_gain_is_larger_on_the_noisy_camera(workspace):
    runs = map(Workspace(workspace).get_run, ("uniform", "weak"))
    gain, *_ = find_slice_gains(HeadToHead(*runs, AmbiguityConfig.create()), None)
    assert describe_gain(gain).startswith("The lead of uniform over weak is larger for queries from camera 2: +")
