import shutil
from types import SimpleNamespace

import cv2
import duckdb
import numpy as np
import pandas as pd
import pytest

from core import api
from core.pipeline import cost
from core.pipeline.specs import build_run_specs
from core.pipeline.trial_runner import TrialRunner
from core.progress import Progress
from core.workspace.workspace import Workspace
from tests.command_line import read_tree
from tests.reference import ambiguity as reference


class RecordingProgress(Progress):
    text = ""

    def log_info(self, message):
        self.text += message


@pytest.fixture
def computed_trials(monkeypatch):
    """A list with one entry per computed trial."""
    calls, run = [], TrialRunner.run_trial
    monkeypatch.setattr(TrialRunner, "run_trial", lambda *arguments: calls.append(1) or run(*arguments))
    return calls


def test_finished_run_is_not_repeated(example, workspace_copy, computed_trials):
    before, progress = read_tree(workspace_copy), RecordingProgress()
    (metadata,) = api.run(example, "histogram", workspace=workspace_copy, progress=progress)
    assert (metadata.name, computed_trials, read_tree(workspace_copy)) == ("histogram", [], before)
    assert "already finished" in progress.text


def test_run_with_more_trials_reuses_results(example, workspace_copy, computed_trials, tmp_path):
    (metadata,) = api.run(example, "histogram", trials=4, workspace=workspace_copy)
    assert (metadata.name, len(computed_trials)) == ("histogram-2", 1)
    api.run(example, "histogram", trials=4, name=metadata.name, workspace=tmp_path / "fresh")
    pd.testing.assert_frame_equal(api.queries(workspace_copy, runs=[metadata.name]), api.queries(tmp_path / "fresh"))


def test_same_seed_gives_same_ranks(example, shared_workspace, tmp_path):
    api.run(example, "cooccurrence", settings={"codebook_size": 40}, name="words", workspace=tmp_path)
    pd.testing.assert_frame_equal(api.queries(tmp_path), api.queries(shared_workspace, runs=["words"]))


def test_dataset_key_ignores_path_but_not_image_content(example, workspace_copy, tmp_path):
    moved = shutil.copytree(example, tmp_path / "moved")
    assert api.run(moved, "histogram", workspace=workspace_copy)[0].name == "histogram"
    before = api.summary(workspace_copy)
    cv2.imwrite(next(moved.rglob("*.png")), np.zeros((128, 48, 3), np.uint8))
    assert api.run(moved, "histogram", workspace=workspace_copy)[0].name == "histogram"
    assert len({run.dataset.key for run in Workspace(workspace_copy).list_runs()}) == 2
    older_version = {"dataset": "Synthetic pedestrians (older version)"}
    assert api.summary(workspace_copy)[:3] == [record | older_version for record in before]


def test_stored_ambiguity_equals_reference(example, runs):
    with duckdb.connect(runs[0].path, read_only=True) as database:
        query, stored = database.execute("SELECT query, ambiguity FROM queries WHERE trial = 2").fetchone()
        candidates = database.execute(
            f"SELECT image FROM answers WHERE trial = 2 AND query = {query} AND rank <= 5"
        ).fetchall()
    hues = [
        reference.compute_modal_hues(cv2.imread(example / runs[0].dataset.labels.names[image]), 6)
        for (image,) in candidates
    ]
    assert stored == float(reference.compute_spread_ambiguity(np.array(hues)))


def test_setting_lists_give_one_spec_per_combination():
    settings = {"Codebook-Size": [50, "60"], "cooccurrence.kernel": ("latent", "rbf"), "stripes": [6, "6"]}
    assert [spec.default_name for spec in build_run_specs(["histogram", "Cooccurrence"], settings)] == [
        "histogram",
        "cooccurrence codebook_size=50 kernel=latent",
        "cooccurrence codebook_size=50 kernel=rbf",
        "cooccurrence codebook_size=60 kernel=latent",
        "cooccurrence codebook_size=60 kernel=rbf",
    ]


def test_infeasible_run_is_refused_with_alternatives(example, tmp_path, monkeypatch):
    monkeypatch.setattr(cost.psutil, "virtual_memory", lambda: SimpleNamespace(available=2e7))
    with pytest.raises(api.UserError, match=r"usl would need .* fit: .*histogram"):
        api.run(example, "usl", workspace=tmp_path / "workspace")
    assert not (tmp_path / "workspace").exists()


def test_skipped_queries_are_counted_and_exported(tmp_path):
    arrays = {"distmat": [[1, 2], [1, 2], [1, 2]], "q_pids": [2, 7, 1], "g_pids": [1, 2]}
    api.import_results(arrays, workspace=tmp_path)
    (record,) = api.summary(tmp_path)
    assert (record["queries"], record["skipped"], record["cmc"][:2], record["bands"]) == (2, 1, [0.5, 1], None)
    assert api.export(tmp_path / "out.parquet", tmp_path, measure="margin") == 3
    table = pd.read_parquet(tmp_path / "out.parquet").set_index("person")
    assert table["rank"].fillna(0).to_dict() == {"2": 2, "7": 0, "1": 1}
    assert table["band"].isna().tolist() == table["skipped"].tolist()


def test_protocol_description_names_splits_file(example, tmp_path):
    (tmp_path / "splits.csv").write_text("trial,person\n1,1\n1,2\n1,3\n")
    (metadata,) = api.run(example, "histogram", splits=tmp_path / "splits.csv", workspace=tmp_path / "workspace")
    assert "splits file" in metadata.protocol and "40 people" not in metadata.protocol
