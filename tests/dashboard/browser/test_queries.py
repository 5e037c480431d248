"""The Queries page, and navigation to it from other pages."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from core import api
from core.analysis.queries import QueryResult
from tests.browser import navigate_to, open_url, select_option, serve_dashboard, visit_and_reload, wait_until_idle


@pytest.fixture(scope="module")
def table(shared_workspace):
    """The queries of one run, the most ambiguous first."""
    return api.queries(shared_workspace, runs=["plain"]).sort_values("ambiguity", ascending=False, kind="stable")


def assert_query(page, result):
    expect(page.locator(".rl-headline")).to_contain_text(f"person {result.person}")
    expect(page.locator(".rl-findings")).to_contain_text(f"for {result['query']} in trial {result.trial}.")


def assert_list_length(page, count):
    expect(page.locator(".rl-steps p")).to_contain_text(re.compile(rf" of {count}\b"))


def test_candidates_are_visible_with_captions_and_stepping_drops_no_key(
    page, dashboard_url, shared_workspace, table, runs
):
    page.set_viewport_size({"width": 1280, "height": 800})
    open_url(page, f"{dashboard_url}/queries?by=plain&once=false&order=Most+ambiguous+first")
    assert_query(page, table.iloc[0])
    page.get_by_role("button", name="Next search").click()
    assert_query(page, table.iloc[1])
    for key in ["ArrowRight"] * 16 + ["ArrowLeft"]:
        page.keyboard.press(key, delay=15)
    assert_query(page, table.iloc[16])
    expect(page.locator(".rl-thumbnails [aria-current=true] figure")).to_have_attribute(
        "title", table["query"].iloc[16]
    )

    result, labels = QueryResult(runs[1], table.index[16]), runs[1].dataset.labels
    top1, card = result.get_candidates(1)[0], page.locator(".rl-search").first.locator(".rl-card").nth(1)
    expect(card).to_be_in_viewport(ratio=1)
    person, camera, score = card.locator("figcaption div").all_inner_texts()
    assert (person, camera) == (f"person {labels.person_ids[top1]}", labels.cameras[top1])
    assert abs(float(score.split()[1])) == pytest.approx(abs(result.get_score(1)), rel=1e-3)
    expect(page.locator(".rl-stripes")).to_have_count(0)
    boxplot = page.locator(".rl-search").first.locator(".rl-boxplots svg")
    assert boxplot.bounding_box()["y"] == pytest.approx(card.bounding_box()["y"], abs=2)
    ranges = np.array(re.findall(r"(\d+) to (\d+)", boxplot.text_content()), int)
    assert 1 - np.diff(ranges).mean() / 256 == pytest.approx(table.ambiguity.iloc[16])
    page.get_by_role("button", name="Show").click()
    page.get_by_text("File names").click()
    expect(card).to_contain_text(labels.names[top1])
    page.keyboard.press("Escape")

    words_strip = page.locator(".rl-search", has_text="words:")
    error_probability = api.queries(shared_workspace, runs=["words"], measure="doubt").ambiguity[result.row]
    expect(words_strip).to_contain_text(f"doubt {error_probability:.0%}")
    words_strip.get_by_role("button", name="Why?").click()
    expect(page.locator(".rl-findings")).to_contain_text(f"{result.name} in trial {result.trial}. words gives")


def test_filters_combine_and_apply_to_the_extremes(page, dashboard_url, table):
    open_url(page, f"{dashboard_url}/queries?by=plain&once=false&rank=Not+first")
    failures = table[table["rank"] > 1]
    assert_list_length(page, len(failures))
    page.get_by_role("button", name="Filter", exact=False).first.click()
    select_option(page, "Column", "Sharpness of the query")
    blurriest = table.sharpness[table.sharpness_number.idxmin()]
    select_option(page, "Value", f"{blurriest} (blurriest)")
    filtered = failures[failures.sharpness == blurriest]
    assert_list_length(page, len(filtered))
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Highest AR").click()
    assert not filtered.iloc[0].equals(table.iloc[0])
    assert_query(page, filtered.iloc[0])
    expect(page).to_have_url(re.compile("where=sharpness"))
    page.get_by_role("button", name="rank: not first").click()
    assert_list_length(page, (table.sharpness == blurriest).sum())

    page.get_by_placeholder("Label").fill("nobody")
    page.keyboard.press("Enter")
    expect(page.locator(".rl-headline")).to_have_text("No search of plain fits these filters.")
    expect(page.locator(".rl-card")).to_have_count(0)
    page.get_by_role("button", name="Remove all").click()
    assert_list_length(page, len(table))


def test_band_opens_as_a_list_and_adds_one_history_entry(page, dashboard_url, table):
    page.set_viewport_size({"width": 1280, "height": 800})
    open_url(page, f"{dashboard_url}/ambiguity?person=nobody")
    page.locator("[data-within='0-medium']").press("Enter")
    expect(page.get_by_text(re.compile(r"words: \d+ searches with medium"))).to_be_visible()
    band = page.locator("[data-within='2-medium']")
    band.click(position={"x": band.bounding_box()["width"] - 2, "y": 3})  # above the bars, beside a handle's line
    medium_queries = table[table.band == "medium"]
    expect(page.get_by_text(f"plain: {len(medium_queries)} searches with medium ambiguity")).to_be_visible()
    wait_until_idle(page)
    page.locator(".rl-choice").nth(3).click()
    assert_query(page, medium_queries.iloc[3])
    expect(page).to_have_url(re.compile("/queries.*band=medium"))
    expect(page.locator(".rl-steps p")).to_have_text(f"Search 4 of {len(medium_queries)}")
    expect(page.locator(".rl-filters")).to_contain_text("medium ambiguity")
    expect(page.locator(".rl-search").first).to_contain_text("plain:")
    expect(page.locator(".rl-search .rl-card").first).to_be_in_viewport(ratio=1)
    wait_until_idle(page)
    page.go_back()
    expect(page.locator(".rl-headline")).to_contain_text("whether ambiguity matters")


def test_compare_shows_exclusive_rank5_hits(page, dashboard_url, shared_workspace):
    a, b = (api.queries(shared_workspace, runs=[name]) for name in ("histogram", "plain"))
    exclusive_hits = a[(a["rank"] <= 5) & (b["rank"] > 5)].assign(baseline_rank=b["rank"])
    exclusive_hits = exclusive_hits.sort_values("baseline_rank", ascending=False, kind="stable")
    open_url(page, f"{dashboard_url}/compare?runs=words&a=histogram&b=plain&right=In+the+first+5")
    expect(page.get_by_text(f"Only histogram gets these {len(exclusive_hits)} right")).to_be_visible()
    index = next(index for index in range(4) if exclusive_hits["rank"].iloc[index] > 1)
    example, result = page.locator(".rl-choice").nth(index), exclusive_hits.iloc[index]
    expect(example.locator(".rl-right")).to_have_attribute("title", result.true_match)
    expect(example).to_contain_text(re.compile(rf"at rank {result['rank']}\b.*match at {result.baseline_rank}\b", re.S))
    example.click()
    for _ in visit_and_reload(page):
        assert_query(page, result)
        expect(page.locator(".rl-steps p")).to_have_text(f"Search {index + 1} of {len(exclusive_hits)}")
        expect(page.locator(".rl-filters")).to_contain_text("right within 5 answers by histogram, and not by plain")
        expect(page.locator(".rl-search strong")).to_have_text(["histogram", "plain", "words"])
    select_option(page, "Searches of", "plain")
    assert_list_length(page, ((a["rank"] > 5) & (b["rank"] <= 5)).sum())


def test_query_keeps_its_split_across_runs_and_filters_reset_per_dataset(page, example, tmp_path):
    person_ids = np.array(["anna", "Bo", "523", "7"])
    names = {"query_names": ["f523", "b", "c", "d"], "gallery_names": list("wxyz")}
    results = {"distmat": 1 - np.eye(4), "q_pids": person_ids, "g_pids": person_ids} | names
    api.import_results(results, name="lettered", workspace=tmp_path)
    split_templates = "\n".join(f"{{0}},{n}" for n in range(1, 21)), "\n".join(f"{{1}},{n}" for n in range(21, 41))
    for name, trial_numbers in ("forward", (1, 2)), ("reversed", (2, 1)):
        splits = tmp_path / f"{name}.csv"
        splits.write_text("trial,person\n" + "\n".join(split_templates).format(*trial_numbers))
        api.run(example, "histogram", splits=splits, name=name, workspace=tmp_path)
    result = api.queries(tmp_path, runs=["forward"]).query("trial == 2").iloc[5]
    with serve_dashboard(tmp_path) as url:
        open_url(page, f"{url}/queries?by=forward&query={result['query']}&trial=2&band={result.band}")
        assert_query(page, result)
        select_option(page, "Searches of", "reversed")
        expect(page.locator(".rl-findings")).to_contain_text(f"for {result['query']} in trial 1.")
        navigate_to(page, "Overview")
        expect(page.locator(".rl-headline")).to_contain_text("finds the right person")
        navigate_to(page, "Queries")
        expect(page.locator(".rl-findings")).to_contain_text(f"for {result['query']} in trial 1.")

        page.get_by_placeholder("Label").fill(result.person)
        page.keyboard.press("Enter")
        assert_list_length(page, 1)
        select_option(page, "Dataset", api.summary(tmp_path, runs=["lettered"])[0]["dataset"])
        assert_list_length(page, 4)
        expect(page.locator(".rl-filters")).to_have_count(0)
        for person_text, query in ("bo", "b"), ("0523", "c"), ("Person 7", "d"), ("ann", "f523"):
            page.get_by_placeholder("Label").fill(person_text)
            page.keyboard.press("Enter")
            expect(page.locator(".rl-findings")).to_contain_text(f"for {query} in")
            assert_list_length(page, 1)
