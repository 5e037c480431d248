"""A workspace with more runs than a chart displays, long names, mismatched splits and unpairable results."""

import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from core import api
from tests.browser import download_text, navigate_to, open_url, select_option, serve_dashboard, wait_until_idle
from tests.chart_assertions import get_traces

BEST_NAME = "é人_" + "resnet50_ibn_" * 4 + "ep120"
PERSON_IDS = np.arange(40)


def make_features(correct_count):
    """Return features for which exactly the first `correct_count` of 40 queries are correct at rank 1."""
    gallery = np.eye(40)
    queries = gallery + np.roll(gallery, 1, axis=1) * np.where(correct_count > PERSON_IDS, 0.5, 2)[:, None]
    return {"query_f": queries, "gallery_f": gallery, "q_pids": PERSON_IDS, "g_pids": PERSON_IDS}


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("many-runs")
    for seed, name in enumerate(["left", "right"]):
        api.import_results(
            {"distmat": np.random.default_rng(seed).random((9, 9))}, diagonal=True, name=name, workspace=workspace
        )
    api.import_results(make_features(36), name=BEST_NAME, workspace=workspace)
    for correct_count in range(20, 27):
        api.import_results(make_features(correct_count), name=f"run{correct_count}", workspace=workspace)
    splits = workspace / "half.csv"
    splits.write_text("trial,person\n" + "".join(f"1,{person}\n" for person in range(10, 40)))
    api.import_results(make_features(30), name="subset", splits=splits, workspace=workspace)
    api.import_results(make_features(4), name="batch", rerank=True, workspace=workspace)
    with serve_dashboard(workspace) as url:
        yield workspace, url


def test_leaderboard_lists_all_runs_and_charts_note_truncation(page, server):
    workspace, url = server
    open_url(page, f"{url}/?measure=margin")
    expect(page.locator(".rl-headline")).to_contain_text(f"{BEST_NAME} is best: it finds the right person first in 90%")
    names = page.locator(".rl-table td:first-child")
    expect(names).to_have_text(
        [BEST_NAME, "subset", *(f"run{correct_count}" for correct_count in range(26, 19, -1)), "batch §"],
        use_inner_text=True,
    )
    expect(page.get_by_text("This shows the best 5 of 10 runs.")).to_be_visible()
    expect(page.get_by_text("batch uses all queries together (marked §)")).to_be_visible()
    assert {trace["name"] for trace in get_traces(page)} == {BEST_NAME, "subset", "run26", "run25", "run24"}
    expect(page.locator(".rl-table th").last).to_be_in_viewport(ratio=1)

    api.import_results(make_features(2), name="late", workspace=workspace)
    expect(names.filter(has_text="late")).to_be_visible()
    expect(page.locator(".legendtext", has_text="late")).to_be_visible()
    api.remove("late", workspace)


def test_downloads_include_their_configuration(page, server):
    open_url(page, f"{server[1]}/ambiguity?measure=margin&low=0.33&high=0.66")
    warning = page.locator(".rl-notice").first.inner_text()
    assert "not like for like" in warning and "subset" in warning
    content = download_text(page, "CSV")
    assert content.startswith("\N{BYTE ORDER MARK}")
    row = pd.read_csv(io.StringIO(content)).iloc[0]
    assert (row.run, row.measure, row.low_threshold, row.high_threshold) == (BEST_NAME, "margin", 0.33, 0.66)
    assert (row.protocol, row.notes) == (api.summary(server[0], runs=[BEST_NAME])[0]["protocol_name"], warning)
    svg_text = " ".join(ElementTree.fromstring(download_text(page, "SVG")).itertext())
    assert all(text in svg_text for text in ("0.33 and 0.66", "Measure: margin", "not like for like"))

    navigate_to(page, "Compare")
    select_option(page, "Algorithm A", "run20")
    expect(page.locator(".rl-headline")).to_contain_text("run20")
    wait_until_idle(page)
    assert "A is run20 and B is run26." in pd.read_csv(io.StringIO(download_text(page, "CSV"))).notes[0]
    svg_text = " ".join(ElementTree.fromstring(download_text(page, page.locator(".modebar-btn").first)).itertext())
    assert "A is run20" in svg_text and "0.33 and 0.66" in svg_text


def test_pages_have_no_horizontal_overflow_on_mobile(page, server):
    page.set_viewport_size({"width": 390, "height": 800})
    for name in "", "ambiguity", "queries", "compare":
        open_url(page, f"{server[1]}/{name}?measure=margin")
        expect(page.locator(".rl-headline")).to_contain_text(BEST_NAME if name != "queries" else "person ")
        assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth - main.clientWidth") == 0


def test_compare_explains_unpairable_diagonal_imports(page, server):
    open_url(page, f"{server[1]}/compare?a=left&right=maybe&measure=taste")
    expect(page.locator(".rl-headline")).to_contain_text("left and right came in with --diagonal")
    expect(page.locator(".rl-notice")).to_contain_text("measure “taste”")
    expect(page.get_by_test_id("stMultiSelect")).to_have_count(0)
