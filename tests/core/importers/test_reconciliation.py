from itertools import product
from pathlib import Path

import numpy as np
import pytest

from core import api
from core.errors import UserError
from tests.core.importers.sample_results import (
    CAMERAS,
    EXPECTED_METRICS,
    FEATURES,
    GALLERY,
    PERSON_IDS,
    QUERIES,
    SHOTS,
    SUBSETS,
    Shot,
    build_field,
    compute_reference_metrics,
    evaluate_import,
    format_market_name,
    format_opaque_name,
    stack_features,
)
from tests.example_files import write_images

OPAQUE_NAMES = build_field("names", format_opaque_name)


def write_label_lists(format_row, header=""):
    """`format_row(shot, role)` returns one line of a label list."""
    for role, shots in SUBSETS.items():
        Path(f"{role}.csv").write_text(header + "".join(format_row(shot, role) + "\n" for shot in shots))
    return {"query_labels": "query.csv", "gallery_labels": "gallery.csv"}


def write_manifest(name, camera):
    write_images(Path("manifest"), map(name, SHOTS))
    rows = [f"{name(shot)},{shot.person},{camera(shot)},{shot.role}\n" for shot in SHOTS]
    Path("manifest/manifest.csv").write_text("path,person,camera,role\n" + "".join(rows))
    return "manifest"


def write_person_directories(name):
    return write_images(Path("directories"), [f"{shot.role}/v{shot.person}/{name(shot)}" for shot in SHOTS])


def test_ignoring_cameras_changes_the_metrics():
    assert (
        evaluate_import(FEATURES | PERSON_IDS)
        == compute_reference_metrics(is_excluded=lambda query, candidate: False)
        != EXPECTED_METRICS
    )


@pytest.mark.parametrize("name", [format_opaque_name, format_market_name])
@pytest.mark.parametrize("dataset", [None, "person directories", "manifest"])
def test_equivalent_label_sources_give_equal_metrics(name, dataset):
    """Each source numbers identities and cameras differently."""
    data = dataset and (
        write_manifest(name, lambda shot: f"gate {9 - shot.camera}")
        if dataset == "manifest"
        else write_person_directories(name)
    )
    labels = [{}, build_field("label", lambda shot: 50 - shot.person)]
    labels.append(labels[1] | build_field("cam", lambda shot: shot.camera - 1))
    lists = [
        None,
        lambda shot, role: f"{shot.person:04},{role}/{name(shot)}",
        lambda shot, role: f"{name(shot)},p{shot.person},{'c' * (role == 'query')}{shot.camera}",
    ]
    case_count = 0
    for has_names, label_variant, list_variant in product([True, False], range(3), range(3)):
        is_joinable = has_names or list_variant
        from_names = is_joinable and name is format_market_name
        has_person_ids = label_variant or list_variant or from_names or dataset
        has_cameras = 2 in (label_variant, list_variant) or from_names or dataset == "manifest"
        if has_person_ids and has_cameras and (is_joinable or not dataset):
            results = FEATURES | labels[label_variant] | (build_field("names", name) if has_names else {})
            options = write_label_lists(lists[list_variant]) if list_variant else {}
            assert evaluate_import(results, dataset=data, **options) == EXPECTED_METRICS, (
                has_names,
                label_variant,
                list_variant,
            )
            case_count += 1
    assert case_count >= 9


@pytest.mark.parametrize(
    "name",
    [
        lambda shot: f"{shot.role}/v{shot.person:04}/{shot.person:04}_c{shot.camera:03}_{shot.number:08}_0.jpg",
        lambda shot: f"{shot.person:04}/{shot.person:04}_{shot.number:03}_{shot.camera:02}_0303noon_0006_2_ex.jpg",
        lambda shot: f"{shot.person:04}_{shot.camera}_2500{shot.number}_169_19_94_224.jpeg",
    ],
    ids=["VeRi-776", "MSMT17", "GRID"],
)
def test_benchmark_names_provide_person_ids_and_cameras(name):
    assert evaluate_import(FEATURES | build_field("names", name)) == EXPECTED_METRICS
    assert evaluate_import(FEATURES, **write_label_lists(lambda shot, role: name(shot))) == EXPECTED_METRICS


def test_camera_is_parsed_from_directory_name():
    names = build_field("names", lambda shot: f"cam{shot.camera}/{format_opaque_name(shot)}")
    assert evaluate_import(FEATURES | PERSON_IDS | names) == EXPECTED_METRICS


def test_unparsable_distractor_name_does_not_disable_camera_parsing():
    names = build_field("names", format_market_name)
    distractor = {
        "gallery_f": np.vstack([FEATURES["gallery_f"], np.ones(8)]),
        "gallery_names": [*names["gallery_names"], "crowd.png"],
        "gallery_label": [*PERSON_IDS["gallery_label"], 0],
    }
    results = FEATURES | PERSON_IDS | names | distractor
    assert evaluate_import(results) == evaluate_import(
        results | CAMERAS | {"gallery_cam": [*CAMERAS["gallery_cam"], 1]}
    )


def test_person_directories_preserve_result_subsets_and_cameras():
    data = write_images(Path("people"), [f"person{shot.person}/{format_opaque_name(shot)}" for shot in SHOTS])
    assert evaluate_import(FEATURES | OPAQUE_NAMES | CAMERAS, dataset=data, layout="person-folders") == EXPECTED_METRICS
    api.run(data, "histogram", layout="person-folders", workspace="workspace")
    assert len(list(Path("workspace/datasets").glob("*.duckdb"))) == 1


def test_constant_camera_is_ignored():
    assert (
        evaluate_import(FEATURES | build_field("names", format_market_name) | build_field("cam", lambda shot: 0))
        == EXPECTED_METRICS
    )
    data = write_manifest(format_opaque_name, lambda shot: "all")
    assert evaluate_import(FEATURES | OPAQUE_NAMES | CAMERAS, dataset=data) == EXPECTED_METRICS


def test_conflicting_cameras_require_an_explicit_source():
    fake_cameras = build_field("cam", lambda shot: shot.number > 0)
    data = write_manifest(format_opaque_name, lambda shot: shot.role)
    lists = write_label_lists(lambda shot, role: f"{format_opaque_name(shot)},{shot.person},{shot.camera}")
    for results, options, source in [
        (build_field("names", format_market_name) | fake_cameras, {}, "names"),
        (OPAQUE_NAMES | CAMERAS, {"dataset": data}, "result"),
        (OPAQUE_NAMES | fake_cameras, lists, "lists"),
    ]:
        with pytest.raises(UserError, match=f"contradict each other.*--cameras {source}"):
            evaluate_import(FEATURES | results, **options)
        assert evaluate_import(FEATURES | results, cameras=source, **options) == EXPECTED_METRICS


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"query_cam": CAMERAS["query_cam"]}, "none for the gallery"),
        ({"cams_left": CAMERAS["query_cam"], "cams_right": CAMERAS["gallery_cam"]}, "may be cameras"),
        (CAMERAS | {"query_cam": [None, *CAMERAS["query_cam"][1:]]}, "empty"),
    ],
)
def test_unusable_cameras_raise_an_error(arrays, cause):
    with pytest.raises(UserError, match=cause):
        evaluate_import(FEATURES | PERSON_IDS | arrays)


def test_equal_names_in_both_subsets_are_one_image():
    subsets = {"query": QUERIES, "gallery": SHOTS}
    results = {"query_f": FEATURES["query_f"], "gallery_f": stack_features(SHOTS)}
    results |= build_field("names", format_opaque_name, subsets) | build_field(
        "label", lambda shot: shot.person, subsets
    )
    assert evaluate_import(results) == compute_reference_metrics(
        QUERIES, SHOTS, is_excluded=lambda query, candidate: query == candidate
    )

    results["gallery_label"][0] = 99  # one wrong label must not turn the other self-matches into true matches
    assert (
        evaluate_import(results)[1:]
        == evaluate_import(results | {"gallery_names": ["x", *results["gallery_names"][1:]]})[1:]
    )
    with pytest.raises(UserError, match="one image"):
        evaluate_import(results | {"query_cam": [0] * len(QUERIES), "gallery_cam": [1] * len(SHOTS)})


def is_same_camera_or_outfit(query, candidate):
    return query.person == candidate.person and (query.camera == candidate.camera or query.outfit == candidate.outfit)


@pytest.mark.parametrize("dataset", [False, True])
def test_outfits_come_from_arrays_or_lists(dataset):
    expected = compute_reference_metrics(is_excluded=is_same_camera_or_outfit)
    options = {
        "protocol": "clothes-changing",
        "dataset": write_person_directories(format_opaque_name) if dataset else None,
    }
    results = FEATURES | PERSON_IDS | CAMERAS | OPAQUE_NAMES
    outfits = build_field("clothids", lambda shot: 2 * shot.person + shot.outfit)
    lists = write_label_lists(
        lambda shot, role: f"{format_opaque_name(shot)},{shot.person},{shot.outfit}", "file,pid,Clothes ID\n"
    )
    assert evaluate_import(results | outfits, **options) == evaluate_import(results, **lists, **options) == expected
    assert evaluate_import(results | outfits, **lists, **options) == expected


def test_tracklets_are_pooled():
    frames = {role: [shot for shot in shots for _ in range(2)] for role, shots in SUBSETS.items()}
    results = {f"{role}_f": stack_features(shots) for role, shots in frames.items()}
    for field, value in {"label": "person", "cam": "camera", "tracklet": "number"}.items():
        results |= build_field(field, lambda shot, value=value: getattr(shot, value), frames)
    assert evaluate_import(results) == EXPECTED_METRICS


def test_msmt17_train_and_test_ids_are_distinct_identities():
    training = [Shot(shot.person + 100, shot.camera, shot.number) for shot in GALLERY]
    subsets = {"query": QUERIES, "gallery": GALLERY + training}

    def format_name(shot):
        directory, person = "train" if shot.person > 100 else "test", f"{shot.person % 100:04}"
        return f"{directory}/{person}/{person}_{shot.number:03}_{shot.camera:02}_0303morning_0006_2.jpg"

    results = {f"{role}_f": stack_features(shots) for role, shots in subsets.items()} | build_field(
        "names", format_name, subsets
    )
    numbers = build_field("label", lambda shot: shot.person % 100, subsets)
    assert (
        evaluate_import(results) == evaluate_import(results | numbers) == compute_reference_metrics(*subsets.values())
    )


def test_single_table_is_split_by_roles_directories_or_lists():
    table = {"features": stack_features(SHOTS), "names": list(map(format_market_name, SHOTS))}
    assert evaluate_import(table | {"role": [shot.role for shot in SHOTS]}) == EXPECTED_METRICS
    assert (
        evaluate_import(table | {"names": [f"{shot.role}/{format_market_name(shot)}" for shot in SHOTS]})
        == EXPECTED_METRICS
    )
    assert (
        evaluate_import(table, **write_label_lists(lambda shot, role: f"{format_market_name(shot)} {shot.person}"))
        == EXPECTED_METRICS
    )


def test_closed_set_table_uses_train_as_gallery_and_excludes_unknown():
    table = {
        "features": np.vstack([stack_features(SHOTS), FEATURES["query_f"]]),
        "identity": [f"turtle {shot.person}" for shot in SHOTS] + ["Unknown"] * len(QUERIES),
        "split": ["train" if shot.number else "test" for shot in SHOTS] + ["train", ""] * (len(QUERIES) // 2),
    }
    assert evaluate_import(table) == compute_reference_metrics(is_excluded=lambda query, candidate: False)
