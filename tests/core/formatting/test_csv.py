import csv
import io

import pandas as pd
import pytest

from core.formatting.csv import to_csv, to_spreadsheet_csv


def read_data_rows(columns):
    return list(csv.reader(io.StringIO(to_csv(pd.DataFrame(columns)).decode())))[1:]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(1)", "\t=1", " =1", "-1+1"])
def test_formula_is_escaped(text):
    assert read_data_rows({"name": [text, None], "gap": [-0.5, 1]}) == [["'" + text, "-0.5"], ["", "1.0"]]


@pytest.mark.parametrize("text", ["a=b", "-1", "-65.8", "+10.0", "-1,5e-3", "-", 'say "hi", twice', "人"])
def test_non_formula_text_is_unchanged(text):
    assert read_data_rows({"name": [text]}) == [[text]]


def test_only_spreadsheet_csv_has_byte_order_mark():
    frame = pd.DataFrame({"name": ["λ"]})
    assert (to_csv(frame).decode(), to_spreadsheet_csv(frame).decode()) == ("name\nλ\n", "\ufeffname\nλ\n")
