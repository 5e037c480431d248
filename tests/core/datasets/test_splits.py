import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.datasets.splits import read_splits
from core.errors import UserError

PERSON_IDS = ["0", "1", "1200", "Bo"]


@pytest.fixture(scope="module")
def parse_splits(tmp_path_factory):
    path = tmp_path_factory.mktemp("splits") / "splits.csv"

    def parse_splits(text, count=None):
        path.write_bytes(text.encode())
        return [split.test_ids for split in read_splits(path, PERSON_IDS, "the set", count)]

    return parse_splits


@pytest.mark.parametrize(
    "text",
    [
        "trial,person\n2,0\n2,1200\n10,1\n10,Bo\n",
        "trial,person\n2,0E+00\n2,1.2e3\n10,1e+0\n10,Bo\n",
        "\ufeffTest people\r\nPERSON;Trial\r\n1;10\r\n;\r\nbo;10\r\n000;02\r\n1 200;2,0\r\n",
        'trial,person\n2.0e+00,0\n\uff12,"1,200"\n10,1\n10,Bo\n',
    ],
)
def test_trials_are_sorted_numerically(text, parse_splits):
    assert parse_splits(text) == [{"0", "1200"}, {"1", "Bo"}]
    assert parse_splits(text, count=1) == [{"0", "1200"}]


@pytest.mark.parametrize(
    ("text", "count", "message"),
    [
        ("trial,person\n1,0\n1,5\n1,6", None, r"line 3 names person '5' \(and 1 more\)"),
        ("trial,person\n1,0", 2, "allows 1"),
        ("trial,person\n1,0\nabout 1,1", None, "among numbered"),
        ("1,0\n1,1", None, "needs a header"),
    ],
)
def test_invalid_splits_file_is_reported(text, count, message, parse_splits):
    with pytest.raises(UserError, match=message):
        parse_splits(text, count)


CELLS = st.sampled_from(PERSON_IDS) | st.text(max_size=3)
VALID_ROWS = st.tuples(st.sampled_from("123"), st.sampled_from(PERSON_IDS))
ROWS = VALID_ROWS | st.lists(CELLS, min_size=1, max_size=3)


def test_random_rows_parse_or_raise_user_error(parse_splits):
    outcomes = []

    @settings(max_examples=200)
    @given(rows=st.lists(ROWS, max_size=4), delimiter=st.sampled_from(",; \t"))
    def check_rows(rows, delimiter):
        try:
            trials = parse_splits("\n".join(map(delimiter.join, [["trial", "person"], *rows])))
        except UserError as error:
            assert "splits.csv" in str(error)
            outcomes.append("rejected")
        else:
            assert trials and all(test_ids and test_ids <= set(PERSON_IDS) for test_ids in trials)
            outcomes.append("parsed")

    check_rows()
    assert outcomes.count("parsed") >= len(outcomes) / 10 and "rejected" in outcomes
