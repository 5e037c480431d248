from itertools import combinations

import numpy as np
import pytest

from core import api
from core.analysis.open_set.extrapolation import compute_normal_cdf, extrapolate_exclusion
from core.analysis.open_set.gallery_size import evaluate_gallery_sizes
from tests.synthetic_results import generate_results, get_excluded_mask, import_run


def compute_identity_scores(results):
    """Return each query's best score per identity, without distractors. Column k is identity k + 1."""
    scores = np.where(get_excluded_mask(results), -np.inf, results["scores"])
    identities = range(1, results["g_pids"].max() + 1)
    return np.column_stack([scores[:, results["g_pids"] == identity].max(axis=1) for identity in identities])


@pytest.fixture(scope="module")
def small_site(tmp_path_factory):
    results = generate_results(8, non_mated_count=2, distractor_count=30, queries_per_identity=4)
    workspace = tmp_path_factory.mktemp("workspace")
    return results, workspace, import_run(results, workspace)


@pytest.mark.parametrize("size", [1, 3, 7])
def test_rates_equal_the_mean_over_all_galleries(small_site, size):
    results, _, run = small_site
    (rates,) = evaluate_gallery_sizes(run, [size], target_fpir=0.2)
    expected, rank1 = np.zeros((3, 3)), []
    for person_id, row in zip(results["q_pids"], compute_identity_scores(results), strict=True):
        impostors = np.delete(row, person_id - 1) if person_id <= 8 else row
        scores = np.array([max(subset) for subset in combinations(impostors, size)])
        np.add.at(expected, (rates.operating_point.classify(-scores), 2), 1 / len(scores) / 40)
        if person_id <= 8:
            mate = row[person_id - 1]
            scores = np.array([max([mate, *subset]) for subset in combinations(impostors, size - 1)])
            kinds = (scores > mate).astype(int)
            np.add.at(expected, (rates.operating_point.classify(-scores), kinds), 1 / len(scores) / 32)
            rank1.append((scores == mate).mean())
    np.testing.assert_allclose(rates.decision_fractions, expected, atol=1e-12)
    assert rates.rank1.value == pytest.approx(np.mean(rank1))
    assert 0.15 < expected[0, 2] <= 0.2


def test_record_counts_identities_and_distractors_apart(small_site):
    _, workspace, _ = small_site
    keys = "gallery_size", "distractors", "gallery_people", "extrapolated"
    assert [api.decide("model", workspace)[key] for key in keys] == [8, 30, 38, False]
    record = api.decide("model", workspace, by="doubt", gallery_size=40, queries_per_day=5000, strangers=0.9)
    assert [record[key] for key in (*keys, "by")] == [40, 0, 40, True, "score"]
    assert record["fnir"] == pytest.approx(1 - record["found"])
    assert record["per_day"]["false_alarms"]["count"] == pytest.approx(4500 * record["false_alarms"])
    reviewed = record["outcomes"]["sent_to_a_person"]["share"]
    assert record["per_day"]["reviews"]["count"] == pytest.approx(5000 * reviewed)
    assert sum(outcome["share"] for outcome in record["outcomes"].values()) == pytest.approx(1)


@pytest.mark.parametrize(("size", "message"), [(41, "from 1 to 40, not 41"), (0, "cannot be 0"), (2.5, "cannot be")])
def test_invalid_gallery_size_raises(small_site, size, message):
    with pytest.raises(api.UserError, match=f"--gallery-size .*{message}"):
        api.decide("model", small_site[1], gallery_size=size)


@pytest.mark.parametrize("images_per_identity", [2, 8])
def test_rank1_with_mates_below_the_stored_candidates(tmp_path, images_per_identity):
    results = generate_results(300, images_per_identity, signal=0.5)
    scores = compute_identity_scores(results)
    outranking_counts = (scores > scores[np.arange(600), results["q_pids"] - 1, None]).sum(axis=1)
    (rates,) = evaluate_gallery_sizes(import_run(results, tmp_path), [2])
    assert rates.rank1.value == pytest.approx(1 - outranking_counts.mean() / 299, abs=0.02)
    assert rates.is_truncated


@pytest.mark.parametrize("spread", [0.0, 0.5, 1.5])
def test_extrapolation_recovers_a_probit_normal_population(spread):
    rng = np.random.default_rng(0)
    rates = compute_normal_cdf(-2.8 + spread * rng.normal(size=5000))
    estimate = extrapolate_exclusion(rng.binomial(150, rates), np.ones(5000, bool), np.arange(5000), 150, 750)
    assert estimate.lower < ((1 - rates) ** 750).mean() < estimate.upper < estimate.lower + 0.1


def test_default_criterion_is_the_score_where_it_finds_more(tmp_path):
    results = generate_results(20, signal=0)
    # A mate barely outscores a look-alike, so the absolute score separates better than the margin.
    results["scores"] = results["scores"] / 50 + 9.0 * (results["q_pids"][:, None] == results["g_pids"])
    results["scores"] += 8.5 * (results["q_pids"][:, None] % 20 + 1 == results["g_pids"])
    import_run(results, tmp_path)
    default, by_doubt, by_score = (api.decide("model", tmp_path, by=by) for by in ("auto", "doubt", "score"))
    assert by_score["found"] > by_doubt["found"] + 0.1
    assert (default["by"], default["found"]) == ("score", by_score["found"])
    assert api.decide("model", tmp_path) == default
