"""Page state across a server restart and changes of the workspace."""

import json
import re

from playwright.sync_api import expect

from core import api
from tests.browser import download_text, open_url, press_handle, select_option, serve_dashboard, wait_until_idle
from tests.chart_assertions import assert_bands
from tests.command_line import find_free_port
from tests.dashboard.browser.test_decide import drag_handle, get_risks


def read_decide_page(page):
    wait_until_idle(page)
    texts = page.locator(".rl-headline, .rl-findings, .rl-operating-point-panel, .rl-size-panel").all_inner_texts()
    return texts, get_risks(page), json.loads(download_text(page, "This rule as JSON"))


def read_ambiguity_page(page):
    wait_until_idle(page)
    return page.locator(".rl-headline, .rl-findings, .rl-bands").all_inner_texts(), download_text(page, "CSV")


def test_open_tabs_survive_a_restart_and_a_workspace_change(page, workspace_copy):
    port, ambiguity_page = find_free_port(), page.context.new_page()
    page.clock.install()
    with serve_dashboard(workspace_copy, port=port) as url:
        open_url(page, f"{url}/decide?dataset=Synthetic+pedestrians")
        select_option(page, "Algorithm", "plain")
        expect(page.locator(".rl-headline")).to_contain_text("plain")
        wait_until_idle(page)
        for name, pixels in ("Reject", -20), ("Accept", 90):
            drag_handle(page, name, pixels)
            page.mouse.up()
        expect(page.get_by_text("This threshold was set by hand")).to_be_visible()
        expected_decision = read_decide_page(page)
        assert expected_decision[-1]["run"] == "plain" and "lost=" not in page.url

        open_url(ambiguity_page, f"{url}/ambiguity?m=3&runs=plain&runs=histogram")
        ambiguity_page.get_by_test_id("stMultiSelect").get_by_role("combobox").press("Backspace")
        expect(ambiguity_page).not_to_have_url(re.compile("plain"))
        ambiguity_page.keyboard.press("Escape")
        press_handle(ambiguity_page, 0)(15)
        ambiguity_page.mouse.up()
        expect(ambiguity_page).to_have_url(re.compile("low=0.55"))
        expected_ambiguity = read_ambiguity_page(ambiguity_page)

    urls = {tab: tab.url for tab in (page, ambiguity_page)}
    for tab in urls:  # only a rerun on the new server restores the query string
        tab.evaluate("history.replaceState(null, '', location.pathname)")
    with serve_dashboard(workspace_copy, port=port):
        for tab, url in urls.items():
            expect(tab).to_have_url(url, timeout=60_000)
        assert read_decide_page(page) == expected_decision
        assert read_ambiguity_page(ambiguity_page) == expected_ambiguity
        ambiguity_page.get_by_role("button", name="Paper’s thresholds").click()
        assert_bands(ambiguity_page, api.summary(workspace_copy, runs=["histogram"], top_m=3))
        ambiguity_page.close()

        page.get_by_role("button", name="Share a report").click()
        page.get_by_label("Title", exact=True).fill("Gate trial")
        page.get_by_label("Your note").fill("Still typing")
        api.rename("words", "renamed", workspace=workspace_copy)
        page.clock.run_for(5000)  # longer than the polling interval
        html = download_text(page, "Download the report")
        headline = expected_decision[0][0]
        assert [text for text in ("<h1>Gate trial</h1>", "Still typing", "renamed", headline) if text not in html] == []

        downloads = []
        page.on("download", lambda download: downloads.append(download))
        page.get_by_role("dialog").get_by_role("button", name="Close").click()
        expect(page).not_to_have_url(re.compile("report="))
        expect(page.locator(".legendtext", has_text="renamed").first).to_be_attached()
        page.get_by_role("button", name="Share a report").click()
        expect(page).to_have_url(re.compile("report="))
        expect(page.get_by_label("Title", exact=True)).to_have_value("Gate trial")
        assert downloads == []
