import json
import re

import numpy as np
from playwright.sync_api import expect

from core import api
from core.analysis.open_set.probes import build_probes
from core.analysis.open_set.result import OpenSetResult
from core.analysis.open_set.thresholds import OperatingPoint, compute_outcome_rates
from core.workspace.workspace import Workspace
from dashboard.report import write_report
from tests.browser import download_text, navigate_to, open_url, select_option, wait_until_idle


def drag_handle(page, name, pixels):
    """Drag without releasing the mouse button."""
    handle = page.get_by_role("slider", name=f"{name} threshold").locator("text")
    handle.hover()
    box = handle.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2 + pixels, box["y"] + 5, steps=3)


def get_risks(page):
    return [float(handle.get_attribute("data-risk")) for handle in page.locator(".rl-operating-point .rl-handle").all()]


def assert_outcome_counts(page, probes, non_mated_fraction):
    """Return the handles' thresholds, which their labels round to at most four digits."""
    thresholds = [probes.scale.convert_units(risk) for risk in get_risks(page)]
    labels = page.locator(".rl-operating-point .rl-handle text").all_text_contents()
    assert all(len(label.lstrip("-0.").replace(".", "")) <= 4 for label in labels)
    np.testing.assert_allclose(list(map(float, labels)), thresholds, rtol=0.005)
    expected = compute_outcome_rates(probes, OperatingPoint(*get_risks(page)), non_mated_fraction)
    counts = [int(text.replace(",", "")) for text in page.locator("[data-outcome] b").all_text_contents()]
    np.testing.assert_allclose(counts, [1000 * rate.value for rate in expected.values()], atol=0.5001)
    return thresholds


def test_handles_update_the_counts_the_url_and_the_saved_rule(page, dashboard_url, shared_workspace):
    probes = build_probes(Workspace(shared_workspace).get_run("histogram"), "score")
    open_url(page, f"{dashboard_url}/decide?decider=histogram&cut_on=score&false_alarms=5%25&strangers=0.2")
    record = api.decide("histogram", shared_workspace, by="score", false_alarms=0.05)
    expect(page.locator(".rl-headline")).to_have_text(record["findings"][0])
    expect(page.locator("[data-outcome]")).to_have_count(5)
    for selector in ".rl-headline", ".rl-operating-point-panel .rl-note", "[data-rate=tpir]", ".rl-size svg":
        expect(page.locator(selector)).to_contain_text(f"{record['found']:.1%}")
    expect(page.get_by_test_id("stMultiSelect")).to_have_count(0)
    assert assert_outcome_counts(page, probes, 0.2) == [record["threshold"], record["reject_threshold"]]

    drag_handle(page, "Accept", -40)
    dragged_thresholds = assert_outcome_counts(page, probes, 0.2)
    assert dragged_thresholds[0] != record["threshold"]
    page.mouse.up()
    page.wait_for_function("location.search.includes('accept=')")
    open_url(page, page.url)
    expect(page.locator("[data-outcome]")).to_have_count(5)
    assert assert_outcome_counts(page, probes, 0.2) == dragged_thresholds
    wait_until_idle(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="This rule as JSON").click()
    rule = json.loads(download.value.path().read_text())
    assert [rule["accept"], rule["reject"]] == dragged_thresholds


def test_dragged_point_sets_the_target_and_survives_another_run_and_a_reload_of_another_page(page, dashboard_url):
    open_url(page, f"{dashboard_url}/decide?decider=histogram&cut_on=doubt")
    handle, headline = page.get_by_role("slider", name="Accept threshold"), page.locator(".rl-headline")
    initial_threshold = handle.get_attribute("data-risk")
    drag_handle(page, "Accept", 200)
    page.mouse.up()
    expect(headline).not_to_contain_text("at 1% false alarms")
    rule = json.loads(download_text(page, "This rule as JSON"))
    target = f"{100 * rule['false_alarms']:.4g}%"
    expect(headline).to_contain_text(f" {target} ")
    expect(page.get_by_role("combobox", name="False alarms")).to_have_value(target)
    accepted_percent = page.locator(".rl-operating-point-panel .rl-note").inner_text().split()[2].removesuffix("%")
    assert abs(float(accepted_percent) - 100 * rule["false_alarms"]) < 0.11

    select_option(page, "Algorithm", "words")
    expect(headline).to_contain_text(re.compile(f"words .* {target} "))
    wait_until_idle(page)
    select_option(page, "Algorithm", "histogram")
    expect(headline).to_contain_text("histogram")
    navigate_to(page, "Study")
    page.wait_for_function("location.pathname === '/study' && location.search.includes('accept=')")
    open_url(page, page.url)
    navigate_to(page, "Decide")
    expect(handle).to_have_attribute("data-risk", str(rule["accept"]))
    wait_until_idle(page)
    select_option(page, "False alarms", "1%")
    expect(handle).to_have_attribute("data-risk", initial_threshold)
    wait_until_idle(page)
    select_option(page, "False alarms", "50%")
    expect(headline).to_contain_text(re.compile("cannot run unattended: .* but accepts 50% of strangers"))


def test_gallery_size_control_equals_the_command(page, dashboard_url, shared_workspace):
    open_url(page, f"{dashboard_url}/decide?decider=histogram&false_alarms=5%25&queries_per_day=20000")
    handle = page.get_by_role("slider", name="Gallery size")
    handle.press("ArrowLeft")
    size = int(handle.get_attribute("aria-valuetext"))
    record = api.decide("histogram", shared_workspace, false_alarms=0.05, gallery_size=size, queries_per_day=20000)
    expect(page.locator(".rl-headline")).to_have_text(record["findings"][0])
    page.wait_for_function(f"location.search.includes('gallery_size={size}')")
    open_url(page, page.url)
    expected = [f"{record[key]:.1%}" for key in ("found", "fnir", "false_alarms", "rank1")]
    expected += [f"{record['per_day'][key]['count']:,.0f}" for key in ("false_alarms", "reviews")]
    expect(page.locator("[data-rate] b")).to_have_text(expected)
    assert json.loads(download_text(page, "This rule as JSON"))["accept"] == record["threshold"]
    page.get_by_role("button", name="Back to the tested gallery").click()
    expect(page.locator("[data-outcome]")).to_have_count(5)


def test_report_handles_are_interactive(page, shared_workspace, tmp_path):
    write_report(tmp_path / "report.html", shared_workspace, runs=["histogram"], sections=["decide"])
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("[data-outcome]")).to_have_count(5)
    probes = OpenSetResult(Workspace(shared_workspace).get_run("histogram")).probes
    initial_thresholds = assert_outcome_counts(page, probes, 0.5)
    page.get_by_role("slider", name="Share of strangers").fill("90")
    drag_handle(page, "Accept", 60)
    assert assert_outcome_counts(page, probes, 0.9)[0] > initial_thresholds[0]
