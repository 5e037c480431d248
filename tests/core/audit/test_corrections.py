import csv
import io
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core import api
from core.audit.corrections import build_corrected_manifest, get_manifest_file_name, load_run_source
from core.audit.results import DuplicateIdentity, DuplicateImages, DuplicateScope, MislabeledImage
from core.datasets.formula_escape import escape_formula, unescape_formula
from core.datasets.loading import load_dataset
from core.datasets.sequences.config import IdScope, SequenceConfig
from core.workspace.workspace import Workspace
from tests.example_files import encode_unique_image, write_images, write_zip

PERSONS = range(1, 7)
MARKET_PATHS = [
    f"{directory}/{person + offset:04}_c{camera}s1_00000{camera}_00.jpg"
    for directory, offset, cameras in (
        ("query", 0, "1"),
        ("bounding_box_test", 0, "23"),
        ("bounding_box_train", 9, "12"),
    )
    for person, camera in product(PERSONS, cameras)
]
CAMERA_PATHS = [f"cam{camera}/{person}_{shot}.png" for camera, person, shot in product("12", PERSONS, "12")]
NESTED_PATHS = [f"{camera}/{person}/{shot}.png" for camera, person, shot in product(("door", "hall"), PERSONS, "123")]
DIRECTORIES = {
    "CUHK01": ([f"campus/{person:04}00{shot}.png" for person, shot in product(PERSONS, "1234")], {}),
    "market": ([*MARKET_PATHS, "bounding_box_test/0000_c1s1_000001_00.jpg"], {}),
    "distractors": ([*CAMERA_PATHS, "cam2/unknown_1.png", "cam2/unknown_2.png"], {}),
    "persons": ([f"{name}/{shot}.png" for name, shot in product(["=a", "@b", "-c", "Zoë", "e,f", "g"], "123")], {}),
    "pattern": (NESTED_PATHS, {"layout": "{tracklet}/{person}/*"}),
    "local": (NESTED_PATHS, {"sequence_config": SequenceConfig(ids=IdScope.LOCAL)}),
}
CELLS = st.sampled_from(
    ["-65.8", "+3", "=1+1", "'=x", "@a", "-", "#N/A", "007", "a,b", 'a "b"', "a\nb", "é", "", "1,5"]
)
ISSUES = st.tuples(st.integers(0, 7), st.integers(0, 999), st.integers(0, 999))


def describe_images(source):
    dataset = source.dataset
    columns = {"person": dataset.person_ids, "camera": dataset.cameras, "bytes": dataset.encoded_images}
    columns |= {name: cells for name, cells in dataset.columns.items() if name != "tracklet"}
    return {name: {key: cells[index] for key, cells in columns.items()} for index, name in enumerate(dataset.names)}


def describe_protocols(source):
    return [
        (protocol.name, protocol.rule, [[part.tolist() for part in (t.train, t.queries, t.gallery)] for t in trials])
        for protocol in source.protocols
        for trials in [source.select_protocol(protocol.name).build_trials()]
    ]


def assert_round_trip(path, directory, selection, options):
    """Save corrections of the dataset at `path` in `directory`. Return the manifest without any correction."""
    source = load_dataset(path, **options)
    dataset, expected, (flags, first, second) = source.dataset, describe_images(source), selection
    output = directory / get_manifest_file_name(dataset)
    assert not output.exists()
    output.write_bytes(unchanged := build_corrected_manifest(dataset, source, []))
    assert describe_protocols(load_dataset(output, **options)) == describe_protocols(source)

    images = [image for image, label in enumerate(dataset.person_ids) if label not in ("0", "unknown")]
    image, example = images[first % len(images)], images[second % len(images)]
    issues, labels = [], (dataset.person_ids[image], dataset.person_ids[example])
    if flags & 1:
        issues.append(MislabeledImage(image, example, image, 1))
        for frame in (dataset.tracklet_codes == dataset.tracklet_codes[image]).nonzero()[0]:
            expected[dataset.names[frame]]["person"] = labels[1]
    if flags & 2 and "sequence_config" not in options:
        issues.append(DuplicateIdentity(image, example, 1))
        for row in expected.values():
            row["person"] = (
                min(labels, key=lambda x: (len(x) * x.isdigit(), x)) if row["person"] in labels else row["person"]
            )
    if flags & 4:
        issues.append(DuplicateImages((image, images[-1]), True, DuplicateScope.SAME_IDENTITY))
        del expected[dataset.names[images[-1]]]
    if "sequence_config" in options and dataset.cameras[image] != dataset.cameras[example]:
        return unchanged  # local IDs have no suggestions across cameras
    output.write_bytes(content := build_corrected_manifest(dataset, source, issues))
    corrected = load_dataset(output, **options)
    assert describe_images(corrected) == expected
    assert flags & 4 or len(set(corrected.dataset.tracklet_codes)) == len(set(dataset.tracklet_codes))
    assert get_manifest_file_name(corrected.dataset) != output.name
    assert load_dataset(path, **options).dataset.key == dataset.key
    for delimiter in set(",;") & set(content.decode().partition("person")[0]):
        cells = [cell for row in csv.reader(io.StringIO(content.decode()), delimiter=delimiter) for cell in row]
        assert not any(cell.startswith(("=", "@", "-c")) for cell in cells)
    return unchanged


@pytest.mark.parametrize("name", DIRECTORIES)
@settings(max_examples=6)
@given(is_zip=st.booleans(), is_beside_images=st.booleans(), selection=ISSUES)
def test_directory_round_trips(name, is_zip, is_beside_images, selection):
    paths, options = DIRECTORIES[name]
    with TemporaryDirectory() as temporary:
        path = directory = write_images(Path(temporary, name), paths)
        if is_zip:
            path = write_zip(Path(temporary, "data.zip"), {f"{name}/{p}": encode_unique_image(p) for p in paths})
        assert_round_trip(path, directory / ("campus" * (name == "CUHK01" and is_beside_images)), selection, options)


@settings(max_examples=30)
@given(
    file_name=st.sampled_from(["manifest.csv", "labels.csv"]),
    delimiter=st.sampled_from(",;"),
    flags=st.fixed_dictionaries(dict.fromkeys(["absolute", "boxes", "tracklets", "by_directory"], st.booleans())),
    notes=st.lists(CELLS, min_size=1, max_size=4),
    selection=ISSUES,
)
def test_manifest_round_trips(file_name, delimiter, flags, notes, selection):
    with TemporaryDirectory() as temporary:
        directory, output = Path(temporary), io.StringIO()
        rows = [
            (f"images/{'abcdef'[person - 1]}{shot}.png", f"{person:03}", shot % 2)
            for person, shot in product(PERSONS, range(4))
        ]
        write_images(directory, [row[0] for row in rows])
        writer = csv.writer(output, delimiter=delimiter)
        writer.writerow(
            [
                "File",
                "person",
                "cam",
                "remark",
                *["track"] * flags["tracklets"],
                *["x1", "y1", "x2", "y2"] * flags["boxes"],
            ]
        )
        output.write("# a comment\r\n")
        for index, (name, *labels) in enumerate([*rows, ("images/missing.png", "unknown", "")]):
            extra_cells = [notes[index % len(notes)], *["1"] * flags["tracklets"], *[1, 1, 5, 9] * flags["boxes"]]
            writer.writerow([directory / name if flags["absolute"] else name, *labels, *extra_cells])
        (directory / file_name).write_text(output.getvalue(), "utf-8", newline="")
        path = directory if flags["by_directory"] else directory / file_name
        content = assert_round_trip(path, directory, selection, {"layout": "manifest"})
        assert content.decode("utf-8-sig") == output.getvalue().replace("=1+1", "'=1+1").replace("@a", "'@a")


def test_run_stores_its_manifest_and_earlier_runs_rebuild_it(tmp_path):
    directory = write_images(tmp_path / "data", CAMERA_PATHS)
    lines = [f"{directory / path},{path[5]},{path[3]},-65.8,1 1 4 {int(path[3]) + 7}" for path in CAMERA_PATHS]
    (directory / "manifest.csv").write_text(text := "\n".join(["path,pid,camera,rssi,box", *lines, "x.png,unknown"]))
    api.run(directory, "histogram", trials=1, workspace=tmp_path)
    run = Workspace(tmp_path).get_run("histogram")
    assert build_corrected_manifest(run.labels, load_run_source(run), []).decode() == text
    (directory / "rebuilt.csv").write_bytes(build_corrected_manifest(run.labels, None, []))
    assert describe_images(load_dataset(directory / "rebuilt.csv")) == describe_images(load_dataset(directory))


@given(st.text("'=+-@ \t1.a", max_size=5))
def test_formula_escape_is_reversible(text):
    assert unescape_formula(escape_formula(text)) == text
