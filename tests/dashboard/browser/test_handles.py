"""Keyboard and touch input on the threshold handles."""

import re

import pytest
from playwright.sync_api import expect

from core import api
from dashboard.report import write_report
from tests.browser import open_url, select_option, wait_until_idle
from tests.chart_assertions import assert_bands


def test_delayed_replies_drop_no_key_press_and_thresholds_are_per_measure(page, dashboard_url, shared_workspace):
    buffered_replies, is_buffering = [], False

    def handle_socket(socket):
        server = socket.connect_to_server()
        server.on_message(
            lambda reply: buffered_replies.append(lambda: socket.send(reply)) if is_buffering else socket.send(reply)
        )

    page.route_web_socket("**/_stcore/stream", handle_socket)
    open_url(page, f"{dashboard_url}/ambiguity")
    handle = page.get_by_role("slider", name="Low threshold")
    is_buffering = True
    for _ in range(10):  # each key press is followed by the reply to the previous one
        delayed_replies, buffered_replies[:] = buffered_replies[:], []
        handle.press("ArrowRight")
        page.wait_for_timeout(300)
        for send_reply in delayed_replies:
            send_reply()
    is_buffering = False
    for send_reply in buffered_replies:
        send_reply()
    expect(page).to_have_url(re.compile("low=0.5&"))
    assert_bands(page, api.summary(shared_workspace, low=0.5))

    select_option(page, "Ambiguity measure", "margin")
    assert_bands(page, api.summary(shared_workspace, measure="margin"))
    wait_until_idle(page)
    expect(page.get_by_test_id("stSlider")).to_have_count(0)
    select_option(page, "Ambiguity measure", "hue")
    assert_bands(page, api.summary(shared_workspace, low=0.5))


@pytest.mark.parametrize("target", ["dashboard", "report"])
def test_handle_follows_a_touch_drag(browser, dashboard_url, shared_workspace, tmp_path, target):
    url = f"{dashboard_url}/ambiguity?runs=plain"
    if target == "report":
        write_report(tmp_path / "report.html", shared_workspace, runs=["plain"])
        url = (tmp_path / "report.html").as_uri()
    with browser.new_context(viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        open_url(page, url) if target == "dashboard" else page.goto(url)
        grip = page.get_by_role("slider", name="High threshold").locator(".rl-grip")
        grip.scroll_into_view_if_needed()
        box, pixels_per_step = (
            grip.bounding_box(),
            (page.locator("svg.ambiguity-histograms").bounding_box()["width"] - 32) / 100,
        )
        cdp_session = context.new_cdp_session(page)
        for steps in range(0, 21, 2):
            point = {"x": box["x"] + 20 - steps * pixels_per_step, "y": box["y"] + 10 + steps}
            cdp_session.send(
                "Input.dispatchTouchEvent", {"type": "touchMove" if steps else "touchStart", "touchPoints": [point]}
            )
        assert_bands(page, api.summary(shared_workspace, runs=["plain"], high=0.6))
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_bars_are_keyboard_accessible(page, dashboard_url):
    open_url(page, f"{dashboard_url}/ambiguity?runs=plain")
    page.locator("[data-within='0-high']").focus()
    for key in "Tab", "ArrowRight", "ArrowRight", "Enter":
        page.keyboard.press(key)
    third_bar = page.locator(".rl-bar").nth(2)
    start, stop, count = re.findall(r"[\d.]+", third_bar.get_attribute("aria-label"))[:3]
    expect(page.get_by_text(f"plain: {count} searches with ambiguity from {start} to {stop}")).to_be_visible()
    expect(third_bar).to_be_focused()
