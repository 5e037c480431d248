"""Stored work under merges, changed sources, damage, kills and concurrent use."""

import gc
import os
import shutil
import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from core import api
from core.datasets.loading import load_dataset
from core.datasets.synthetic import synthetic_source, write_dataset
from core.workspace import database, dataset_file, files, locking, run_store
from core.workspace.workspace import Workspace


@pytest.fixture
def dataset_path(tmp_path):
    return write_dataset(synthetic_source(12), tmp_path / "site")


@pytest.fixture
def workspace(dataset_path, tmp_path):
    import_scores(dataset_path, tmp_path / "workspace")
    return tmp_path / "workspace"


@pytest.fixture
def merged_workspace(dataset_path, workspace, tmp_path):
    import_scores(dataset_path, tmp_path / "other", seed=1)
    return shutil.copytree(tmp_path / "other", workspace, dirs_exist_ok=True)


def import_scores(dataset_path, workspace, seed=0, name="best", dataset=None, **options):
    names = np.array(load_dataset(dataset_path).dataset.names)
    queries, gallery = np.split(names, 2)
    scores = np.random.default_rng(seed).random((len(queries), len(gallery)))
    results = {"scores": scores, "query_names": queries, "gallery_names": gallery}
    return api.import_results(results, dataset=dataset or dataset_path, name=name, workspace=workspace, **options)


def get_run_keys(workspace):
    return {run.metadata.name: run.metadata.key for run in Workspace(workspace).load_catalog().runs}


def get_dataset_keys(workspace):
    return {path.stem for path in workspace.glob("datasets/*")}


def delete_person(dataset_path):
    dataset = load_dataset(dataset_path).dataset
    for name, person in zip(dataset.names, dataset.person_ids, strict=True):
        if person == dataset.person_ids[0]:
            (dataset_path / name).unlink()


def test_merged_names_survive_replace(dataset_path, merged_workspace):
    before = get_run_keys(merged_workspace)
    new = import_scores(dataset_path, merged_workspace, seed=2, replace=True)
    assert get_run_keys(merged_workspace) == {"best": new.key, "best-2": before["best-2"]}


def test_merged_names_survive_new_tags(dataset_path, merged_workspace):
    before = get_run_keys(merged_workspace)
    import_scores(dataset_path, merged_workspace, seed=1, name="best-2", tags={"epoch": 1})
    import_scores(dataset_path, merged_workspace, tags={"epoch": 2})
    assert get_run_keys(merged_workspace) == before


def test_merged_names_survive_remove(merged_workspace):
    before = get_run_keys(merged_workspace)
    api.remove("best", merged_workspace)
    assert get_run_keys(merged_workspace) == {"best-2": before["best-2"]}


def test_merged_names_survive_rename(merged_workspace):
    before = get_run_keys(merged_workspace)
    api.rename("best", "mine", merged_workspace)
    assert get_run_keys(merged_workspace) == {"mine": before["best"], "best-2": before["best-2"]}


@pytest.mark.parametrize("stored_first", [False, True])
def test_replace_deletes_the_older_version(dataset_path, workspace, tmp_path, stored_first):
    (old_key,) = get_dataset_keys(workspace)
    delete_person(dataset_path)
    if stored_first:
        import_scores(dataset_path, workspace)
    (tmp_path / "link").symlink_to(dataset_path)
    new = import_scores(tmp_path / "link", workspace, replace=True)
    assert get_dataset_keys(workspace) == {new.dataset_key} and not list(workspace.glob(f"*/{old_key}*"))


def test_a_shared_name_makes_no_version(dataset_path, workspace, tmp_path):
    other = shutil.copytree(dataset_path, tmp_path / "elsewhere" / "site")
    delete_person(other)
    import_scores(other, workspace, replace=True)
    first, second = api.summary(workspace)
    assert first["dataset"] == second["dataset"]


def test_versions_are_labeled_and_the_name_means_the_newest(dataset_path, workspace):
    delete_person(dataset_path)
    new = import_scores(dataset_path, workspace, name="new")
    older, newer = (record["dataset"] for record in api.summary(workspace))
    assert older.endswith("(older version)") and newer.endswith("(newest version)")
    with pytest.raises(api.UserError, match=rf"{new.dataset_key[:8]} \(newest version"):
        api.remove_dataset(new.dataset_name, workspace)
    import_scores(dataset_path, workspace, dataset=new.dataset_name, replace=True)
    assert get_dataset_keys(workspace) == {new.dataset_key}


def damage_images(dataset_path, path):
    content = bytearray(path.read_bytes())
    offset = content.index(load_dataset(dataset_path).dataset.encoded_images[5][100:164])
    content[offset : offset + 64] = bytes(64)
    status = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("threshold", [0, 2**30])
def test_a_repeat_repairs_damaged_images(dataset_path, workspace, monkeypatch, threshold):
    monkeypatch.setattr(run_store, "_MAX_ALWAYS_VERIFIED_BYTES", threshold)
    import_scores(dataset_path, workspace)
    damage_images(dataset_path, next(workspace.glob("datasets/*")))
    import_scores(dataset_path, workspace)
    assert list(Workspace(workspace).get_run("best").dataset.labels.encoded_images) == list(
        load_dataset(dataset_path).dataset.encoded_images
    )


def test_a_large_dataset_is_verified_again_only_after_a_read_error(dataset_path, workspace, monkeypatch):
    monkeypatch.setattr(run_store, "_MAX_ALWAYS_VERIFIED_BYTES", 0)
    monkeypatch.setattr(run_store.RunStore, "_get_dataset_status", lambda self: (1, 2, 3))
    import_scores(dataset_path, workspace)
    damage_images(dataset_path, path := next(workspace.glob("datasets/*")))
    import_scores(dataset_path, workspace)
    with pytest.raises(database.DamagedFileError):
        Workspace(workspace).get_run("best").dataset.read_images([5])
    import_scores(dataset_path, workspace)
    dataset_file.verify_dataset(path)


@pytest.mark.parametrize("start, stop", [(-400, None), (300, 308), (0, 20)])
def test_a_zeroed_cache_is_not_trusted(tmp_path, start, stop):
    cache = Workspace(tmp_path).get_cache("0" * 20)
    cache.put("features", np.arange(1, 100))
    assert "features" in cache and cache.get("features").tolist() == list(range(1, 100))
    (path,) = tmp_path.glob("cache/*")
    content = np.fromfile(path, np.uint8)
    content[start:stop] = 0
    content.tofile(path)
    assert "features" not in cache and cache.get("features") is None


@pytest.mark.parametrize("directory", ["cache", "datasets"])
@pytest.mark.parametrize("remove, name", [(api.remove, "best"), (api.remove_dataset, "Synthetic pedestrians")])
def test_a_killed_removal_finishes_when_repeated(workspace, monkeypatch, remove, name, directory):
    def delete_or_interrupt(path):
        if path.parent.name == directory:
            raise KeyboardInterrupt
        path.unlink()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(locking, "delete_file", delete_or_interrupt)
        remove(name, workspace)
    remove(name, workspace)
    assert list(workspace.glob("*/*")) == []


@pytest.mark.parametrize("remove, name", [(api.remove, "best"), (api.remove_dataset, "Synthetic pedestrians")])
def test_a_dataset_in_use_is_not_removed(workspace, remove, name):
    with (
        Workspace(workspace).lock.lease_dataset(*get_dataset_keys(workspace)),
        pytest.raises(api.UserError, match="running job"),
    ):
        remove(name, workspace)
    assert list(get_run_keys(workspace)) == ["best"]


@pytest.mark.parametrize("other_process", [False, True])
def test_a_removed_run_leaves_memory(workspace, other_process):
    api.summary(workspace)
    run = Workspace(workspace).get_run("best")
    run.dataset.read_images([0])
    references = [weakref.ref(value) for value in (run, run.dataset, run.dataset.labels.encoded_images)]
    del run
    gc.collect()
    assert all(reference() is not None for reference in references)
    if other_process:
        shutil.rmtree(workspace / "runs")
        Workspace(workspace).load_catalog()
    else:
        api.remove("best", workspace)
    assert all(reference() is None for reference in references)


def simulate_open_files(monkeypatch, failure_count):
    attempts = Counter()

    def wrap_method(original):
        def call_method(*paths, **options):
            if any(path.suffix in (".duckdb", ".npy") and path.exists() for path in paths):
                attempts[paths] += 1
                if attempts[paths] <= failure_count:
                    raise PermissionError(13, "The file is being used by another process")
            return original(*paths, **options)

        return call_method

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, wrap_method(getattr(Path, name)))


def test_changes_wait_for_open_files(dataset_path, workspace, monkeypatch):
    simulate_open_files(monkeypatch, 2)
    new = import_scores(dataset_path, workspace, seed=1, replace=True)
    api.rename("best", "other", workspace)
    assert get_run_keys(workspace) == {"other": new.key}
    assert api.remove("other", workspace)


def test_a_file_that_stays_open_is_named_and_unchanged(dataset_path, workspace, monkeypatch):
    before = get_run_keys(workspace)
    simulate_open_files(monkeypatch, 10**9)
    monkeypatch.setattr(files, "_OPEN_FILE_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(api.UserError, match=r"\.duckdb is open in another program"):
        import_scores(dataset_path, workspace, seed=1, replace=True)
    assert get_run_keys(workspace) == before


def test_damaged_dataset_is_removed_by_its_key(workspace):
    (path,) = workspace.glob("datasets/*")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(api.UserError, match=f"The dataset {path.stem[:8]} is unreadable"):
        api.remove_dataset("Synthetic pedestrians", workspace)
    assert api.remove_dataset(path.stem[:8], workspace) == 1
    assert list(workspace.glob("*/*")) == []


def test_new_version_inherits_dataset_name(dataset_path, workspace):
    api.rename_dataset("Synthetic pedestrians", "entrance", workspace)
    delete_person(dataset_path)
    new = import_scores(dataset_path, workspace, replace=True)
    assert Workspace(workspace).load_source("entrance").dataset.key == new.dataset_key
