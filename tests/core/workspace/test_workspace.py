import json
import shutil
import tarfile
from dataclasses import astuple
from pathlib import Path

import duckdb
import numpy as np
import pytest

from core import api
from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.measures import BASIC_DESCRIPTORS, MEASURES, Descriptor
from core.analysis.ambiguity import compute_ambiguity
from core.datasets.loading import load_dataset
from core.pipeline.specs import build_run_specs
from core.pipeline.trial_runner import TrialRunner
from core.workspace import dataset_file
from core.workspace.run import read_model_arrays, read_results
from core.workspace.workspace import Workspace
from tests.command_line import read_tree, run_command


def unpack_workspace(version, directory):
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
        archive.extractall(directory, filter="data")


def get_run_path(directory, name):
    return Workspace(directory).get_run(name).path


def test_trial_round_trip(example, runs):
    source = load_dataset(example)
    (spec,) = build_run_specs(["cooccurrence"], {"codebook_size": 40})
    computed = TrialRunner(source.dataset, spec, 0).run_trial("", source.build_trials()[0])
    stored = read_results(runs[2].path)[0]
    np.testing.assert_equal(astuple(stored.trial), astuple(computed.trial))
    np.testing.assert_equal(astuple(stored.ranking), astuple(computed.ranking))
    np.testing.assert_equal(read_model_arrays(runs[2].path)[1], computed.model_arrays)


@pytest.mark.parametrize("fraction", [0, 0.001, 0.3, 0.7, 0.999])
def test_truncated_run_is_reported_and_repaired(example, workspace_copy, fraction):
    before = api.summary(workspace_copy, runs=["histogram"])[0]["cmc"]
    path = get_run_path(workspace_copy, "histogram")
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.warns(UserWarning, match=f"{path.name} is damaged"):
        assert [record["name"] for record in api.summary(workspace_copy)] == ["plain", "words"]
    api.run(example, "histogram", workspace=workspace_copy)
    assert api.summary(workspace_copy, runs=["histogram"])[0]["cmc"] == before


def test_truncated_dataset_is_reported_and_repaired(example, workspace_copy):
    (path,) = (workspace_copy / "datasets").iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    catalog = Workspace(workspace_copy).load_catalog()
    assert catalog.runs == []
    assert catalog.error_messages == [f"{path} is damaged. Copy it again, or repeat the command that created it."]
    api.run(example, "histogram", workspace=workspace_copy)
    assert [record["name"] for record in api.summary(workspace_copy)] == ["histogram", "plain", "words"]


def test_newer_format_is_reported_and_never_overwritten(example, workspace_copy):
    path = get_run_path(workspace_copy, "histogram")
    with duckdb.connect(path) as database:
        database.execute("UPDATE format SET version = 99")
    newer = path.read_bytes()
    catalog = Workspace(workspace_copy).load_catalog()
    (message,) = catalog.error_messages
    assert len(catalog.runs) == 2 and path.name in message and "format 99" in message
    with pytest.raises(api.UserError, match="format 99"):
        api.run(example, "histogram", workspace=workspace_copy)
    assert path.read_bytes() == newer


def test_copy_without_source_images_or_cache_gives_same_summary(example, tmp_path):
    images = shutil.copytree(example, tmp_path / "images")
    api.run(images, "histogram", workspace=tmp_path / "here")
    before = [api.summary(tmp_path / "here", measure=measure) for measure in MEASURES]
    shutil.copytree(tmp_path / "here", tmp_path / "there", ignore=shutil.ignore_patterns("cache"))
    shutil.rmtree(images)
    shutil.rmtree(tmp_path / "here")
    assert [api.summary(tmp_path / "there", measure=measure) for measure in MEASURES] == before


def test_images_are_deleted_with_last_run(workspace_copy):
    assert [api.remove(name, workspace_copy) for name in ("plain", get_run_path(workspace_copy, "words").name)] == [
        False,
        False,
    ]
    assert len(api.summary(workspace_copy)) == 1
    assert api.remove("histogram", workspace_copy)
    assert list(workspace_copy.glob("*/*")) == []


def test_removed_run_can_be_stored_under_new_name(example, workspace_copy):
    api.summary(workspace_copy)
    api.remove("histogram", workspace_copy)
    api.run(example, "histogram", name="again", workspace=workspace_copy)
    assert [record["name"] for record in api.summary(workspace_copy)] == ["plain", "words", "again"]


@pytest.mark.parametrize("version", [1, 2])
def test_released_format_opens_completely(version, tmp_path):
    """An archive holds a synthetic workspace and its expected summary. Never regenerate it."""
    unpack_workspace(version, tmp_path)
    expected = json.loads((tmp_path / "summary.json").read_text())
    for record, stored in zip(api.summary(tmp_path), expected, strict=True):
        assert {key: record[key] for key in stored} == stored
    runs = Workspace(tmp_path).list_runs()
    assert all(image.startswith(b"\x89PNG") for image in runs[0].dataset.labels.encoded_images)


@pytest.mark.parametrize("version", [1, 2, None])
def test_stored_outcomes_equal_those_of_the_rankings(version, tmp_path, shared_workspace):
    if version:
        unpack_workspace(version, tmp_path)
    config = AmbiguityConfig.create()
    for run in Workspace(tmp_path if version else shared_workspace).list_runs():
        trials = [run.with_result(r, run.dataset.labels.person_codes[r.trial.queries]) for r in run.results]
        for name in "trial_numbers", "queries", "first_ranks", "average_precisions":
            assert np.array_equal(getattr(run, name), np.concatenate([getattr(trial, name) for trial in trials]))
        if run.dataset.has_images:
            expected = np.concatenate([compute_ambiguity(trial, config) for trial in trials])
            assert np.array_equal(compute_ambiguity(run, config), expected)


def test_format_2_retains_protocols_and_columns(tmp_path):
    unpack_workspace(2, tmp_path)
    api.run("campus", "histogram", protocol="clothes-changing", trials=2, name="new", workspace=tmp_path)
    new, old = (Workspace(tmp_path).get_run(name) for name in ("new", "theirs"))
    assert new.splits == old.splits and new.labels.columns.keys() == {"outfit", "hat"}
    assert not any(result.ranking.remainder.is_approximate for result in old.results)


def test_format_1_accepts_new_runs(tmp_path):
    unpack_workspace(1, tmp_path)
    before, old = read_tree(tmp_path), Workspace(tmp_path).list_runs()[0]
    (metadata,) = api.run(old.dataset.title, "histogram", like=old.name, name="new", workspace=tmp_path)
    assert metadata.dataset_key == old.dataset.key and Workspace(tmp_path).get_run("new").splits == old.splits
    assert before.items() <= read_tree(tmp_path).items() and len(list(tmp_path.glob("datasets/*"))) == 2
    record = api.summary(tmp_path, runs=[old.name])[0]
    api.rename(old.name, "renamed", tmp_path)
    assert api.summary(tmp_path, runs=["renamed"]) == [record | {"name": "renamed"}]


def test_format_1_without_inferable_protocol_requires_source(tmp_path):
    unpack_workspace(1, tmp_path)
    old = Workspace(tmp_path).list_runs()[0]
    for path in tmp_path.glob(f"runs/{old.dataset.key}-*"):
        with duckdb.connect(path) as database:
            database.execute("UPDATE run SET algorithm = 'imported'")
    with pytest.raises(api.UserError, match="without its protocol"):
        api.run(old.dataset.title, "histogram", workspace=tmp_path)


def test_format_1_with_lost_cameras_requires_source(tmp_path):
    unpack_workspace(1, tmp_path)
    old = Workspace(tmp_path).list_runs()[0]
    with duckdb.connect(Workspace(tmp_path).get_dataset_path(old.dataset.key)) as database:
        database.execute("UPDATE images SET name = printf('%s_c%ds1_%d.png', person, image % 3, image)")
    with pytest.raises(api.UserError, match="Give its directory"):
        api.run(old.dataset.title, "histogram", workspace=tmp_path)


@pytest.mark.parametrize("directory", ["exp:1", "what?", "it's [1]*"])
def test_workspace_path_may_have_special_characters(directory, example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    api.run(example, "histogram", trials=1, workspace=directory)
    api.rename("histogram", "other", directory)
    assert [record["name"] for record in api.summary(directory)] == ["other"]
    assert [path.name for path in tmp_path.iterdir()] == [directory]


def test_locked_file_is_not_reported_as_damaged(example, workspace_copy):
    path = get_run_path(workspace_copy, "histogram")
    with duckdb.connect(path, read_only=True):
        assert len(api.summary(workspace_copy)) == 3
    with duckdb.connect(path):
        for result in (
            run_command("summary", "--workspace", workspace_copy),
            run_command("run", example, "-a", "histogram", "--workspace", workspace_copy),
        ):
            assert "open for writing in another program" in result.stderr and "damaged" not in result.stderr


def test_deleted_cache_is_rebuilt(workspace_copy, shared_workspace):
    shutil.rmtree(workspace_copy / "cache")
    before = read_tree(workspace_copy)
    assert api.summary(workspace_copy, top_m=3) == api.summary(shared_workspace, top_m=3)
    assert list(workspace_copy.glob("cache/*hue*"))
    assert {path: content for path, content in read_tree(workspace_copy).items() if path.parts[0] != "cache"} == before


def test_large_dataset_gets_its_other_descriptors_on_first_use(example, runs, tmp_path, monkeypatch):
    monkeypatch.setattr("core.pipeline.runner.MAX_FULLY_DESCRIBED_IMAGES", 10)
    api.run(example, "histogram", trials=1, workspace=tmp_path)
    (run,), cache = Workspace(tmp_path).list_runs(), Workspace(tmp_path).get_cache(runs[0].dataset.key)
    assert tuple(name for name in Descriptor if name in cache) == BASIC_DESCRIPTORS
    for name in Descriptor:
        assert np.array_equal(run.dataset.get_descriptor(name), runs[0].dataset.get_descriptor(name)) and name in cache


def test_damaged_index_is_ignored(workspace_copy, shared_workspace):
    (index,) = workspace_copy.glob("cache/index*")
    index.write_text(index.read_text().replace("plain", "wrong"))
    assert api.summary(workspace_copy) == api.summary(shared_workspace)


def test_merged_workspaces_retain_every_run(example, workspace_copy, tmp_path):
    api.run(example, "histogram", seed=5, workspace=tmp_path / "other")
    shutil.copytree(tmp_path / "other", workspace_copy, dirs_exist_ok=True)
    assert [record["name"] for record in api.summary(workspace_copy)] == [
        "histogram",
        "plain",
        "words",
        "histogram-2",
    ]
    api.remove("histogram-2", workspace_copy)
    assert len(api.summary(workspace_copy)) == 3


def test_writer_deletes_orphans_but_not_leased_files(workspace_copy):
    (dataset,) = workspace_copy.glob("datasets/*")
    job_workspace = Workspace(workspace_copy)
    with job_workspace.lock.lease_dataset(dataset.stem):
        shutil.rmtree(workspace_copy / "runs")
        api.import_results({"distmat": np.eye(3)}, diagonal=True, workspace=workspace_copy)
        orphans = {path: path.read_bytes() for path in workspace_copy.glob(f"*/{dataset.stem}*")}
        assert dataset in orphans
    for path, content in orphans.items():  # as a kill leaves them
        path.write_bytes(content)
    api.rename("imported", "other", workspace_copy)
    assert not list(workspace_copy.glob(f"*/{dataset.stem}*"))


def test_batched_images_round_trip_through_api_and_sql(example, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_file, "_BATCH_BYTES", 50_000)
    dataset = load_dataset(example).dataset
    dataset_file.write_dataset(path := tmp_path / "set.duckdb", dataset)
    stored = dataset_file.read_dataset(path, dataset_file.read_metadata(path)).encoded_images
    assert list(stored) == list(dataset.encoded_images)
    assert stored.read_images([0, 1, 77, 159]) == {image: dataset.encoded_images[image] for image in (0, 1, 77, 159)}
    with duckdb.connect() as database:
        database.execute(f"ATTACH '{path}' AS d (READ_ONLY)")
        assert database.execute("SELECT count(*) FROM d.batch_starts").fetchone()[0] > 5
        assert database.execute("FROM d.pictures ORDER BY image").fetchall() == list(enumerate(dataset.encoded_images))


def test_small_run_has_small_file(shared_workspace):
    assert get_run_path(shared_workspace, "histogram").stat().st_size < 500_000
