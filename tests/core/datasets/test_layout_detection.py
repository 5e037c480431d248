from itertools import product

import pytest

from core.datasets.loading import load_dataset
from core.datasets.name_parsing import parse_camera_names, parse_image_names
from core.errors import AmbiguousLayoutError, Option, UserError
from tests.example_files import write_zip

PERSON_NAMES = ["anna", "bo", "cyril", "dee", "eli", "femi"]
LOCATIONS = ["door", "shop", "till", "stairs"]


def format_paths(template, first, second):
    return [template.format(a=a, b=b, n=n) for n, (a, b) in enumerate(product(first, second))]


@pytest.fixture
def load_zip(tmp_path):
    def load_zip(names, layout=None, **files):
        entries = dict.fromkeys(names, b"") | {f"{name}.csv": text for name, text in files.items()}
        return load_dataset(write_zip(tmp_path / "set.zip", entries), layout)

    return load_zip


def count_labels(source):
    return len(set(source.dataset.person_ids)), len(set(source.dataset.cameras) - {""})


@pytest.mark.parametrize(
    ("names", "identity_count", "camera_count"),
    [
        (format_paths("{a}/{b}_1.jpg", LOCATIONS, PERSON_NAMES), 6, 4),
        (format_paths("{a}/p{b}/1.jpg", LOCATIONS, range(9)), 9, 4),
        (format_paths("{a}/{b}.jpg", LOCATIONS, PERSON_NAMES), 6, 4),
        (format_paths("{a}/person{b}.jpg", LOCATIONS, range(9)), 9, 4),
        (format_paths("{a}/img_{b}.jpg", ["shop", "till"], range(9)), 9, 2),
        (format_paths("{a}/img_{b}.jpg", ["door", "hall", "yard", "till"], range(9)), 9, 4),
        (format_paths("{a}/{b}_1.jpg", range(5), PERSON_NAMES), 6, 5),
        (format_paths("{a}/{b}.jpg", PERSON_NAMES, range(3)), 6, 0),
        (format_paths("{a}/{a}_{b}.jpg", PERSON_NAMES, range(3)), 6, 0),
        (format_paths("{a}/IMG_{n}.jpg", PERSON_NAMES, range(9)), 6, 0),
        (format_paths("{a:04}/{b}.jpg", range(5), range(9)), 5, 0),
        (format_paths("person_{a}/{b}.jpg", range(5), range(9)), 5, 0),
        (format_paths("{a}/cam{b}/1.jpg", PERSON_NAMES, range(9)), 6, 9),
        (format_paths("{a}/c{b}_{n}.jpg", PERSON_NAMES, range(2)), 6, 2),
        (format_paths("{a}/{b}/cam{n}.jpg", ["query", "gallery"], PERSON_NAMES), 6, 12),
    ],
)
def test_unambiguous_layout_is_detected(names, identity_count, camera_count, load_zip):
    assert count_labels(load_zip(names)) == (identity_count, camera_count)


@pytest.mark.parametrize(
    ("names", "directory_count", "label_count"),
    [
        (format_paths("crops/0/{a}/{b}.jpg", range(8), range(14)), 8, 14),
        (format_paths("crops/0/{a}/{b}.jpg", range(2), range(14)), 2, 14),
        (format_paths("crops/person/{a}/street{b}.jpg", range(8), ["", *range(2, 15)]), 8, 14),
        (format_paths("{a}/{b}.jpg", PERSON_NAMES[:3], range(9)), 3, 9),
        (format_paths("{a}/{b}.jpg", PERSON_NAMES, ["front", "back"]), 6, 2),
        (format_paths("{a}/2024010{b}_{n}.jpg", PERSON_NAMES, [*range(9), *range(9)]), 6, 9),
        (format_paths("{a}/{b}_1.jpg", LOCATIONS, PERSON_NAMES[:3]), 4, 3),
        (format_paths("mask_{a}_v2/{b}/1.jpg", ["train", "test"], range(9)), 2, 9),
        (format_paths("images_{a}/{b}_1.jpg", ["detected", "labeled"], PERSON_NAMES), 2, 6),
        (format_paths("crops/{a}/{n}/1.jpg", range(4), range(3)), 4, 12),
    ],
)
def test_ambiguous_layout_lists_both_candidates(names, directory_count, label_count, load_zip):
    with pytest.raises(AmbiguousLayoutError) as error_info:
        load_zip(names)
    error = error_info.value
    assert error.options == [Option("layout", "camera-folders"), Option("layout", "person-folders")]
    by_camera, by_person = error.candidates["camera-folders"], error.candidates["person-folders"]
    assert by_camera.startswith(f"{len(names)} images of {label_count} people in {directory_count} cameras.")
    assert by_person.startswith(f"{len(names)} images of {directory_count} people.")
    assert by_camera in str(error) and by_person in str(error)
    assert count_labels(load_zip(names, "Person folders")) == (directory_count, 0)


@pytest.mark.parametrize(("layout", "message"), [("prid", "Choose from: camera-folders"), ("mars", "does not match")])
def test_invalid_layout_option_is_reported(layout, message, load_zip):
    with pytest.raises(UserError, match=message):
        load_zip(format_paths("{a}/{b}_1.jpg", LOCATIONS, PERSON_NAMES), layout)


def test_single_csv_is_a_manifest_only_with_the_required_columns(load_zip):
    names = format_paths("{a}/{b}.jpg", PERSON_NAMES, range(3))
    assert count_labels(load_zip(names, ages="name,age\nanna,30")) == (6, 0)
    assert count_labels(
        load_zip(names, labels="path,person\n" + "\n".join(f"{name},{name[0]}" for name in names[:6]))
    ) == (2, 0)


def test_unknown_person_is_excluded_from_queries_and_training(load_zip):
    source = load_zip(format_paths("{a}/{b}.jpg", [*PERSON_NAMES, "Unknown"], range(3)))
    for trial in source.build_trials():
        assert "Unknown" not in {source.dataset.person_ids[image] for image in (*trial.queries, *trial.train)}


def test_manifest_cameras_default_to_and_must_agree_with_names(load_zip):
    images = list(product(range(1, 5), (1, 2, 3)))
    names = [f"{person:04}_c{camera}s1_000100_00.jpg" for person, camera in images]

    def format_manifest(map_camera):
        rows = (f"{name},{person},{map_camera(camera)}" for name, (person, camera) in zip(names, images, strict=True))
        return "\n".join(["path,person,camera", *rows])

    assert count_labels(load_zip(names, manifest=format_manifest(lambda camera: ""))) == (4, 3)
    assert count_labels(load_zip(names, manifest=format_manifest(lambda camera: f"c{camera - 1}"))) == (4, 3)
    merged = format_manifest(lambda camera: min(camera, 2))
    with pytest.raises(UserError, match="one camera, but their names indicate two"):
        load_zip(names, manifest=merged)
    assert count_labels(load_zip(names, "manifest", manifest=merged)) == (4, 2)


@pytest.mark.parametrize(
    ("name", "person", "camera"),
    [
        ("0002_1_25008_169_19_94_224.jpeg", "2", "1"),
        ("C:/reid/query/v0002/0002_c011_00030600_0.jpg", "2", "11"),
        ("-1_c3s1_000401_03", "-1", "3"),
        ("train/0000/0000_045_12_0303morning_0006_2_ex.jpg", "train-0", "12"),
        ("00-1C6T0001F001.jpg", "-1", "6"),
        ("5_001_2_10.png", "5-1", "2"),
    ],
)
def test_benchmark_name_yields_person_id_and_camera(name, person, camera):
    parsed = parse_image_names([name])
    assert (parsed.person_ids, parsed.cameras) == ([person], [camera])
    assert parse_image_names([name, "7_2.jpg"]) is None


def test_camera_tokens_are_parsed():
    assert parse_camera_names(["cam9/a/Camera_02/1.jpg", "x_c3_1.jpg", "cam_b/7.png"]) == ["2", "3", "b"]
    for name in ("abc3_1.jpg", "camp/1.jpg", "c3f9.jpg", "cam2/7.jpg"):
        assert parse_camera_names(["cam2/1.jpg", name]) is None
