"""Interactions of imports, protocols, post-processing and `like`."""

import numpy as np
import pytest

from core import api
from core.datasets.loading import load_dataset
from core.pipeline.trial_setup import open_source
from core.workspace.workspace import Workspace
from tests.core.importers.sample_datasets import LAYOUTS, build_feature_table
from tests.example_files import write_images

PERSON_IDS = range(1, 7)
SYSU = [f"cam{camera}/{p:04}/{shot:04}.png" for camera in range(1, 7) for p in PERSON_IDS for shot in (1, 2)]
BENCHMARKS = {
    "sysu": (SYSU, {"exp/test_id.txt": "3,4,5,6", "exp/train_id.txt": "1,2"}),
    "regdb": (
        [
            f"{subset}/{p}/male_front_{subset[0].lower()}_00007_{p}.png"
            for subset in ("Visible", "Thermal")
            for p in PERSON_IDS
        ],
        {
            f"idx/test_visible_{trial}.txt": "".join(f"Visible/{p}/male_front_v_00007_{p}.png 0\n" for p in test_ids)
            for trial, test_ids in ((1, (1, 2, 3)), (2, (2, 4, 6)))
        },
    ),
    "mars": (
        [
            f"bbox_{'train' if p < 3 else 'test'}/{p:04}/{p:04}C{camera}T0001F00{frame}.png"
            for p in PERSON_IDS
            for camera in (1, 2)
            for frame in (1, 2, 3)
        ],
        {},
    ),
    "prcc": (
        [f"test/{camera}/{p:03}/cropped_rgb00{n}.png" for camera in "ABC" for p in PERSON_IDS for n in (1, 2)],
        {},
    ),
    "ltcc": (
        [
            f"{directory}/{p:03}_{outfit}_c{camera}_0.png"
            for directory, camera in (("query", 1), ("test", 2))
            for p in PERSON_IDS
            for outfit in (1, 2)
        ],
        {},
    ),
    "cuhk01": (LAYOUTS["cuhk01"], {}),
}


def write_benchmark(directory, paths, texts=()):
    write_images(directory, paths)
    for path, text in dict(texts).items():
        (directory / path).parent.mkdir(exist_ok=True)
        (directory / path).write_text(text)
    return directory


def split_subsets(table, is_query, is_gallery):
    results = {}
    for subset, selected in ("query", is_query), ("gallery", is_gallery):
        rows = [row for row, name in enumerate(table["names"]) if selected(name)]
        results |= {f"{subset}_f": table["features"][rows], f"{subset}_names": [table["names"][row] for row in rows]}
    return results


def write_splits(directory, person_ids):
    (directory / "splits.csv").write_text("trial,person\n" + "".join(f"1,{person}\n" for person in person_ids))
    return directory / "splits.csv"


def read_metrics(workspace, name):
    (record,) = api.summary(workspace, runs=[name])
    return record["cmc"], record["map"]


@pytest.mark.parametrize("layout", BENCHMARKS)
def test_stored_benchmark_retains_every_protocol(layout, tmp_path):
    directory = write_benchmark(tmp_path / "set", *BENCHMARKS[layout])
    original = load_dataset(directory)
    selected = original.protocols[-1 if layout != "sysu" else 1].name
    api.import_results(
        build_feature_table(directory), dataset=directory, protocol=selected, trials=1, workspace=tmp_path / "w"
    )

    def describe_protocols(source):
        return [
            (
                protocol.name,
                protocol.description,
                [(t.key, t.train.tolist()) for t in source.select_protocol(protocol.name).build_trials()],
            )
            for protocol in source.protocols
        ]

    stored = open_source("set", Workspace(tmp_path / "w"))
    assert (
        describe_protocols(stored) == describe_protocols(original)
        and stored.dataset.columns == original.dataset.columns
    )


def test_extra_column_does_not_change_protocols(tmp_path):
    directory = write_benchmark(tmp_path / "set", *BENCHMARKS["mars"])
    results, options = (
        build_feature_table(directory),
        {"dataset": directory, "protocol": "single-frames", "workspace": tmp_path},
    )
    (tmp_path / "hats.csv").write_text(
        "\n".join(["name,hat,person", *(f"{n},red,{n[-19:-15]}" for n in results["names"])])
    )
    without_column = api.import_results(results, name="plain", **options)
    with_column = api.import_results(results, name="listed", query_labels=tmp_path / "hats.csv", **options)
    assert (with_column.key, with_column.protocol) == (without_column.key, without_column.protocol)


def test_centering_finds_training_rows_in_either_subset(tmp_path):
    paths = [f"cam_{camera}/{person:03}_45.png" for camera in "ab" for person in range(1, 17)]
    directory = write_benchmark(tmp_path / "set", paths)
    table = build_feature_table(directory)
    options = {"dataset": directory, "splits": write_splits(tmp_path, range(1, 6)), "workspace": tmp_path}
    subsets = split_subsets(table, lambda name: "cam_a" in name, lambda name: "cam_b" in name)
    for name, results in ("table", table), ("sides", subsets):
        assert not api.import_results(results, name=name, centre_cameras=True, **options).is_transductive
    assert read_metrics(tmp_path, "sides") == read_metrics(tmp_path, "table")


@pytest.mark.parametrize(("layout", "test_ids", "training"), [("market", "/000", 24), ("viper", "/00", 6)])
def test_matcher_like_import_trains_on_untested_identities(layout, test_ids, training, tmp_path):
    directory = write_benchmark(tmp_path / "set", LAYOUTS[layout])
    subsets = split_subsets(
        build_feature_table(directory),
        lambda name: test_ids in name and name.startswith(("query", "cam_a")),
        lambda name: test_ids in name and name.startswith(("bounding_box_test", "cam_b")),
    )
    api.import_results(subsets, dataset=directory, name="theirs", workspace=tmp_path)
    api.run(directory, "histogram", like="theirs", workspace=tmp_path)
    run = Workspace(tmp_path).get_run("histogram")
    trial, person_ids = run.results[0].trial, run.labels.person_codes
    assert run.splits == Workspace(tmp_path).get_run("theirs").splits and len(trial.train) == training
    assert not np.isin(person_ids[trial.train], person_ids[trial.gallery]).any()


def test_like_copies_cameras_and_outfits(tmp_path):
    paths = [
        f"{subset}/p{p}/{shot}.png"
        for subset, shots in (("query", "a"), ("gallery", "bcd"))
        for p in PERSON_IDS
        for shot in shots
    ]
    directory = write_benchmark(tmp_path / "set", paths)
    unlabeled = split_subsets(
        build_feature_table(directory), lambda name: "query" in name, lambda name: "gallery" in name
    )
    labels = {
        "query_cam": [1] * 6,
        "gallery_cam": [1, 2, 2] * 6,
        "query_outfit": [1] * 6,
        "gallery_outfit": [2, 1, 2] * 6,
    }
    options = {"dataset": directory, "workspace": tmp_path}
    api.import_results(unlabeled | labels, name="theirs", protocol="clothes-changing", **options)
    api.import_results(unlabeled, name="again", like="theirs", **options)
    api.run(directory, "histogram", like="theirs", workspace=tmp_path)
    for name in ("again", "histogram"):
        run = Workspace(tmp_path).get_run(name)
        assert run.splits == Workspace(tmp_path).get_run("theirs").splits
        assert run.results[0].ranking.matches.counts.tolist() == [1] * 6


def test_like_without_dataset_suggests_dataset_option(tmp_path):
    directory = write_benchmark(tmp_path / "set", LAYOUTS["viper"])
    api.run(directory, "histogram", trials=1, workspace=tmp_path)
    with pytest.raises(api.UserError, match="--dataset"):
        api.import_results(build_feature_table(directory), like="histogram", workspace=tmp_path)


def test_split_import_names_its_rule(tmp_path):
    table = build_feature_table(write_benchmark(tmp_path / "set", *BENCHMARKS["ltcc"]))
    options = {"splits": write_splits(tmp_path, (1, 2, 3)), "workspace": tmp_path}
    metadata = api.import_results(table, protocol="clothes-changing", **options)
    assert metadata.protocol_name == "as-imported, clothes-changing" and "another outfit" in metadata.protocol


def test_reversed_regdb_result_selects_reversed_protocol(tmp_path):
    directory = write_benchmark(tmp_path / "set", *BENCHMARKS["regdb"])
    subsets = split_subsets(
        build_feature_table(directory), lambda name: "Thermal" in name, lambda name: "Visible" in name
    )
    assert api.import_results(subsets, dataset=directory, workspace=tmp_path).protocol_name == "thermal-to-visible"


def test_multi_shot_pools_both_subsets_of_single_trial_import(tmp_path):
    directory = write_benchmark(tmp_path / "set", *BENCHMARKS["cuhk01"])
    api.import_results(
        build_feature_table(directory), dataset=directory, protocol="multi-shot", whole=True, workspace=tmp_path
    )
    trial = Workspace(tmp_path).get_run("imported").results[0].trial
    assert len(trial.queries) == 12 and trial.rule.pool_identities


def test_splits_file_is_refused_for_sampled_galleries(tmp_path):
    with pytest.raises(api.UserError, match="has fixed test identities"):
        load_dataset(write_benchmark(tmp_path / "set", *BENCHMARKS["sysu"])).build_trials(
            splits=write_splits(tmp_path, (3, 4))
        )


def test_splits_retain_distractors_without_dataset(tmp_path):
    directory = write_benchmark(tmp_path / "set", LAYOUTS["prid"])
    subsets = split_subsets(build_feature_table(directory), lambda name: "cam_a" in name, lambda name: "cam_b" in name)
    for name, dataset in ("with", directory), ("without", None):
        api.import_results(
            subsets, dataset=dataset, splits=write_splits(tmp_path, PERSON_IDS), name=name, workspace=tmp_path
        )
    assert len(Workspace(tmp_path).get_run("without").results[0].trial.gallery) == 8
    assert read_metrics(tmp_path, "with") == read_metrics(tmp_path, "without")


def test_pair_limit_counts_tracklets(tmp_path, monkeypatch):
    monkeypatch.setattr("core.importers.results.MAX_PAIRS", 4 * 4)
    table = build_feature_table(write_benchmark(tmp_path / "set", *BENCHMARKS["mars"]))
    subsets = split_subsets(
        table, lambda name: "test" in name and "C1" in name, lambda name: "test" in name and "C2" in name
    )
    api.import_results(subsets, workspace=tmp_path)
    with pytest.raises(api.UserError, match="too large at 12 x 12"):
        api.import_results(subsets, protocol="single-frames", workspace=tmp_path)


def test_training_directories_are_excluded_from_gallery(tmp_path):
    table = build_feature_table(write_benchmark(tmp_path / "set", *BENCHMARKS["mars"]))
    api.import_results(table, workspace=tmp_path)
    assert len(Workspace(tmp_path).get_run("imported").results[0].trial.gallery) == 4 * 2


def test_sysu_rule_requires_one_based_cameras(tmp_path):
    results = {"distmat": np.eye(4), "q_pids": [1, 2, 1, 2], "g_pids": [1, 2, 1, 2]}
    results |= {"q_camids": [2, 2, 5, 5], "g_camids": [0, 1, 3, 4]}
    with pytest.raises(api.UserError, match="numbered from 1"):
        api.import_results(results, layout="sysu-mm01", workspace=tmp_path)


def test_manifest_without_roles_separates_msmt17_identities(tmp_path):
    rows = [
        (f"{part}/{p:04}/{p:04}_000_0{camera}_0303morning_0001_0.png", p)
        for part in ("train", "test")
        for p in PERSON_IDS
        for camera in (1, 2)
    ]
    manifest = {"manifest.csv": "path,person\n" + "".join(f"{path},{person}\n" for path, person in rows)}
    assert (
        len(set(load_dataset(write_benchmark(tmp_path, [path for path, _ in rows], manifest)).dataset.person_ids)) == 12
    )


def test_models_of_same_name_do_not_replace_each_other(tmp_path):
    directory = write_benchmark(tmp_path / "set", LAYOUTS["viper"])
    models = [lambda images, seed=seed: np.random.default_rng(seed).random((len(images), 4)) for seed in (1, 2)]
    api.run(directory, model=models, trials=1, replace=True, workspace=tmp_path)
    assert len(api.summary(tmp_path)) == 2
