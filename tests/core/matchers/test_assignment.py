import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from core.matchers.assignment import MAX_COST, POINT_COUNT, solve_assignment


@given(seed=st.integers(0, 10**6), levels=st.sampled_from([1, 3, MAX_COST]), product=st.booleans())
def test_cost_matches_scipy(seed, levels, product):
    fractions = np.random.default_rng(seed).integers(0, levels + 1, (POINT_COUNT, POINT_COUNT)) / levels
    if product:  # all rows prefer the same columns, which gives the longest augmenting paths
        fractions = np.outer(fractions[0], fractions[1])
    costs = (fractions * MAX_COST).astype(np.int32)
    assert solve_assignment(costs) == costs[linear_sum_assignment(costs)].sum()
