from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.analysis.grouping import Grouping
from core.analysis.slices.columns import Column
from core.analysis.slices.discovery import _compute_deficits, find_low_outcome_slices
from tests.reference.slices import compute_z_score


def simulate_findings(seed, identity_count, trial_count, accuracy, accuracy_drop=0.0):
    """Simulate 3,000 queries, correlated per identity and image. Only slice ("9", "1") loses `accuracy_drop`."""
    rng, image_count = np.random.default_rng(seed), 3000 // trial_count
    queries = np.tile(np.arange(image_count), trial_count)
    run = SimpleNamespace(queries=queries, person_codes=queries % identity_count)
    column_codes = [rng.integers(0, count, image_count)[queries] for count in (2, 4, 4, 4, 6, 36)]
    column_codes += [rng.integers(0, count, identity_count)[run.person_codes] for count in (2, 4, 12)]
    column_codes.append((run.person_codes < identity_count // 10).astype(int))
    values, mask = list(map(str, range(36))), np.ones(3000, bool)
    columns = [Column(str(index), Grouping(values, codes), mask) for index, codes in enumerate(column_codes)]
    samples = np.where(rng.random(identity_count) < 0.3, rng.random(identity_count), np.nan)[run.person_codes]
    samples = np.where(np.isnan(samples), rng.random(image_count)[queries], samples)
    outcomes = samples < accuracy - accuracy_drop * column_codes[-1]
    return [(column.name, value) for column, value in find_low_outcome_slices(run, columns, np.arange(3000), outcomes)]


@pytest.mark.parametrize(
    ("identity_count", "trial_count", "accuracy"), [(3000, 1, 0.6), (300, 1, 0.95), (300, 10, 0.1), (60, 5, 0.5)]
)
def test_false_findings_are_rare(identity_count, trial_count, accuracy):
    assert sum(bool(simulate_findings(seed, identity_count, trial_count, accuracy)) for seed in range(50)) <= 5


def test_15_point_drop_on_10_percent_of_queries_is_detected():
    assert sum(("9", "1") in simulate_findings(seed, 3000, 1, 0.6, accuracy_drop=0.15) for seed in range(50)) >= 47


@given(st.integers(0, 10**6))
def test_deficits_match_reference(seed):
    rng = np.random.default_rng(seed)
    queries = rng.integers(0, 90, 150)
    person_codes, codes = queries % 40, rng.integers(0, 3, 90)[queries]
    outcomes = rng.random(40)[person_codes] + rng.random(150) > 1
    deficits = _compute_deficits(codes, outcomes, queries, person_codes)
    assert deficits
    for code, deficit, z_score in deficits:
        mask = codes == code
        assert deficit == pytest.approx(mask.sum() * (outcomes[~mask].mean() - outcomes[mask].mean()))
        assert z_score == pytest.approx(compute_z_score(mask, outcomes, queries, person_codes))
