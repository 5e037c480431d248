import numpy as np
import pytest

from core.analysis.slices.attributes import Attributes, parse_numbers
from core.datasets.dataset import Dataset
from core.errors import UserError

DATASET = Dataset("hall", ["a/001.png", "b/001.png", "b/Zoë.png"], ["1", "1", "Zoë"], ["a", "b", "b"])


def read_bag_column(text, datasets=(DATASET,)):
    attributes = Attributes.from_bytes(text.encode(), "attributes.csv")
    attributes.validate(datasets)
    return attributes.get_columns(DATASET)["bag"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("person,bag\n001,yes\nzoë,no\n9,no", ["yes", "yes", "no"]),
        ("My survey\n\nbag;Person ID\nyes;1.0\n", ["yes", "yes", ""]),
        ("name,bag\nZoë,no\n1,#N/A", ["", "", "no"]),
        ("file,person,bag\nC:\\data\\B\\001.PNG,7,yes\nzoë.jpg,,no", ["", "yes", "no"]),
        ("name,bag\na/001.png,yes\na/001.png,yes", ["yes", "", ""]),
        ("name,person,bag\nZoë,1,yes\nBo,2,no", ["yes", "yes", ""]),
        ("person,name,bag\n1,a/001,yes\n1,b/001,no", ["yes", "no", ""]),
        ("image,name,bag\na/001.png,Anna,yes", ["yes", "", ""]),
        ("label,bag\n1,yes", ["yes", "yes", ""]),
    ],
)
def test_rows_match_by_image_path_or_person_id(text, expected):
    assert read_bag_column(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,bag\n001.png,yes", "line 2: 001.png matches both a/001.png and b/001.png"),
        ("person,bag\n1,yes\n01,no", "line 3 repeats 01 with different values"),
        ("person,bag\n77,yes", "No row of attributes.csv matches hall"),
        ("who,bag\n1,yes", "a column called name or person"),
        ("file,camera\na/001.png,a", "has no attributes"),
        ("file,label,bag\nother.png,1,yes", "No row of attributes.csv matches hall"),
    ],
)
def test_invalid_table_is_rejected(text, message):
    with pytest.raises(UserError, match=message):
        read_bag_column(text)


@pytest.mark.parametrize(("key", "cell"), [("pid", "1"), ("id", "1"), ("name", "1"), ("file", "a/001.png")])
def test_headings_of_other_tables_are_attributes(key, cell):
    headings = ["label", "view", "role", "set", "split", "clothes", "track", "camera"]
    text = f"{','.join(headings)},{key}\n{'x,' * len(headings)}{cell}"
    columns = Attributes.from_bytes(text.encode(), "attributes.csv").get_columns(DATASET)
    assert {heading: cells[0] for heading, cells in columns.items()} == dict.fromkeys(headings, "x")


def test_table_matching_two_datasets_is_rejected():
    with pytest.raises(UserError, match="matches several datasets"):
        read_bag_column("person,bag\n1,yes", [DATASET, Dataset("yard", ["x"], ["1"], [""])])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,5", "1,750", ""], [1.5, 1.75, np.nan]),
        (["1,200", "950", "unknown"], [1200, 950, np.nan]),
        (["1.155,5", "2.000", "0,5"], [1155.5, 2000, 0.5]),
        (["−3", "1e2", "40%"], [-3, 100, 40]),
        (["1", "tall"], None),
        (["inf", "1"], None),
    ],
)
def test_parse_numbers_accepts_locale_formats(texts, expected):
    np.testing.assert_equal(parse_numbers(texts), expected)
