import numpy as np
import pytest

from core import api
from core.workspace.workspace import Workspace
from tests.core.importers.sample_datasets import LAYOUTS, build_feature_table, write_layout


@pytest.mark.parametrize("layout", LAYOUTS)
def test_directory_and_stored_dataset_give_the_trials_of_a_matcher_run(layout, tmp_path):
    directory, workspace = write_layout(tmp_path / "set", layout), tmp_path / "workspace"
    (matcher_run,) = api.run(directory, "histogram", workspace=workspace)
    results = build_feature_table(directory)
    by_directory = api.import_results(results, dataset=directory, name="a", workspace=workspace)
    directory.rename(tmp_path / "gone")
    by_name = api.import_results(results, dataset="set", name="b", workspace=workspace)
    assert by_name.key == by_directory.key and by_name.protocol == matcher_run.protocol
    assert Workspace(workspace).get_run("b").splits == Workspace(workspace).get_run("histogram").splits
    assert api.run("set", "histogram", workspace=workspace) == [matcher_run]
    assert ("hat" in Workspace(workspace).get_run("b").labels.columns) == (layout == "manifest")


def test_cuhk01_pooling_and_splits_depend_on_options_and_coverage(tmp_path):
    directory = write_layout(tmp_path / "set", "cuhk01")
    results, options = build_feature_table(directory), {"dataset": directory, "workspace": tmp_path / "w"}

    def import_trials(results, name, **extra_options):
        api.import_results(results, name=name, **options, **extra_options)
        return [
            (len(result.trial.queries), result.trial.rule.pool_identities)
            for result in Workspace(tmp_path / "w").get_run(name).results
        ]

    assert import_trials(results, "split", seed=4, trials=2) == [(12, True)] * 2
    assert import_trials(results, "whole", whole=True) == [(24, False)]
    assert import_trials({key: values[:20] for key, values in results.items()}, "part") == [(10, True)]
    assert import_trials(build_feature_table(directory, 1), "like", like="split") == [(12, True)] * 2
    assert Workspace(tmp_path / "w").get_run("like").splits == Workspace(tmp_path / "w").get_run("split").splits
    with pytest.raises(api.UserError, match="lacks some queries"):
        import_trials({key: values[:8] for key, values in results.items()}, "few", like="split")


def test_swapped_subsets_are_preserved_and_named_as_imported(tmp_path):
    directory = write_layout(tmp_path / "set", "viper")
    table = build_feature_table(directory)
    results = {"query_f": table["features"][12:], "query_names": table["names"][12:]}
    results |= {"gallery_f": table["features"][:12], "gallery_names": table["names"][:12]}
    metadata = api.import_results(results, dataset=directory, workspace=tmp_path / "w")
    table = api.queries(tmp_path / "w")
    assert metadata.protocol_name == "as-imported" and set(table["camera"]) == {"cam_b"} and len(table) == 3 * 6


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"whole": True}, "The result as it is: 4 queries search 4 gallery images."),
        (
            {"splits": "splits.csv"},
            "The people listed in a splits file are tested and the others train; "
            "2 queries search 2 gallery images in the first of 2 trials.",
        ),
    ],
)
def test_protocol_description_without_a_dataset(options, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "splits.csv").write_text("trial,person\n1,1\n1,2\n2,3\n2,4\n")
    results = {"scores": np.eye(4), "q_pids": [1, 2, 3, 4], "g_pids": [1, 2, 3, 4]}
    metadata = api.import_results(results, workspace="workspace", **options)
    assert metadata.protocol == f"{expected} There are no cameras, so there is no camera filter."
