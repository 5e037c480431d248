"""The Model page shows the stored score of the requested query, or the reason why it cannot."""

import re
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect

from core.analysis.queries import QueryResult, list_query_results
from tests.browser import navigate_to, open_url, select_option, serve_dashboard, wait_until_idle
from tests.explained_runs import make_pooled_run


def build_url(dashboard_url, page, result, **params):
    return f"{dashboard_url}/{page}?{urlencode({'query': result.name, 'trial': result.trial} | params)}"


def get_query_result(runs, name, trial, index=5):
    run = next(run for run in runs if run.name == name)
    return QueryResult(run, int(np.flatnonzero(run.trial_numbers == trial)[index]))


def assert_score(page, result, candidate_index=0):
    score = result.run.query_results.scores[result.row, candidate_index]
    expect(page.locator(".rl-findings")).to_contain_text(f"search for {result.name} in trial {result.trial}.")
    expect(page.locator(".rl-findings")).to_contain_text(f"a score of {score:.2f}.")
    wait_until_idle(page)
    return score


def test_query_from_a_later_trial_shows_its_stored_score_and_bias(page, dashboard_url, runs):
    result = get_query_result(runs, "words", 3)
    open_url(page, build_url(dashboard_url, "queries", result, by="plain"))
    navigate_to(page, "Model")
    expect(page.locator(".rl-notice")).to_contain_text("plain has no model to look into")
    select_option(page, "Paired with", "Answer 2")
    score = assert_score(page, result, candidate_index=1)
    word_score, bias = re.findall(r"[+-]\d+\.\d\d", page.get_by_text("the sum of:").inner_text().split("sum of:")[1])
    assert float(bias) == pytest.approx(result.run.model_arrays[3]["bias"][0], abs=0.005)
    assert float(word_score) + float(bias) == pytest.approx(score, abs=0.011)

    next_result = get_query_result(runs, "words", 3, index=1)
    select_option(page, "Query", next_result.name)
    assert_score(page, next_result, candidate_index=1)

    results_by_query = (list_query_results(result.run, query) for query in result.run.queries)
    first, second = next(results for results in results_by_query if len(results) == 2 and results[0].rank > 1)
    open_url(page, build_url(dashboard_url, "queries", first, by="words", pair_answer="The true match"))
    page.get_by_role("button", name="Why?").click()
    expect(page.locator(".rl-headline")).to_contain_text("Wrong person at rank 1:")
    assert_score(page, first)
    page.get_by_role("combobox", name="Trial").click()
    expect(page.get_by_role("option")).to_have_text([str(first.trial), str(second.trial)])
    page.get_by_role("option").last.click()
    assert_score(page, second)


def test_unknown_query_is_not_silently_replaced(page, dashboard_url):
    open_url(page, f"{dashboard_url}/model?query=nobody.png&trial=2")
    expect(page.locator(".rl-headline")).to_contain_text("did not make the search that you chose")
    expect(page.locator(".rl-card")).to_have_count(0)
    page.get_by_role("button", name="Show one of its searches").click()
    expect(page.locator(".rl-findings")).to_contain_text("a score of")


def test_pooled_score_is_the_mean_over_image_pairs(page, tmp_path):
    result = QueryResult(make_pooled_run(tmp_path, "cooccurrence"), 3)
    with serve_dashboard(tmp_path / "workspace") as url:
        open_url(page, build_url(url, "model", result, pair_answer="Answer 1"))
        score = assert_score(page, result)
        pair_scores = re.findall(r"(-?\d+\.\d\d) for ", page.get_by_text("the mean over 2 pairs").inner_text())
    assert len(set(pair_scores)) == 2 and np.mean(np.array(pair_scores, float)) == pytest.approx(score, abs=0.006)
