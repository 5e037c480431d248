import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.datasets.name_index import NameIndex

NAMES = ["cam_a/1.bmp", "cam_a/2.bmp", "cam_b/1.bmp", "cam_b/3.jpg.jpg", "4.png", "Zo\u00eb.png"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cam_b/1.bmp", [2]),
        ("/data/CAM_A/1.jpg", [0]),
        ("C:\\data\\cam_b\\1.bmp", [2]),
        ("2", [1]),
        ("campus/4.png", [4]),
        ("Zoe\u0308", [5]),
        ("1.bmp", [0, 2]),
        ("cam_b/2.bmp", []),
        ("5.png", []),
    ],
)
def test_prefix_case_extension_and_unicode_form_are_ignored(name, expected):
    index = NameIndex(NAMES)
    assert index.match_longest_suffix(name) == index.match_nested_path(name) == expected


def test_only_longest_suffix_matches_under_a_different_directory():
    index = NameIndex(NAMES)
    assert index.match_longest_suffix("rearranged/0003/3.jpg") == [3]
    assert index.match_nested_path("rearranged/0003/3.jpg") == []


@given(st.lists(st.text("ab/.png", max_size=8), min_size=1, unique=True))
def test_exact_name_matches_only_itself(names):
    index = NameIndex(names)
    for position, name in enumerate(names):
        assert index.match_longest_suffix(name) == index.match_nested_path(name) == [position]
