import pytest

from core.datasets.delimited_text import DelimitedText, MissingHeaderError, decode_text, read_table
from core.errors import UserError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["path,person\na.png,€5\n", "§_c1/§.jpg §\n", "é;1;2\r\n" * 30])
def test_short_text_is_decoded_exactly(text, encoding):
    assert decode_text(text.encode(encoding), "table.csv") == text


@pytest.mark.parametrize("delimiter", ",;\t| ")
def test_rows_and_lines_skip_the_same_blanks_and_comments(delimiter):
    text = DelimitedText("#comment\r\na,1\r\n\r\n,\r\nb,2,\r\n".replace(",", delimiter).encode(), "table.csv")
    assert list(text.iter_rows()) == [(2, ["a", "1"]), (5, ["b", "2"])]
    assert list(text.iter_lines(1)) == [(2, f"a{delimiter}1"), (5, f"b{delimiter}2")]


@pytest.mark.parametrize(
    ("data", "error_type"), [(b"a.png,1\n", MissingHeaderError), (b"path,person\n", UserError), (b"\0\1", UserError)]
)
def test_only_a_missing_header_raises_missing_header_error(data, error_type):
    with pytest.raises(UserError) as raised:
        read_table(data, "table.csv", ["path", "person"])
    assert raised.type is error_type
