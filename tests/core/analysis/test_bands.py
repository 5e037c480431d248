import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.spread import compute_spread_ambiguity
from core.analysis.bands import (
    SWEEP_VALUES,
    assign_bands,
    build_threshold_table,
    compute_band_curves,
    compute_tercile_thresholds,
    quantize_ambiguity,
    sweep_parameter,
)


@pytest.mark.parametrize("step", [5, 15, 35, 40, 55, 70, 80, 95])
def test_value_on_a_threshold_is_in_the_lower_band(step):
    total = 256 * 20 * (100 - step) // 100
    descriptors = np.zeros((2, 20, 1), np.uint8)
    descriptors[1, :, 0] = total // 20 + (np.arange(20) < total % 20)
    ambiguity = compute_spread_ambiguity(descriptors, np.array([[0, 1]]))
    assert quantize_ambiguity(ambiguity)[0] == step
    assert assign_bands(ambiguity, AmbiguityConfig.create(low=step / 100, high=1))[0] == 0
    assert assign_bands(ambiguity, AmbiguityConfig.create(low=0, high=step / 100))[0] == 1
    assert assign_bands(ambiguity, AmbiguityConfig.create(low=0, high=(step - 1) / 100))[0] == 2


@given(st.integers(0, 100), st.integers(0, 100), st.sampled_from(["hue", "margin"]))
def test_threshold_table_row_differences_equal_band_curves(runs, first_step, second_step, measure):
    low, high = sorted((first_step, second_step))
    config = AmbiguityConfig.create(measure, low=low / 100, high=high / 100)
    table = build_threshold_table(runs[0], config)
    rows = table[low], table[high] - table[low], table[100] - table[high]
    for row, curve in zip(rows, compute_band_curves(runs[0], config).values(), strict=True):
        assert row.tolist() == [*curve.match_counts, curve.query_count]


def test_tercile_thresholds_give_bands_of_similar_size(runs):
    low, high = compute_tercile_thresholds(runs[:1], AmbiguityConfig.create())
    curves = compute_band_curves(runs[0], AmbiguityConfig.create(low=low, high=high))
    assert all(abs(curve.query_count - 40) <= 6 for curve in curves.values())


def test_sweep_equals_setting_the_parameter(runs):
    expected = [curve.query_count for curve in compute_band_curves(runs[0], AmbiguityConfig.create(top_m=10)).values()]
    fractions = sweep_parameter(runs[0], AmbiguityConfig.create(), "top_m")[SWEEP_VALUES["top_m"].index(10)]
    np.testing.assert_allclose(fractions * len(runs[0]), expected)
