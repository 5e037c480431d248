"""Helpers that serve a workspace and drive its dashboard in Chromium."""

import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import TimeoutError as PlaywrightTimeoutError
from playwright.sync_api import expect, sync_playwright

from tests.command_line import find_free_port, start_command

expect.set_options(timeout=30_000)

_CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]


@contextmanager
def serve_dashboard(workspace, *options, command="serve", port=None, **popen_options):
    """Yield the dashboard's URL."""
    port = port or find_free_port()
    with start_command(
        command, "--workspace", workspace, "--port", port, *options, stderr=subprocess.DEVNULL, **popen_options
    ) as server:
        try:
            assert server.stdout.readline().startswith("ReID Lens is at")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@contextmanager
def launch_chromium():
    """Yield the system's Chromium, or else Playwright's, or None."""
    with sync_playwright() as playwright:
        installed_paths = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
        path = next(installed_paths, playwright.chromium.executable_path)
        yield playwright.chromium.launch(executable_path=path, args=_CHROMIUM_FLAGS) if Path(path).exists() else None


def open_url(page, url):
    page.goto(url)
    expect(page.locator(".rl-headline, .rl-section, .rl-notice").first).to_be_visible()
    wait_until_idle(page)


def visit_and_reload(page):
    """Yield twice: for the current session, and for a new one at the same URL, which must show no notice."""
    yield
    wait_until_idle(page)
    open_url(page, page.url)
    yield
    expect(page.locator(".rl-notice")).to_have_count(0)


def wait_until_idle(page):
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")
    expect(page.get_by_test_id("stException")).to_have_count(0)


def navigate_to(page, title):
    page.get_by_test_id("stTopNavLink").filter(has_text=title).first.click()


def get_slider(page, label):
    return page.get_by_test_id("stSlider").filter(has_text=label).get_by_role("slider")


def select_option(page, label, option):
    """Retry, because a rerun closes an open menu."""
    menu = page.get_by_test_id("stSelectbox").filter(has_text=label).first.get_by_role("combobox")
    menu_item = page.get_by_role("option", name=option, exact=True)
    for _ in range(5):
        menu.click()
        with suppress(PlaywrightTimeoutError):
            return menu_item.click(timeout=5000)
        page.keyboard.press("Escape")
    raise AssertionError(f"Selectbox {label!r} has no option {option!r}")


def download_text(page, button):
    """`button` is a locator or a button's name. A byte order mark is retained."""
    with page.expect_download() as download:
        (page.get_by_role("button", name=button).first if isinstance(button, str) else button).click()
    return download.value.path().read_text("utf-8")


def press_handle(page, handle_index):
    """Press a threshold's handle, and return a function that drags it by a number of hundredths."""
    box = page.locator("svg.ambiguity-histograms .rl-handle").nth(handle_index).locator("text").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    pixels_per_step = (page.locator("svg.ambiguity-histograms").bounding_box()["width"] - 32) / 100
    page.mouse.move(x, y)
    page.mouse.down()
    return lambda steps: page.mouse.move(x + steps * pixels_per_step, y)
