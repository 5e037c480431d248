import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from core import api
from tests.browser import (
    download_text,
    navigate_to,
    open_url,
    press_handle,
    select_option,
    serve_dashboard,
    wait_until_idle,
)
from tests.chart_assertions import assert_bands, get_traces
from tests.command_line import run_command

MARKUP_NAMES = ["<img src=x>", "**a**", "=1+1", "</script>$x$"]
HEADLINES = {
    "Ambiguity": "Ambiguity by",
    "Queries": " person ",
    "Compare": "words",
    "Mistakes": "words ",
    "Dataset": "have many look-alikes",
    "Model": " spoke ",
    "Overview": "finds the right person first",
}


def make_labeled_distances(seed=0):
    person_ids = np.arange(30)
    return {
        "distmat": np.random.default_rng(seed).random((30, 30)) - np.eye(30) / 2,
        "q_pids": person_ids,
        "g_pids": person_ids,
    }


@pytest.mark.parametrize("measure", ["colour", "batch-margin", "absolute"])
def test_every_page_has_its_headline(page, dashboard_url, measure):
    open_url(page, f"{dashboard_url}/?measure={measure}&sweep=true")
    for title, headline in HEADLINES.items():
        navigate_to(page, title)
        expect(page.locator(".rl-headline")).to_contain_text(headline)
        expect(page.locator(".rl-badge")).to_contain_text("Synthetic")
        wait_until_idle(page)


def test_overview_chart_and_downloads_match_the_summary(page, dashboard_url, shared_workspace):
    open_url(page, dashboard_url)
    records = sorted(api.summary(shared_workspace), key=lambda record: -record["cmc"][0])
    curves = [record[key] for key in ("cmc", "weighted_cmc") for record in records]
    np.testing.assert_allclose([trace["y"] for trace in get_traces(page)], curves, atol=1e-6)
    table = pd.read_csv(io.StringIO(download_text(page, "CSV")), index_col="run")
    assert table.rank_1.to_dict() == pytest.approx({record["name"]: record["cmc"][0] for record in records})
    assert ElementTree.fromstring(download_text(page, page.locator(".modebar-btn"))).tag.endswith("svg")


def test_open_page_tracks_added_and_removed_runs(page, example, tmp_path):
    with serve_dashboard(tmp_path / "new") as url:
        open_url(page, f"{url}/ambiguity")
        expect(page.get_by_text("There are no results yet")).to_be_visible()
        assert not (tmp_path / "new").exists()
        for name, seed in ("one", 0), ("two", 1):
            command = "run", example, "-a", "histogram", "--name", name, "--seed", seed
            assert run_command(*command, "--workspace", tmp_path / "new").returncode == 0
            assert_bands(page, api.summary(tmp_path / "new"))
        expect(page.locator(".rl-notice")).to_contain_text("not all tested on the same splits")
        navigate_to(page, "Compare")
        expect(page.locator(".rl-headline")).to_contain_text("they share no split")
        navigate_to(page, "Ambiguity")
        api.remove("one", tmp_path / "new")
        assert_bands(page, api.summary(tmp_path / "new"))
        api.remove("two", tmp_path / "new")
        expect(page.get_by_text("There are no results yet")).to_be_visible()
        wait_until_idle(page)


def test_pages_handle_an_upload_without_images(page, tmp_path):
    np.savez(tmp_path / "mine.npz", **make_labeled_distances())
    (tmp_path / "broken.npz").write_text("not an archive")
    with serve_dashboard(tmp_path / "new") as url:
        for name, selector in ("broken.npz", ".rl-notice"), ("mine.npz", ".rl-headline:has-text('finds')"):
            open_url(page, f"{url}/upload")
            with page.expect_response("**/upload_file/**"):
                page.locator("input[type=file]").first.set_input_files(tmp_path / name)
            if name == "mine.npz":
                page.get_by_role("button", name="Start").click()
            expect(page.locator(selector)).to_contain_text(name.split(".")[0])
        expected_headlines = {
            "Ambiguity": "no hue ambiguity",
            "Queries": " puts person ",
            "Dataset": "too few pictures of each person",
            "Model": "looks inside",
        }
        for title, headline in expected_headlines.items():
            navigate_to(page, title)
            expect(page.locator(".rl-headline")).to_contain_text(headline)
            wait_until_idle(page)
        open_url(page, f"{url}/ambiguity?measure=margin")
        assert_bands(page, api.summary(tmp_path / "new", measure="margin"))


def test_run_names_are_escaped_everywhere(page, tmp_path):
    names = {"query_names": [f"<img src=x>{n}" for n in range(30)], "gallery_names": [f"=1+{n}" for n in range(30)]}
    for seed, name in enumerate(MARKUP_NAMES):
        api.import_results(make_labeled_distances(seed) | names, name=name, workspace=tmp_path)

    def assert_names_escaped(selector):
        for name in MARKUP_NAMES:
            expect(page.locator(selector).filter(has_text=name).first).to_be_attached()
        expect(page.locator("img[src=x]")).to_have_count(0)

    with serve_dashboard(tmp_path) as url:
        open_url(page, f"{url}/?measure=margin")
        for selector in ".rl-table td", ".legendtext", "[data-testid=stMultiSelect]":
            assert_names_escaped(selector)
        assert "'=1+1" in download_text(page, "CSV")
        assert r"\textless{}img src=x\textgreater{}" in download_text(page, "LaTeX")
        navigate_to(page, "Ambiguity")
        assert_names_escaped(".rl-bands td")
        chart = ElementTree.fromstring(download_text(page, page.get_by_role("button", name="SVG").last))
        assert set(MARKUP_NAMES) <= set(chart.itertext())
        navigate_to(page, "Queries")
        assert_names_escaped(".rl-search strong")
        navigate_to(page, "Mistakes")
        for name in MARKUP_NAMES:
            select_option(page, "Algorithm", name)
            expect(page.locator(".rl-headline")).to_contain_text(name)
        expect(page.locator("img[src=x]")).to_have_count(0)
        wait_until_idle(page)
        page.get_by_role("button", name="Share a report").click()
        (tmp_path / "report.html").write_text(download_text(page, "Download the report"))
    page.goto("about:blank")
    page.goto((tmp_path / "report.html").as_uri())
    for selector in ".rl-table td", ".legendtext", ".rl-bands td":
        assert_names_escaped(selector)


@pytest.mark.parametrize("include_images", [False, True])
def test_report_is_interactive_offline(page, shared_workspace, tmp_path, include_images):
    report, requests, flags = tmp_path / "report.html", [], ["--pictures"] if include_images else []
    assert run_command("report", report, "--top-m", 3, *flags, "--workspace", shared_workspace).returncode == 0
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    assert_bands(page, api.summary(shared_workspace, top_m=3))
    page.locator("svg.ambiguity-histograms").scroll_into_view_if_needed()
    press_handle(page, 1)(-15)
    assert_bands(page, api.summary(shared_workspace, top_m=3, high=0.65))
    np.testing.assert_allclose(
        get_traces(page)[0]["y"], max(r["cmc"] for r in api.summary(shared_workspace)), atol=1e-6
    )
    assert ("data:image/jpeg;base64,/9j/" in report.read_text()) == include_images == (page.locator("img").count() > 0)
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]


def test_measure_fallback_shows_a_notice(page, tmp_path):
    api.import_results({"distmat": [[1, 2, 3], [2, 1, 4], [2, 5, 3]]}, diagonal=True, workspace=tmp_path)
    with serve_dashboard(tmp_path) as url:
        open_url(page, f"{url}/ambiguity?measure=doubt")
        expect(page.locator(".rl-notice")).to_contain_text("too few to calibrate doubt, so margin stands in")
        expect(page.locator("svg.ambiguity-histograms")).to_contain_text("Ambiguity, by margin")
