import json

import numpy as np
import pytest

from core import api
from core.ambiguity.error_probability import assign_folds
from core.analysis.open_set.probes import ProbeKind, build_probes
from core.analysis.open_set.thresholds import DECISIONS, select_operating_point
from core.errors import Option
from tests.command_line import run_command
from tests.reference.confidence_features import compute_confidence_features
from tests.reference.ranking import rank_gallery
from tests.synthetic_results import generate_results, get_excluded_mask, get_match_mask, import_run

RESULTS = generate_results(60, signal=3, non_mated_count=3, distractor_count=25)
SCORES, MATCH_MASK, EXCLUDED_MASK = RESULTS["scores"], get_match_mask(RESULTS), get_excluded_mask(RESULTS)
MATED_COUNT = 120


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workspace")
    import_run(RESULTS, directory)
    labels = {key: value for key, value in RESULTS.items() if key != "scores"}
    import_run(labels | {"dist": 20 - SCORES}, directory, "distances")
    return directory


@pytest.fixture(scope="module")
def run(workspace):
    return import_run(RESULTS, workspace)


@pytest.mark.parametrize(
    ("results", "pool_people"), [(RESULTS, False), (RESULTS, True), (generate_results(7, 240, signal=9), False)]
)
def test_non_mated_probe_is_the_ranking_without_true_matches(tmp_path, results, pool_people):
    run = import_run(results, tmp_path, pool_people=pool_people)
    labels, trial = run.dataset.labels, run.results[0].trial
    mated, non_mated = [], []
    for query, scores in zip(trial.queries, results["scores"], strict=True):
        entries = rank_gallery(labels, trial, query, scores)
        impostors = [entry for entry in entries if labels.person_ids[entry[0]] != labels.person_ids[query]]
        if len(impostors) < len(entries):
            mated.append(compute_confidence_features(labels, entries))
        non_mated.append(compute_confidence_features(labels, impostors))
    probes = build_probes(run)
    np.testing.assert_allclose(probes.features, mated + non_mated, atol=1e-9)
    assert (probes.kinds == ProbeKind.NON_MATED).tolist() == [False] * len(mated) + [True] * len(non_mated)


@pytest.mark.parametrize("target_fpir", [0.05, 0.3])
def test_rates_by_score_equal_direct_counts(workspace, run, target_fpir):
    record = api.decide("model", workspace, false_alarms=target_fpir, by="score")
    scores = np.where(EXCLUDED_MASK, -np.inf, SCORES)
    non_mated, top1 = np.where(MATCH_MASK, -np.inf, scores).max(axis=1), scores.max(axis=1)
    is_correct = top1 > non_mated
    folds = assign_folds(build_probes(run).person_codes)[len(run) :]
    train_masks = folds != folds[:, None]
    # A fold's threshold lies between the best non-mated score that it excludes and the next higher training score.
    lower = np.array([np.sort(non_mated[mask])[-int(target_fpir * (mask.sum() + 1))] for mask in train_masks])
    train_scores = (np.append(top1[mask], non_mated[mask]) for mask in train_masks)
    upper = np.array([values[values > bound].min() for values, bound in zip(train_scores, lower, strict=True)])
    assert (non_mated >= upper).mean() <= record["false_alarms"] <= (non_mated > lower).mean()
    min_tpir, max_tpir = (((top1 >= bound) & is_correct).sum() / MATED_COUNT for bound in (upper, lower))
    assert min_tpir <= record["found"] <= max_tpir < min_tpir + 0.03
    assert (non_mated >= record["threshold"]).sum() == int(target_fpir * (len(non_mated) + 1)) - 1

    accept, reject = record["threshold"], record["reject_threshold"]
    mated, is_correct = top1[:MATED_COUNT], is_correct[:MATED_COUNT]
    rates = {name: 2 * outcome["share"] for name, outcome in record["outcomes"].items()}
    assert sum(rates.values()) == pytest.approx(2)
    expected = ((mated >= accept) & ~is_correct).mean() + (non_mated >= accept).mean()
    assert rates["wrongly_accepted"] == pytest.approx(expected)
    assert rates["missed"] == pytest.approx((mated < reject).mean())
    assert (mated[is_correct] < reject).mean() <= 0.05


def test_verification_rates_equal_direct_counts(workspace):
    genuine, impostor = SCORES[MATCH_MASK & ~EXCLUDED_MASK], SCORES[~MATCH_MASK]
    points = api.decide("model", workspace)["pairs"]
    assert [point["false_positives"] for point in points] == pytest.approx([0.1, 0.01, 0.001, 0.0001])
    for point in points:
        assert (impostor > point["threshold"]).sum() == int(point["false_positives"] * len(impostor))
        assert point["true_positives"] == (genuine > point["threshold"]).mean()


def test_threshold_on_distances_is_a_distance(workspace):
    scores, distances = (api.decide(name, workspace, by="score", false_alarms=0.1) for name in ("model", "distances"))
    assert (distances["unit"], distances["higher_is_better"]) == ("distance", False)
    assert distances["threshold"] == pytest.approx(20 - scores["threshold"])
    assert distances["found"] == scores["found"]


@pytest.mark.parametrize("by", ["doubt", "score"])
@pytest.mark.parametrize("name", ["model", "distances"])
def test_saved_rule_reproduces_the_runs_decisions(workspace, run, tmp_path, name, by):
    path = tmp_path / "rule.json"
    api.decide(name, workspace, false_alarms=0.1, by=by, rule=path)
    probes = build_probes(run, by)
    risks = probes.cross_fit.full_model.predict_error(probes.features) if probes.cross_fit else probes.risks
    expected = np.array(DECISIONS)[select_operating_point(probes, 0.1).classify(risks)]
    scores = np.vstack([np.where(EXCLUDED_MASK, -np.inf, SCORES)[:MATED_COUNT], np.where(MATCH_MASK, -np.inf, SCORES)])
    scores = scores if name == "model" else 20 - scores
    table = api.apply_rule(path, scores, RESULTS["g_pids"])
    assert table.decision.tolist() == expected.tolist()
    assert set(expected) == set(DECISIONS)
    assert table.score.tolist() == scores[np.arange(len(scores)), table.answer].tolist()
    assert api.apply_rule(path, scores[5], RESULTS["g_pids"]).decision[0] == expected[5]


def test_fully_masked_query_is_rejected(workspace, tmp_path):
    api.decide("model", workspace, rule=tmp_path / "rule.json", lost=0)
    table = api.apply_rule(tmp_path / "rule.json", [[-np.inf] * 3])
    assert (table.decision[0], table.answer[0], table.doubt[0]) == ("reject", -1, 1)


def test_rule_paths_expand_the_home_directory(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    api.decide("model", workspace, rule="~/rule.json")
    assert (tmp_path / "rule.json").exists()
    assert len(api.apply_rule("~/rule.json", SCORES)) == len(SCORES)


@pytest.mark.parametrize(
    ("overrides", "scores", "person_ids", "message"),
    [
        ({"format": 2}, [[1, 2]], None, "not a valid rule .format"),
        ({"clues": {}}, [[1, 2]], None, "'clues' must have the keys"),
        ({"accept": 2}, [[1, 2]], None, "at least as strict"),
        ({}, [[1, 2], [3]], None, "must be a numeric matrix"),
        ({}, [[1, np.nan]], None, "row 0 .*NaN"),
        ({}, [[1, 2]], ["a"], "2 columns, but gallery_people has 1"),
    ],
)
def test_apply_rule_rejects_invalid_input(workspace, tmp_path, overrides, scores, person_ids, message):
    path = tmp_path / "rule.json"
    api.decide("model", workspace, by="doubt", rule=path)
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))
    with pytest.raises(api.UserError, match=message):
        api.apply_rule(path, scores, person_ids)


@pytest.mark.parametrize(("name", "value"), [("false_alarms", 1), ("false_alarms", np.nan), ("lost", 5), ("by", "hue")])
def test_decide_rejects_invalid_options(workspace, name, value):
    with pytest.raises(api.UserError, match=f"{Option(name).flag} .*{value}"):
        api.decide("model", workspace, **{name: value})


def test_few_identities_use_the_margin_fallback(tmp_path):
    import_run(generate_results(12), tmp_path)
    record = api.decide("model", tmp_path, by="doubt")
    assert record["by"] == "margin"
    assert "too few to calibrate" in " ".join(record["findings"])


def test_run_without_scores_raises(tmp_path):
    results = generate_results(12)
    results["ranks"] = (-results.pop("scores")).argsort().argsort()
    import_run(results, tmp_path)
    with pytest.raises(api.UserError, match="only ranks"):
        api.decide("model", tmp_path)


@pytest.mark.parametrize("by", ["doubt", "score"])
def test_single_identity_with_tied_scores_accepts_nothing(tmp_path, by):
    import_run({"scores": np.ones((1, 3)), "q_pids": [1], "g_pids": [1, 2, 3]}, tmp_path)
    record = api.decide("model", tmp_path, by=by)
    assert (record["found"], record["outcomes"]["wrongly_accepted"]["share"]) == (0, 0)
    json.dumps(record, allow_nan=False)


def test_command_output_equals_api_result(workspace):
    process = run_command("decide", "model", "--false-alarms", "10%", "--json", "--workspace", workspace)
    assert json.loads(process.stdout) == api.decide("model", workspace, false_alarms=0.1)
    assert "6 queries have no true match" in run_command("decide", "model", "--workspace", workspace).stdout


def test_high_fpir_does_not_improve_the_verdict(tmp_path):
    import_run(generate_results(signal=5), tmp_path)
    record = api.decide("model", tmp_path, false_alarms=0.5)
    assert record["found_interval"][0] > 0.5
    assert "cannot run unattended" in record["findings"][0]
