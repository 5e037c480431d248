import re

import numpy as np
import pytest
from playwright.sync_api import expect

from core import api
from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.measures import MEASURES
from core.analysis.bands import compute_tercile_thresholds
from tests.browser import get_slider, navigate_to, open_url, press_handle, select_option, wait_until_idle
from tests.chart_assertions import assert_bands, get_traces
from tests.command_line import read_summary


def test_each_control_updates_the_plotted_values(page, dashboard_url, shared_workspace):
    open_url(page, f"{dashboard_url}/ambiguity")
    assert_bands(page, api.summary(shared_workspace))
    options = {}
    key_presses = [
        ("M (answers", "ArrowLeft", {"top_m": 4}),
        ("Stripes", "ArrowRight", {"stripes": 7}),
        ("Low threshold", "PageUp", {"low": 0.5}),
        ("High threshold", "PageDown", {"high": 0.7}),
    ]
    for label, key, change in key_presses:
        before, options = api.summary(shared_workspace, **options), options | change
        assert [r["bands"] for r in before] != [r["bands"] for r in api.summary(shared_workspace, **options)]
        page.get_by_role("slider", name=label).press(key)
        assert_bands(page, api.summary(shared_workspace, **options))
    page.get_by_test_id("stMultiSelect").get_by_role("combobox").press("Backspace")
    best_records = sorted(api.summary(shared_workspace), key=lambda record: -record["cmc"][0])[:2]
    assert_bands(page, api.summary(shared_workspace, runs=[record["name"] for record in best_records], **options))


def test_each_measure_has_default_thresholds(page, dashboard_url, shared_workspace):
    open_url(page, f"{dashboard_url}/ambiguity")
    for measure in list(MEASURES)[::-1]:
        select_option(page, "Ambiguity measure", measure)
        assert_bands(page, api.summary(shared_workspace, measure=measure))
        wait_until_idle(page)


def test_threshold_presets(page, dashboard_url, shared_workspace, runs):
    open_url(page, f"{dashboard_url}/ambiguity")
    page.get_by_role("button", name="Three equal groups").click()
    low, high = compute_tercile_thresholds(runs, AmbiguityConfig.create())
    assert_bands(page, api.summary(shared_workspace, low=low, high=high))
    page.get_by_role("button", name="Paper’s thresholds").click()
    assert_bands(page, api.summary(shared_workspace))


def test_drag_renders_in_the_browser_and_syncs_on_release(page, dashboard_url, shared_workspace):
    sent_frames = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sent_frames.append(frame)))
    open_url(page, f"{dashboard_url}/ambiguity")
    expected = {steps: read_summary(shared_workspace, "--low", (40 + steps) / 100) for steps in (9, 21)}
    drag_handle = press_handle(page, 0)
    before = len(sent_frames)
    page.on("request", lambda request: sent_frames.append(request))
    for steps, records in expected.items():
        drag_handle(steps)
        assert_bands(page, records)
    assert 0 < before == len(sent_frames)
    page.mouse.up()
    expect(page).to_have_url(re.compile("low=0.61"))
    expect(page.get_by_test_id("stSidebar")).to_contain_text("low up to 0.61")
    assert_bands(page, expected[21])


def test_band_and_bar_clicks_list_their_queries(page, dashboard_url, shared_workspace):
    open_url(page, f"{dashboard_url}/ambiguity")
    table = api.queries(shared_workspace, runs=["plain"])
    medium_queries = table[table.band == "medium"]
    page.locator("td[data-band=medium]").nth(2).click()
    expect(page.get_by_text(f"plain: {len(medium_queries)} searches with medium ambiguity")).to_be_visible()
    expect(page.locator(".rl-choice figure").first).to_have_attribute(
        "title", medium_queries["query"][medium_queries.ambiguity.idxmax()]
    )

    bar = page.locator(".rl-bar").nth(8)
    count = bar.get_attribute("data-count")
    bar.click()
    expect(page.get_by_text(f"words: {count} searches with ambiguity from")).to_be_visible()
    expect(page.locator(".rl-choice")).to_have_count(int(count))
    name = page.locator(".rl-choice figure").first.get_attribute("title")
    page.locator(".rl-choice").first.click()
    expect(page.locator(".rl-findings")).to_contain_text(f"for {name} in trial")


def test_state_survives_navigation_and_a_pasted_url(page, browser, dashboard_url, shared_workspace):
    open_url(page, f"{dashboard_url}/ambiguity?m=3&stripes=10&low=0.5&high=0.7&runs=words&striped=true")
    records = api.summary(shared_workspace, runs=["words"], top_m=3, stripes=10, low=0.5, high=0.7)
    assert_bands(page, records)
    navigate_to(page, "Queries")
    third = page.locator(".rl-choice").nth(2)
    name = third.locator("figure").get_attribute("title")
    third.click()
    expect(page.locator(".rl-findings")).to_contain_text(name)
    expect(page).to_have_url(re.compile(name[-8:]))
    with browser.new_context() as context:
        new_page = context.new_page()
        open_url(new_page, page.url)
        expect(new_page.locator(".rl-headline")).to_have_text(page.locator(".rl-headline").inner_text())
        assert get_traces(new_page) == get_traces(page)
        navigate_to(new_page, "Ambiguity")
        assert_bands(new_page, records)


def test_boxplot_values_reproduce_the_ambiguity(page, dashboard_url, shared_workspace):
    open_url(page, f"{dashboard_url}/queries?runs=plain&m=4&stripes=3&striped=true")
    page.get_by_role("button", name="Lowest AR").click()
    lowest = (
        api.queries(shared_workspace, runs=["plain"], top_m=4, stripes=3)
        .sort_values("ambiguity", kind="stable")
        .iloc[0]
    )
    expect(page.locator(".rl-findings")).to_contain_text(f"{lowest['query']} in trial {lowest.trial}")
    wait_until_idle(page)
    hues = np.reshape(get_traces(page)[0]["y"], (4, 3))
    assert 1 - np.ptp(hues, axis=0).mean() / 256 == pytest.approx(lowest.ambiguity)
    expect(page.locator(".rl-search .rl-right")).to_have_attribute("title", lowest.true_match)


@pytest.mark.parametrize(
    "query_string",
    [
        "m=0&stripes=999&low=nan&high=1e9&measure=%00&list=x&within=9-",
        "dataset=gone&runs=removed&m=&low=%3Cb%3E&list=plain&within=900-2&listed=-4",
        "low=0.8&high=0.4&m=5&m=7&sweep=perhaps",
    ],
)
def test_stale_or_malformed_url_uses_the_defaults(page, dashboard_url, shared_workspace, query_string):
    open_url(page, f"{dashboard_url}/ambiguity?{query_string}")
    assert_bands(page, api.summary(shared_workspace))
    if "gone" in query_string:
        expect(page.locator(".rl-notice")).to_contain_text("dataset “gone”, runs “removed”")


def test_url_with_an_unknown_query_shows_a_notice(page, dashboard_url):
    open_url(page, f"{dashboard_url}/queries?query=nobody.png&trial=x&page=99&order=7&by=none")
    expect(page.locator(".rl-notice").last).to_contain_text("no search for “nobody.png”")


def test_concurrent_sessions_are_isolated(browser, dashboard_url, shared_workspace):
    contexts = [browser.new_context() for _ in range(3)]
    pages = [context.new_page() for context in contexts]
    for index, page in enumerate(pages):
        open_url(page, f"{dashboard_url}/ambiguity?m={2 + 2 * index}&stripes={1 + index}")
    for label in "M (answers", "Stripes":
        for page in pages:
            get_slider(page, label).press("ArrowRight")
    for index, page in enumerate(pages):
        assert_bands(page, api.summary(shared_workspace, top_m=3 + 2 * index, stripes=2 + index))
        contexts[index].close()
