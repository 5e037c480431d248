import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from core.datasets.files import open_files
from core.datasets.loading import load_dataset
from core.datasets.synthetic import synthetic_source, write_dataset
from core.errors import UserError
from tests.example_files import encode_unique_image, write_images, write_zip

PERSON_IDS = range(1, 8)
MARKET = [
    *(f"bounding_box_train/{p:04}_c{c}s1_000001_00.jpg" for p in (20, 21) for c in (1, 2, 3)),
    *(f"query/{p:04}_c1s1_000001_00.jpg" for p in PERSON_IDS),
    *(f"bounding_box_test/{p:04}_c{c}s1_000002_00.jpg" for p in PERSON_IDS for c in (1, 2)),
    "bounding_box_test/0001_c3s6_023021_00.jpg.jpg",
    "bounding_box_test/-1_c1s1_000401_03.jpg",
    "bounding_box_test/0000_c1s1_000151_01.jpg",
    "gt_bbox/0001_c1s1_000001_00.jpg",
    "pytorch/query/0001/0001_c1s1_000001_00.jpg",
    "pytorch/gallery/0001/0001_c2s1_000002_00.jpg",
]
GRID = [
    *(f"probe/{p:04}_1_25004_107_32_106_221.jpeg" for p in PERSON_IDS),
    *(f"gallery/{p:04}_{2 + p % 3}_25100_229_94_99_249.jpeg" for p in PERSON_IDS),
    *(f"gallery/0000_4_{frame}_229_94_99_249.jpeg" for frame in range(5)),
]

# Each case is (paths, layout, training image count, query count, gallery image count).
CASES = {
    "viper": ([f"cam_{c}/{p:03}_{a}.bmp" for p in PERSON_IDS for c, a in (("a", 0), ("b", 315))], "VIPeR", 6, 4, 4),
    "cuhk01": ([f"campus/{p:04}{s:03}.png" for p in PERSON_IDS for s in (1, 2, 3, 4)], "CUHK01", 12, 8, 8),
    "prid2011": (
        [f"single_shot/cam_{c}/person_{p:04}.png" for p in (*PERSON_IDS, 201, 202) for c in "ab"]
        + ["multi_shot/cam_a/person_0001/0001.png"],
        "PRID2011",
        6,
        4,
        6,
    ),
    "prid sequences": (
        [f"cam_{c}/person_{p:04}/{f:04}.png" for p in (*PERSON_IDS, 201) for c in "ab" for f in (1, 2)],
        "PRID2011 sequences",
        12,
        8,
        10,
    ),
    "prid450s": (
        [f"cam_{c}/{k}_{p:04}.png" for p in PERSON_IDS for c in "ab" for k in ("img", "man")],
        "PRID450S",
        6,
        4,
        4,
    ),
    "ilids": (
        [f"images/cam{c}/person{p:03}/cam{c}_person{p:03}.png" for p in PERSON_IDS for c in (1, 2)],
        "iLIDS-VID",
        6,
        4,
        4,
    ),
    "grid": (GRID, "GRID", 6, 4, 9),
    "market": (MARKET, "Market-1501", 6, 7, 16),
    "market names": (
        [f"{p:04}_c{c}_f01.jpg" for p in range(8) for c in (1, 2, 3)],
        "Market-1501 file names",
        9,
        12,
        15,
    ),
    "query and gallery": (
        [f"{r}/Zoë {p}/{s}.jpg" for p in PERSON_IDS for r in ("query", "gallery") for s in "ab"] + ["train/Bo/a.jpg"],
        "query and gallery folders",
        1,
        14,
        14,
    ),
    "two cameras": (
        [f"{c}/人{p}_{s}.jpg" for p in PERSON_IDS for c in ("door", "hall") for s in (1, 2)],
        "one folder per camera",
        12,
        8,
        8,
    ),
    "three cameras": ([f"cam_{c}/{p:03}_0.png" for p in PERSON_IDS for c in "abc"], "one folder per camera", 9, 12, 12),
    "one camera": ([f"cam1/{p}/{s}.png" for p in PERSON_IDS for s in (1, 2, 3)], "one folder per camera", 9, 4, 8),
    "common name prefix": (
        [f"cam{c}/cam{c}_{p}-{s}.png" for p in PERSON_IDS for c in (1, 2) for s in (1, 2)],
        "one folder per camera",
        12,
        8,
        8,
    ),
}


def get_person_ids(source, indices):
    return {source.dataset.person_ids[image] for image in indices}


@pytest.mark.parametrize("case", CASES)
def test_layout_and_protocol(case, tmp_path):
    paths, layout, *counts = CASES[case]
    source = load_dataset(write_images(tmp_path, paths))
    assert source.layout == layout
    assert list(source.dataset.names) == sorted(source.dataset.names)
    for trial in source.build_trials():
        assert [len(trial.train), len(trial.queries), len(trial.gallery)] == counts
        assert trial.rule.pool_identities == (case == "cuhk01")
        assert get_person_ids(source, trial.queries) <= get_person_ids(source, trial.gallery) - {"0", "-1"}
        assert not get_person_ids(source, trial.train) & (get_person_ids(source, trial.gallery) | {"-1"})


@pytest.mark.parametrize("case", CASES)
def test_nested_zip_with_system_files_equals_the_directory(case, tmp_path):
    paths = CASES[case][0]
    entries = {f"outer/inner/{path}": encode_unique_image(path) for path in paths}
    entries |= {f"__MACOSX/outer/inner/{path}": b"" for path in paths}
    entries |= {f"outer/inner/{name}": b"" for name in ("Thumbs.db", ".DS_Store", "._1.jpg", "README.txt")}
    zipped = load_dataset(write_zip(tmp_path / "set.ZIP", entries))
    assert zipped.dataset.key == load_dataset(write_images(tmp_path / "set", paths)).dataset.key
    assert sorted(path.name for path in tmp_path.iterdir()) == ["set", "set.ZIP"]


@pytest.mark.parametrize("case", CASES)
def test_upper_case_gives_the_same_trials(case, tmp_path):
    paths, layout, *counts = CASES[case]
    source = load_dataset(write_images(tmp_path, [path.upper() for path in paths]))
    trial = source.build_trials()[0]
    assert [source.layout, len(trial.train), len(trial.queries), len(trial.gallery)] == [layout, *counts]


def test_protocol_description_joins_its_clauses(tmp_path):
    source = load_dataset(write_images(tmp_path, CASES["prid2011"][0]))
    protocol = source.protocol
    assert protocol.split_clause == "3 people train and 4 are tested"
    assert protocol.query_clause == "cam_a searches cam_b, with 2 distractor images"
    assert protocol.description == f"{protocol.split_clause}; {protocol.query_clause}."


def test_cuhk01_queries_are_shots_3_and_4(tmp_path):
    source = load_dataset(write_images(tmp_path, CASES["cuhk01"][0]))
    assert {source.dataset.names[image][-5] for image in source.build_trials()[0].queries} == {"3", "4"}


def test_a_trial_depends_on_the_seed_and_not_on_the_count(tmp_path):
    source = load_dataset(write_images(tmp_path, [f"cam{c}/{p}.png" for c in (1, 2) for p in range(30)]))
    keys = [trial.key for trial in source.build_trials(5)]
    assert [trial.key for trial in source.build_trials()] == keys[:3]
    assert len({*keys, source.build_trials(seed=1)[0].key}) == 6


@pytest.mark.parametrize(
    ("options", "message"), [({"count": 2}, "fixed split"), ({"count": 0}, "allows 1"), ({"seed": -1}, "seed")]
)
def test_invalid_trial_options_are_rejected(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_dataset(write_images(tmp_path, MARKET)).build_trials(**options)


def test_test_identities_are_excluded_from_training(tmp_path):
    source = load_dataset(write_images(tmp_path, [*MARKET, "bounding_box_train/0001_c4s1_000001_00.jpg"]))
    assert get_person_ids(source, source.build_trials()[0].train) == {"20", "21"}
    assert any("excluded from training: 1" in note for note in source.notes)


def test_grid_uses_its_official_partitions(tmp_path):
    cells = np.empty((1, 2), object)
    cells[0] = [{"first": 0, "second": 0, "training": train} for train in ([1, 2, 3], [2, 4, 6])]
    savemat(write_images(tmp_path, GRID) / "features_and_partitions.mat", {"trainIdxAll": cells})
    source = load_dataset(tmp_path)
    assert [get_person_ids(source, trial.train) for trial in source.build_trials()] == [set("123"), set("246")]

    (tmp_path / "features_and_partitions.mat").write_bytes(b"damaged")
    with pytest.raises(UserError, match="remove it"):
        load_dataset(tmp_path)


def test_unicode_form_and_symlinks_do_not_change_the_key(tmp_path):
    paths = [f"cam{c}/Zoë{p}_1.png" for c in (1, 2) for p in PERSON_IDS]
    original = write_images(tmp_path / "original", paths)
    linked = write_images(tmp_path / "linked", [unicodedata.normalize("NFD", path) for path in paths])
    shutil.move(linked / "cam2", tmp_path / "target")
    (linked / "cam2").symlink_to(tmp_path / "target")
    (linked / "cam1" / "loop").symlink_to(linked)
    assert load_dataset(linked).dataset.key == load_dataset(original).dataset.key


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([], "contains no images"),
        (["a.jpg", "b.jpg"], "cannot be detected"),
        ([f"{role}/{p}_1.jpg" for p in PERSON_IDS for role in ("train", "test")], "cannot be detected"),
        (["cam1/1.jpg", "cam2/2.jpg"], "no identity has both"),
        ([f"{case}/{path}" for case in ("viper", "grid") for path in CASES[case][0]], "several datasets"),
    ],
)
def test_invalid_directories_are_rejected(paths, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_dataset(write_images(tmp_path, paths))


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "does not exist"), ("a.zip", "damaged"), ("a.tar", "not a dataset")]
)
def test_invalid_files_are_rejected(name, message, tmp_path):
    write_images(tmp_path, ["a.zip", "a.tar"])
    with pytest.raises(UserError, match=message):
        load_dataset(tmp_path / name)


DIRECTORIES = st.sampled_from(["cam_a", "cam_b", "cam1", "query", "gallery", "probe", "train", "..", "", "7", "é"])
STEMS = st.sampled_from(["001_45", "0001001", "person_0201", "img_1", "-1_c1", "7_c2", "1_2_3", "_"]) | st.text(
    max_size=5
)
PATHS = st.builds(
    lambda directories, stem: "/".join([*directories, stem + ".png"]), st.lists(DIRECTORIES, max_size=2), STEMS
)


def test_random_extra_paths_load_or_raise_user_error(tmp_path_factory):
    outcomes = []

    @settings(max_examples=100)
    @given(paths=st.lists(PATHS, max_size=6), layout_paths=st.sampled_from([[], *(case[0] for case in CASES.values())]))
    def check_paths(paths, layout_paths):
        names = [path.replace("\0", "") for path in paths] + layout_paths
        archive = write_zip(tmp_path_factory.mktemp("names") / "a.zip", dict.fromkeys(names, b"x"))
        try:
            source = load_dataset(archive)
        except UserError as error:
            assert "a.zip" in str(error)
            outcomes.append("rejected")
        else:
            assert len(set(source.dataset.names)) == len(source.dataset)
            assert all(len(trial.queries) and len(trial.gallery) for trial in source.build_trials())
            outcomes.append("loaded")

    check_paths()
    assert outcomes.count("loaded") >= len(outcomes) / 4 and "rejected" in outcomes


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert write_dataset(synthetic_source(4), "~/set") == tmp_path / "set"
    (tmp_path / "splits.csv").write_text("trial,person\n1,3")
    source = load_dataset("~/set")
    (trial,) = source.build_trials(splits="~/splits.csv")
    assert get_person_ids(source, trial.queries) == {"3"}
    assert "SYNTHETIC.txt" in open_files(Path("~/set")).paths


@pytest.mark.parametrize(
    ("directory", "counts"), [("VIPeR", [632, 316, 316]), ("CUHK01", [1940, 972, 972]), ("prid_2011", [200, 100, 649])]
)
def test_real_datasets(directory, counts, real_data):
    trial = load_dataset(real_data / directory).build_trials()[0]
    assert [len(trial.train), len(trial.queries), len(trial.gallery)] == counts
