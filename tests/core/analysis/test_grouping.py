import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from core.analysis.grouping import Grouping


@given(st.lists(st.floats(-1e6, 1e6) | st.sampled_from([0.0, 1.0, np.nan]), min_size=1, max_size=40))
def test_quartile_codes_are_monotonic_and_preserve_ties(numbers):
    numbers = np.array(numbers)
    groups = Grouping.from_numbers(numbers, np.ones(len(numbers), bool))
    assert ((groups.codes < 0) == np.isnan(numbers)).all()
    assert len(set(groups.values)) == len(groups.values) <= 4
    assert all(len(rows) for rows in groups.rows_by_value.values())
    numbers, codes = numbers[groups.codes >= 0], groups.codes[groups.codes >= 0]
    assert ((numbers[:, None] <= numbers) <= (codes[:, None] <= codes)).all()
    assert (len(groups.values) > 1) == (len(set(numbers)) > 1)


def test_quartiles_are_labeled_with_their_ranges():
    assert Grouping.from_numbers(np.arange(1.0, 9), np.ones(8, bool)).values == ["1 to 2", "3 to 4", "5 to 6", "7 to 8"]
