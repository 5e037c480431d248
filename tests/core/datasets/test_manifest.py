import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.datasets.delimited_text import read_table
from core.datasets.loading import load_dataset
from core.errors import UserError
from tests.example_files import encode_image, write_images, write_zip

IMAGES = ["img/a.png", "img/b.png", "img/c.png", "img/é.png"]
MANIFEST = "path,person,camera\nimg/a.png,7,door\nimg/b.png,7,hall\nimg/c.png,José,door\nimg/é.png,José,hall\n"


@pytest.fixture(scope="module")
def load_manifest(tmp_path_factory):
    directory = write_images(tmp_path_factory.mktemp("manifest"), IMAGES)

    def load_manifest(content):
        (directory / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dataset(directory / "list.csv")

    return load_manifest


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST,
        *(MANIFEST.replace(",", delimiter) for delimiter in (";", "\t", " ", ", ", " | ")),
        *(MANIFEST.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(MANIFEST.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",\n,,,\n")),
        "My cameras, spring\n\n" + MANIFEST.replace(",", ";"),
        "sep=,\n# a comment\n" + MANIFEST,
        MANIFEST.replace("path,person,camera", "File Name,Person_ID,CAM"),
        MANIFEST.replace("img/", ".\\IMG\\"),
        MANIFEST.replace("7,door", "007,door").replace("7,hall", '"7.0",hall'),
        MANIFEST.replace("José,hall", "josé,hall"),
        MANIFEST + MANIFEST,
        "".join(f"{n or 'id'},{line}\n" for n, line in enumerate(MANIFEST.splitlines())),
    ],
)
def test_format_variants_load_the_same_dataset(content, load_manifest):
    dataset = load_manifest(content).dataset
    assert list(dataset.names) == IMAGES
    assert list(dataset.person_ids) == ["7", "7", "José", "José"]
    assert list(dataset.cameras) == ["door", "hall", "door", "hall"]


def test_roles_define_a_fixed_split(load_manifest):
    rows = "a.png,1,Query\na.png,1,gallery\nb.png,1,gallery\nc.png,2,train\né.png,-1,train"
    source = load_manifest("path,person,role\nimg/" + rows.replace("\n", "\nimg/"))
    (trial,) = source.build_trials()
    assert [trial.train.tolist(), trial.queries.tolist(), trial.gallery.tolist()] == [[2], [0], [0, 1]]
    assert any("no cameras" in note for note in source.notes)


def test_a_manifest_inside_a_zip(tmp_path, load_manifest):
    entries = {f"set/{path}": encode_image() + path.encode() for path in IMAGES} | {"set/Manifest.csv": MANIFEST}
    assert load_dataset(write_zip(tmp_path / "a.zip", entries)).dataset.key == load_manifest(MANIFEST).dataset.key


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "needs a header"),
        ("path,person,camera\n", "no rows"),
        (encode_image(), "not a text table"),
        (MANIFEST.replace("b.png", "z.png"), "line 3: there is no file img/z.png"),
        (MANIFEST.replace("7,hall", ",hall"), "line 3 has no person"),
        (MANIFEST.replace("7,hall", "#N/A,hall"), "line 3 has no person"),
        (MANIFEST.replace("7,hall", "7,"), "line 3 has no camera"),
        (MANIFEST.replace("7,hall", "Lee, Bo,hall"), "line 3 has 4 values"),
        (MANIFEST.replace("7,hall", '"7,hall'), "quotation marks"),
        (MANIFEST + "img/a.png,8,door", "line 6 lists img/a.png again"),
        (MANIFEST.replace("camera", "role"), "invalid role 'door'"),
        (MANIFEST.replace("camera", "Person"), "more than one person column"),
    ],
)
def test_invalid_manifest_is_reported(content, message, load_manifest):
    with pytest.raises(UserError, match=message):
        load_manifest(content)


def test_random_edit_loads_or_raises_user_error(load_manifest):
    original, outcomes = MANIFEST.encode(), []

    @settings(max_examples=200)
    @given(
        start=st.integers(0, len(MANIFEST)),
        length=st.integers(0, 5),
        patch=st.binary(max_size=6) | st.text(',;"\n\r\t /.#7', max_size=4).map(str.encode),
    )
    def check_edit(start, length, patch):
        try:
            source = load_manifest(original[:start] + patch + original[start + length :])
        except UserError as error:
            assert "list.csv" in str(error)
            outcomes.append("rejected")
        else:
            assert set(source.dataset.names) <= set(IMAGES)
            assert len(source.build_trials()[0].queries)
            outcomes.append("loaded")

    check_edit()
    assert outcomes.count("loaded") >= len(outcomes) / 10 and "rejected" in outcomes


def test_extra_columns_and_merged_roles_are_retained(load_manifest):
    rows = "0,a.png,1,query,#N/A,red\n1,b.png,1,query,Dusk,red\n2,b.png,1,gallery,Dusk,red\n3,c.png,2,train,noon"
    dataset = load_manifest(
        ",path,person,split,Time of day,Clothes ID\n" + re.sub(r"(\w\.png)", r"img/\1", rows)
    ).dataset
    assert dataset.columns == {
        "role": ["query", "query and gallery", "train"],
        "Time of day": ["", "Dusk", "noon"],
        "outfit": ["red", "red", ""],
    }


@pytest.mark.parametrize("line", ["query/a.jpg,7,2", "7,query/a.jpg,2", "7 2 query/a.jpg"])
def test_headerless_path_column_is_detected_at_any_index(line):
    table = read_table(line.encode(), "list", ("path", "person"), ("camera",), require_header=False)
    assert table.columns == {"path": ["query/a.jpg"], "person": ["7"], "camera": ["2"]}
