"""When a run is reused, renamed or replaced."""

import sys
from types import ModuleType

import numpy as np
import pytest

from core import api
from core.datasets.loading import load_dataset
from core.matchers.registry import MATCHERS
from core.workspace.workspace import Workspace
from tests.command_line import read_tree
from tests.core.importers.sample_datasets import LAYOUTS, build_feature_table, write_layout
from tests.example_files import write_images

NOTEBOOK = """
from core.matchers.base import Matcher
from core.ranking.scores import FeatureScores
ROWS = {rows}
def describe_image(bgr):
    return bgr[:ROWS].{statistic}(axis=(0, 1))
class Custom(Matcher):
    def score(self, queries, gallery):
        subsets = (self.images.describe(lambda bgr: describe_image(bgr), images) for images in (queries, gallery))
        return FeatureScores(*subsets, {metric!r})
"""


def test_an_edited_matcher_without_a_source_file_is_a_new_run(example, tmp_path, monkeypatch):
    monkeypatch.setitem(MATCHERS, "custom", "notebook:Custom")

    def run_notebook(comment="", **edits):
        monkeypatch.setitem(sys.modules, "notebook", module := ModuleType("notebook"))
        exec(comment + NOTEBOOK.format(**{"rows": 64, "statistic": "mean", "metric": "cosine"} | edits), vars(module))
        return api.run(example, "custom", trials=1, workspace=tmp_path)[0].name

    names = [
        run_notebook(),
        run_notebook("# a comment\n"),
        run_notebook(rows=32),
        run_notebook(statistic="std"),
        run_notebook(metric="euclidean"),
        run_notebook(),
    ]
    assert names == ["custom", "custom", "custom-2", "custom-3", "custom-4", "custom"]
    assert len({record["map"] for record in api.summary(tmp_path)}) == 4


def build_random_result(seed):
    return {"scores": np.random.default_rng(seed).random((9, 9)), "q_pids": range(9), "g_pids": range(9)}


def test_run_names_are_unique_replaceable_and_renamable(tmp_path):
    def list_stored_runs():
        return [(record["name"], record["map"]) for record in api.summary(tmp_path)]

    api.import_results(build_random_result(0), name="base", workspace=tmp_path)
    api.import_results(build_random_result(0), name="candidate", workspace=tmp_path)
    first = list_stored_runs()[0][1]
    assert list_stored_runs() == [("base", first), ("candidate", first)]
    before = read_tree(tmp_path)
    with pytest.raises(api.UserError, match="--replace"):
        api.import_results(build_random_result(1), name="candidate", workspace=tmp_path)
    with pytest.raises(api.UserError, match="already named"):
        api.rename("base", "candidate", tmp_path)
    assert read_tree(tmp_path) == before
    api.import_results(build_random_result(1), name="candidate", replace=True, workspace=tmp_path)
    api.rename("base", "old/one", tmp_path)
    assert (
        list_stored_runs()[0] == ("old/one", first)
        and list_stored_runs()[1][0] == "candidate"
        and list_stored_runs()[1][1] != first
    )
    assert not api.remove("imported/old/one", tmp_path) and len(list_stored_runs()) == 1


def test_tags_keep_their_text_and_can_be_added_later(tmp_path):
    api.import_results(
        build_random_result(0), name="a", tags={"epoch": np.int64(10), "version": "1.10"}, workspace=tmp_path
    )
    metadata = api.import_results(build_random_result(0), name="a", tags={"rate": "0.5"}, workspace=tmp_path)
    assert (
        metadata.tags == Workspace(tmp_path).get_run("a").metadata.tags == {"epoch": 10, "version": "1.10", "rate": 0.5}
    )
    assert api.import_results(build_random_result(0), tags={"epoch": 2}, workspace=tmp_path).name == "imported epoch=2"


def test_a_name_is_unique_only_within_its_dataset(tmp_path):
    for layout in ("viper", "prid"):
        (metadata,) = api.run(write_layout(tmp_path / layout, layout), "histogram", workspace=tmp_path / "w")
        assert metadata.name == "histogram"
    with pytest.raises(api.UserError, match="'viper/histogram', 'prid/histogram'"):
        api.remove("histogram", tmp_path / "w")
    api.rename_dataset("prid", "street", tmp_path / "w")
    assert api.remove("viper/histogram", tmp_path / "w")
    assert [record["dataset"] for record in api.summary(tmp_path / "w")] == ["street"]
    assert api.remove_dataset("street", tmp_path / "w") == 1 and not list(tmp_path.glob("w/*/*"))


def test_untrainable_matcher_aborts_all_runs(tmp_path):
    directory = write_images(tmp_path / "set", [path for path in LAYOUTS["market"] if "train" not in path])
    with pytest.raises(api.UserError, match="two training identities"):
        api.run(directory, ["histogram", "lomo-xqda"], workspace=tmp_path / "w")
    assert not (tmp_path / "w").exists()


def test_cached_checksums_are_reused_until_an_image_changes(tmp_path, monkeypatch):
    directory = write_layout(tmp_path / "set", "viper")
    first = api.import_results(build_feature_table(directory), dataset=directory, workspace=tmp_path / "w")
    with monkeypatch.context() as patch:
        patch.setattr(type(load_dataset(directory).dataset.encoded_images), "read_image", None)
        assert (
            api.import_results(build_feature_table(directory, 1), dataset=directory, workspace=tmp_path / "w").name
            == "imported-2"
        )
    path = next(directory.rglob("*.png"))
    path.write_bytes(path.read_bytes() + b"!")
    assert (
        api.import_results(build_feature_table(directory), dataset=directory, workspace=tmp_path / "w").dataset_key
        != first.dataset_key
    )


def test_a_read_only_file_is_not_replaced(shared_workspace, tmp_path):
    (out := tmp_path / "existing.csv").write_text("original")
    out.chmod(0o444)
    with pytest.raises(api.UserError, match="read-only"):
        api.export(out, shared_workspace)
    assert out.read_text() == "original"
