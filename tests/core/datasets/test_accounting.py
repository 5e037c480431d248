"""Every part of a dataset is used, irrelevant, or stops the command."""

import json
import random
import re
from collections import Counter
from itertools import product

import numpy as np
import pytest

from core import api
from core.datasets.decoding import decode_image
from core.datasets.labels import normalize_label
from core.datasets.loading import load_dataset
from core.errors import UserError
from core.pipeline.trial_setup import SplitConfig
from tests.example_files import encode_image, write_images, write_zip

NAMES = ["anna", "bo", "cyril", "dee", "eli", "femi", "gus", "hana", "ivo", "jo"]
CAMERA_VALUES = [["door", "hall", "yard"], ["cam1", "cam2", "cam3"], ["k1", "k2", "k3"], ["4", "5", "6"], list("xyz")]
ROLE_VALUES = [["query", "gallery"], ["probe", "gallery"], ["q", "g"], ["query_set", "gallery_set"]]
HEADINGS = {
    "camera": ["camera", "Cam ID", "camera_name", "viewName", "site", "sensor", "source"],
    "role": ["role", "Split", "partition", "usage", "part", "is_query"],
    "tracklet": ["tracklet", "Track ID", "clip", "burst", "group"],
}


@pytest.fixture
def load_files(tmp_path):
    def load_files(paths, *arguments, files=None, **options):
        entries = {path: path.encode() for path in paths} | (files or {})
        return load_dataset(write_zip(tmp_path / "set.zip", entries), *arguments, **options)

    return load_files


def generate_case(rng):
    """Return the moved label, rows of true labels, their paths, a manifest or None, and words that name the label."""
    label = rng.choice(list(HEADINGS))
    cameras, roles = rng.choice(CAMERA_VALUES if label == "camera" else CAMERA_VALUES[1:2]), rng.choice(ROLE_VALUES)
    rows = []
    for number, (person, camera, group, _) in enumerate(product(NAMES, cameras, range(2), range(2))):
        tracklet = f"{number // 2:04}"
        row = {"person": person, "camera": camera, "frame": f"{number:05}"}
        rows.append(row | {"role": {"role": roles[group]}, "tracklet": {"tracklet": tracklet}}.get(label, {}))
    location = rng.choice(["column", "directory", "file name"])
    if location == "column":
        paths, heading = [f"images/{row['frame']}.jpg" for row in rows], rng.choice(HEADINGS[label])
        columns = list(dict.fromkeys(["person", "camera", label]))
        lines = [["path", *(heading if column == label else column for column in columns)]]
        lines += [[path, *map(row.get, columns)] for path, row in zip(paths, rows, strict=True)]
        return label, rows, paths, "\n".join(map(",".join, lines)), f"{heading}|invalid role"
    directories = ["person"] if label == "camera" else ["camera", "person"]
    fields = ["frame"]
    target = directories if location == "directory" else fields
    target.insert(rng.randint(len(target) if target is directories else 0, len(target)), label)
    separator = rng.choice("_-")
    paths = ["/".join([*map(row.get, directories), separator.join(map(row.get, fields))]) + ".jpg" for row in rows]
    return label, rows, paths, None, "Directory level|Field \\d|ambiguous"


def has_true_labels(source, label, rows, paths):
    dataset = source.dataset
    row_by_path = {path.removeprefix("images/"): row for path, row in zip(paths, rows, strict=True)}
    for key in {"person", "camera", label}:
        values = {"person": dataset.person_ids, "camera": dataset.cameras, **dataset.columns}.get(
            key, [""] * len(paths)
        )
        expected = [row_by_path[name.removeprefix("images/")][key] for name in dataset.names]
        if not len(set(zip(values, expected, strict=True))) == len(set(values)) == len(set(expected)):
            return False
    return len(dataset) == len(paths)


def test_moved_labels_are_read_or_named_in_a_refusal(load_files):
    """Equal labels give equal trials, and so equal metrics. A proposed pattern must recover the true labels."""
    outcomes = Counter()
    for seed in range(120):
        label, rows, paths, manifest, part_name = generate_case(random.Random(seed))
        files = {"manifest.csv": manifest} if manifest else {}
        try:
            source, outcome = load_files(paths, files=files), "read"
        except UserError as error:
            assert re.search(part_name, error.cause), (seed, error)
            patterns = [
                option.value.strip("'") for option in error.options if option.name == "pattern" and option.value
            ]
            source, outcome = (load_files(paths, patterns[0]), "proposed") if patterns else (None, "refused")
        assert source is None or has_true_labels(source, label, rows, paths), (seed, outcome, paths[0], part_name)
        outcomes[outcome] += 1
    assert outcomes["read"] >= 20 and outcomes["proposed"] >= 40, outcomes


@pytest.mark.parametrize(
    "template",
    [
        "{person}/IMG_2024010{shot}_{number}.jpg",
        "{person}/{person}-{shot}.jpg",
        "{person}/photo ({shot}).jpg",
        "{person}/2024-03-1{shot}_10-15-{number}.jpg",
        "{person}/1{shot}.03.2024_{number}.jpg",
        "{person}/WhatsApp Image 2024-03-10 at 1{shot}.15.{number}.jpg",
        "{person}/frame{number}_0.9{shot}.jpg",
        "{role}/{person}/{shot}.jpg",
        "{role}/{person}/img_{shot}.jpg",
        "{role}/{person}/2024-01-0{shot} 10.1{shot}.{number}.jpg",
        "cam{shot}/{person}_{number}.jpg",
    ],
)
def test_counters_and_dates_need_no_option(template, load_files):
    combinations = enumerate(product(NAMES, ["query", "gallery"], range(1, 4)))
    paths = {template.format(person=p, role=r, shot=s, number=f"{n:02}") for n, (p, r, s) in combinations}
    assert set(load_files(paths).dataset.person_ids) == set(NAMES)


PATHS = [f"cam{camera}/{person}_{shot}.jpg" for camera in (1, 2) for person in NAMES for shot in (1, 2)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test_id.txt", "anna,bo,dee", "lists 3 of the 10 identities"),
        ("lists/a.txt", "\n".join(f"{path} 1" for path in PATHS[::3]), "lists 14 of the 40 images"),
        ("meta.json", str({"query": PATHS[::2], "gallery": PATHS[1::2]}), "assigns the images to subsets"),
        ("a.tsv", "\n".join(f"{p}\t{['query', 'gallery'][n % 2]}" for n, p in enumerate(PATHS)), "Column 2"),
        ("a.txt", "\n".join(f"{p} {p[5:7].replace('bo', 'an')}" for p in PATHS), "other person IDs"),
        ("split.mat", "", "named as a split"),
        ("cam1/extra", encode_image(), "without an image extension"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_relevant_file_stops_unless_the_layout_is_explicit(name, content, message, load_files):
    with pytest.raises(UserError, match=message) as error_info:
        load_files(PATHS, files={name: content})
    assert name in str(error_info.value)
    if error_info.value.options:
        assert len(load_files(PATHS, "camera-folders", files={name: content}).dataset) == len(PATHS)


def test_irrelevant_files_need_no_option(load_files):
    files = {
        "README.txt": f"See {PATHS[0]} and {PATHS[1]}",
        "all.txt": "\n".join(f"{path} {path[5:7]}" for path in PATHS),
        "ages.csv": "person,age\nanna,30\nbo,40",
        "cam1/anna_1.txt": "0 0.5 0.5",
        "cam1/anna_1.heic": "",
    }
    assert len(load_files(PATHS, files=files).dataset) == len(PATHS)


def test_numbers_in_a_sentence_are_not_an_identity_list(load_files):
    paths = [f"cam{camera}/{person}_1.jpg" for camera in (1, 2) for person in range(1, 9)]
    assert len(load_files(paths, files={"notes.txt": "A test of 8 people that was recorded on 3 days"}).dataset) == 16


CAMERA_ROWS = list(enumerate(product(NAMES, ["roof", "dock"], range(2))))


@pytest.mark.parametrize(
    "template",
    ["{person}/{number}@{camera}.jpg", "{person}/{camera[0]}{number:04}.jpg", "{person}/nvr_{camera}_{number}.jpg"],
)
def test_camera_in_a_file_name_is_refused_and_then_read(template, load_files):
    paths = [template.format(person=p, camera=c, number=n) for n, (p, c, _) in CAMERA_ROWS]
    with pytest.raises(UserError, match="as cameras do") as error_info:
        load_files(paths)
    pattern = re.findall("--pattern '(.+?)'", str(error_info.value))[0]
    assert len(set(load_files(paths, pattern).dataset.cameras)) == 2


def test_camera_in_a_json_file_is_refused(load_files):
    cameras = {f"{person}/{number}.jpg": camera for number, (person, camera, _) in CAMERA_ROWS}
    records = [{"file": path, "sensor": camera} for path, camera in cameras.items()]
    documents = [cameras, {"images": records}, {path: {"sensor": camera} for path, camera in cameras.items()}]
    for content in *map(json.dumps, documents), "\n".join(map(json.dumps, records)):
        with pytest.raises(UserError, match=r"meta\.json is not used, but it groups the images as cameras"):
            load_files(cameras, files={"meta.json": content})


def test_attribute_column_is_accepted_and_partial_role_column_is_refused(load_files):
    paths = [f"{number}.jpg" for number, _ in CAMERA_ROWS]
    rows = [f"{number}.jpg,{person},{shot}" for number, (person, _, shot) in CAMERA_ROWS]
    assert "bag" in load_files(paths, files={"manifest.csv": "\n".join(["path,person,bag", *rows])}).dataset.columns
    rows = [f"{number}.jpg,{p},{c},{['fit', 'probe', 'reference'][number % 3]}" for number, (p, c, _) in CAMERA_ROWS]
    with pytest.raises(UserError, match=r"'usage'.* as a split does"):
        load_files(paths, files={"manifest.csv": "\n".join(["path,person,camera,usage", *rows])})


@pytest.mark.parametrize(("heading", "values", "count"), [("gender", "mf", 10), ("split", ["Training", "Testing"], 5)])
def test_splits_file_accepts_attributes_and_role_synonyms(heading, values, count, load_files, tmp_path):
    rows = [f"1,{name},{values[number % 2]}" for number, name in enumerate(NAMES)]
    (splits := tmp_path / "splits.csv").write_text("\n".join([f"trial,person,{heading}", *rows]))
    source = load_files(PATHS)
    (trial,) = source.build_trials(splits=splits)
    assert len({source.dataset.person_ids[index] for index in trial.queries}) == count


def test_camera_array_over_both_subsets_is_refused(tmp_path):
    arrays = {"distmat": np.random.default_rng(0).random((10, 20)), "q_pids": NAMES, "g_pids": NAMES * 2}
    with pytest.raises(UserError, match=r"array sites .* query_cam and gallery_cam"):
        api.import_results(arrays | {"sites": [1] * 20 + [2] * 10}, workspace=tmp_path)


def test_array_key_that_ends_like_a_role_suffix_is_paired(tmp_path):
    arrays = {"distmat": np.random.default_rng(0).random((10, 20)), "q_pids": NAMES, "g_pids": NAMES * 2}
    with pytest.raises(UserError, match="--key query_cam=query_rig --key gallery_cam=gallery_rig"):
        api.import_results(arrays | {"query_rig": [1] * 10, "gallery_rig": [1] * 10 + [2] * 10}, workspace=tmp_path)


def test_splits_file_beside_the_images_is_accepted_when_it_is_used(tmp_path):
    splits = write_images(tmp_path, PATHS) / "splits.csv"
    splits.write_text("trial,person,split\n1,anna,test\n1,bo,test\n1,dee,train\n1,eli,val")
    with pytest.raises(UserError, match="--splits"):
        load_dataset(tmp_path)
    source = load_dataset(tmp_path, input_paths=[splits])
    (trial,) = source.build_trials(splits=splits)
    subsets = [{source.dataset.person_ids[i] for i in images} for images in (trial.queries, trial.train)]
    assert subsets == [{"anna", "bo"}, {"dee"}]
    splits.write_text("trial,person,half\n" + "\n".join(f"1,{name},{n % 2}" for n, name in enumerate(NAMES)))
    with pytest.raises(UserError, match="column 'half'"):
        source.build_trials(splits=splits)


def test_undecodable_and_omitted_images_stop(load_files):
    paths = [f"{role}/{person}/1.jpg" for role in ("query", "gallery") for person in NAMES]
    for extra_path, message in ("query/bo/2.HEIC", "HEIC images"), ("distractors/1.jpg", "distractors/1.jpg"):
        with pytest.raises(UserError, match=message):
            load_files([*paths, extra_path])
    assert decode_image(encode_image(image_format="AVIF"), "a.avif").shape == (12, 6, 3)


@pytest.mark.parametrize("label", ["new_whale", "w_0"])
def test_dominant_label_requires_a_decision(label, load_files):
    paths = PATHS + [f"cam{camera}/{label.replace('_', '')}_{shot}.jpg" for camera in (1, 2) for shot in range(12)]
    label = label.replace("_", "")
    with pytest.raises(UserError, match=f"--unknown-label {label}"):
        load_files(paths)
    assert load_files(paths, unknown_labels=[label.upper()]).protocol.testable_ids == NAMES
    assert label in load_files(paths, unknown_labels=["unknown"]).protocol.testable_ids


def test_single_identity_is_rejected(load_files):
    with pytest.raises(UserError, match="only one identity"):
        load_files([path for path in PATHS if "anna" in path], "{camera}/{person}_*")


def test_labels_ignore_unicode_form_and_kind_of_space():
    assert set(map(normalize_label, ["Zoë B", "Zoe\u0308\u00a0B", "Zoë\u202fB\u200b", "\uff3aoë B\u00a0"])) == {"Zoë B"}


@pytest.mark.parametrize(
    ("pattern", "path", "labels"),
    [
        ("{role}/*/{person}_c{camera}_*.jpg", "x/{role}/a/00{n}_c0{camera}_1_2.JPG", ("1", "1")),
        ("{role}/{person}_{person}_c{camera}*", "{role}/5_{n}_c{camera}s1.png", ("5-1", "1")),
        ("{role}/**/{person}/*_{camera}", "{role}/a/b/p{n}/x_y_k{camera}.png", ("p1", "k1")),
    ],
)
def test_pattern_yields_the_labels(pattern, path, labels, load_files):
    paths = [path.format(role=role, n=n, camera=c) for n in range(1, 4) for c, role in ((1, "probe"), (2, "test"))]
    source = load_files(paths, pattern)
    (trial,) = source.build_trials()
    assert (len(trial.queries), len(trial.gallery)) == (3, 3)
    assert (source.dataset.person_ids[trial.queries[0]], source.dataset.cameras[trial.queries[0]]) == labels


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{id}/*", "invalid field"),
        ("{camera}/*", "no person"),
        ("{person}{camera}", "ends"),
        ("a/{person}", "not match"),
    ],
)
def test_invalid_pattern_is_reported(pattern, message, load_files):
    with pytest.raises(UserError, match=message):
        load_files(PATHS, pattern)


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("{person}-view{camera}-{shot}", "{person}-{camera}-*"),
        ("{role}/{person}_k{camera}_{shot}", "{role}/{person}_{camera}_*"),
        ("{role}/k{camera}/{person}/{shot}", "{role}/{camera}/{person}/*"),
        ("{role}/{person}/K{camera}F000{shot}", "{role}/{person}/k{camera}f*"),
    ],
)
def test_refusal_proposes_a_pattern_with_every_label(template, pattern, load_files):
    combinations = product(["query", "gallery"], NAMES, (1, 2), (1, 2))
    paths = {template.format(role=r, person=p, camera=c, shot=s) + ".png" for r, p, c, s in combinations}
    with pytest.raises(UserError, match=re.escape(f"--pattern '{pattern}'")):
        load_files(paths)
    assert len(set(load_files(paths, pattern).dataset.cameras)) == 2


def test_directories_that_differ_in_kind_of_space_are_one_identity(load_files):
    paths = [
        f"{r}/{p}{space}x/{s}.jpg" for r, space in (("query", " "), ("gallery", "\xa0")) for p in NAMES for s in "12"
    ]
    assert len(load_files(paths).protocol.testable_ids) == len(NAMES)


@pytest.mark.parametrize("name", ["{0:04}_C{1}_F{2:04}_X00100.jpg", "{0:04}C{1}F{2:04}X00100.jpg"])
def test_duke_video_pools_tracklets(name, load_files):
    tracklets = enumerate(product([("query", 1), ("gallery", 2)], range(1, 5)))
    paths = [f"{r}/{p:04}/{t:04}/{name.format(p, c, f)}" for t, ((r, c), p) in tracklets for f in (1, 2)]
    source = load_files(paths)
    assert source.layout == "DukeMTMC-VideoReID" and source.protocol.rule.pool_tracklets
    assert len(set(source.dataset.tracklet_codes)) == 8


def test_ilids_sequences_have_one_tracklet_per_identity_and_camera(load_files):
    paths = [
        f"sequences/cam{c}/person{p:03}/cam{c}_person{p:03}_{f:05}.png" for c, p, f in product((1, 2), range(4), (7, 8))
    ]
    source = load_files(paths)
    assert source.protocol.rule.pool_tracklets and len(set(source.dataset.tracklet_codes)) == 8


@pytest.mark.parametrize(
    ("id_file", "query_directories", "gallery_directories"),
    [
        ("exp/test_id.txt", ["cam3", "cam6"], ["cam1", "cam2", "cam4", "cam5"]),
        ("idx/test_id.txt", ["test_nir/cam1", "test_nir/cam4"], ["test_vis/cam1", "test_vis/cam3"]),
    ],
)
def test_visible_infrared_galleries_equal_the_reference_draws(
    id_file, query_directories, gallery_directories, load_files
):
    person_ids, shots = [2, 10, 31], [f"{shot:04}.jpg" for shot in range(1, 6)]
    paths = [f"{d}/{p:04}/{s}" for d, p, s in product(query_directories + gallery_directories, person_ids, shots)]
    source = load_files(paths, files={id_file: "31,2,10"})
    trials = source.build_trials()
    assert len(trials) == 10
    for seed, trial in enumerate(trials):
        rng = random.Random(seed)
        expected = {f"{d}/{p:04}/{rng.choice(shots)}" for p in person_ids for d in gallery_directories}
        assert {source.dataset.names[index] for index in trial.gallery} == expected
        assert len(trial.queries) == 30 and trial.rule.rank_identities


def test_regdb_scores_a_pretrained_model_on_one_trial(load_files):
    paths = {
        (c, p): f"{c}/{p}/male_front_{c[0].lower()}_00007_{p}.bmp" for c in ("Visible", "Thermal") for p in range(6)
    }
    lists = {f"idx/test_visible_{n}.txt": "\n".join(f"{paths['Visible', p]} 0" for p in (n, n + 1)) for n in (1, 2, 3)}
    source = load_files(paths.values(), files=lists)
    for options, numbers in (
        ({}, [1]),
        ({"trial": 3}, [3]),
        ({"count": 2}, [1, 2]),
        ({"is_pretrained": False}, [1, 2, 3]),
    ):
        setup = SplitConfig(**{"is_pretrained": True} | options).build_setup(source, None)
        assert [trial.number for trial in setup.trials] == numbers
    with pytest.raises(UserError, match="--trial to 1 to 3"):
        source.build_single_trial(4)


def test_single_random_trial_equals_the_same_trial_of_a_series(load_files):
    source = load_files(PATHS)
    assert np.array_equal(source.build_single_trial(7, seed=2).queries, source.build_trials(7, seed=2)[-1].queries)


def import_features(directory, rows, **options):
    """`rows` are (role, person, name). Images whose names share all but the last field have equal features."""
    arrays = {}
    for role in "query", "gallery":
        _, person_ids, names = zip(*(row for row in rows if row[0] == role), strict=True)
        features = [np.random.default_rng(list(name.rpartition("_")[0].encode())).normal(size=8) for name in names]
        arrays |= {f"{role}_f": np.array(features), f"{role}_label": person_ids, f"{role}_names": names}
    run = api.import_results(arrays, workspace=directory, name="result", replace=True, **options)
    return api.summary(directory, runs=run)


def test_camera_in_the_names_of_a_result_is_refused_and_then_read(tmp_path):
    roles, cameras = ["query", "gallery"], ["door", "hall"]
    rows = [(r, p, f"{c}/{p}_{roles.index(r)}.jpg") for r, p, c in product(roles, NAMES, cameras)]
    with pytest.raises(UserError, match=re.escape("--pattern '{camera}/{person}_")):
        import_features(tmp_path, rows)
    unfiltered = import_features(tmp_path, rows, layout="manifest")
    assert unfiltered[0]["cmc"][0] == 1 and not unfiltered[0]["has_cameras"] and "no cameras" in repr(unfiltered)
    filtered = import_features(tmp_path, rows, pattern="{camera}/*")
    assert filtered[0]["cmc"][0] < 0.5 and "no cameras" not in repr(filtered)


def test_unknown_label_of_a_result_is_excluded(tmp_path):
    labels = NAMES + ["new_whale"] * 8
    rows = [(role, label, f"{n}_{role}.jpg") for role in ("query", "gallery") for n, label in enumerate(labels)]
    assert import_features(tmp_path, rows, unknown_labels="new_whale")[0]["queries"] == len(NAMES)
