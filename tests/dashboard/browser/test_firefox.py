"""The main path and both drags in Firefox. Selenium drives it, because Playwright cannot drive a stock ESR build."""

import json
import os
import shutil

import pytest
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from core import api

# These add to geckodriver's defaults, which disable updates, Safe Browsing and health reports.
PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "browser.download.alwaysOpenPanel": False,
    "browser.download.folderList": 2,  # use browser.download.dir
    "browser.region.network.url": "",
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,  # the dashboard's address is numeric
    "network.proxy.type": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.server": "",
    "toolkit.telemetry.unified": False,
}


@pytest.fixture
def firefox(tmp_path):
    """Downloads are saved in `tmp_path`. Both paths are explicit, so that Selenium downloads nothing."""
    browser_path, driver_path = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (browser_path and driver_path):
        pytest.skip("no Firefox: install it and geckodriver")
    options = FirefoxOptions()
    options.binary_location = browser_path
    options.add_argument("--headless")
    options.preferences.update(PREFERENCES | {"browser.download.dir": str(tmp_path)})
    environment = os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}  # enables services.settings.server in a release
    with Firefox(options, FirefoxService(driver_path, env=environment)) as driver:
        driver.set_window_size(1440, 1400)
        yield driver


def wait_until(driver, condition):
    return WebDriverWait(driver, 30, 0.1, [StaleElementReferenceException]).until(lambda _: condition())


def find_element(driver, selector, text=""):
    """Wait until the page is idle and has a visible match that contains `text`."""
    selector = f"body:has([data-test-script-state=notRunning]):not(:has([data-testid=stException])) {selector}"

    def find_match():
        return next((item for item in driver.find_elements(By.CSS_SELECTOR, selector) if text in item.text != ""), None)

    return wait_until(driver, find_match)


def navigate_to(driver, title):
    previous_headline = find_element(driver, ".rl-headline").text
    find_element(driver, "[data-testid=stTopNavLink]", title).click()
    wait_until(driver, lambda: find_element(driver, ".rl-headline").text != previous_headline)


def drag_handle(driver, name, pixels):
    handle = find_element(driver, f"[role=slider][aria-label='{name}'] text")
    driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", handle)
    ActionChains(driver).drag_and_drop_by_offset(handle, round(pixels), 0).perform()


def download_text(driver, label, path):
    find_element(driver, "button", label).click()
    wait_until(driver, lambda: path.exists() and path.stat().st_size and not any(path.parent.glob("*.part")))
    return path.read_text("utf-8")


def test_finding_pages_drags_and_report(firefox, dashboard_url, shared_workspace, tmp_path):
    (record,) = api.summary(shared_workspace, runs=["words"], high=0.65)
    finding = f"finds the right person first in {record['cmc'][0]:.0%}"
    firefox.get(f"{dashboard_url}/?runs=words")
    assert finding in find_element(firefox, ".rl-headline").text
    for title in "Queries", "Compare", "Mistakes", "Study", "Dataset", "Model", "Ambiguity":
        navigate_to(firefox, title)

    width = find_element(firefox, "svg.ambiguity-histograms").rect["width"]
    drag_handle(firefox, "High threshold", -0.15 * (width - 32))
    wait_until(firefox, lambda: "high=0.65" in firefox.current_url)
    for band, metrics in record["bands"].items():
        assert find_element(firefox, f"td[data-band={band}] b").text == str(metrics["count"])

    navigate_to(firefox, "Decide")
    handle_selector = "[aria-label='Accept threshold']"
    initial_text = find_element(firefox, handle_selector).get_attribute("aria-valuetext")
    drag_handle(firefox, "Accept threshold", 120)
    wait_until(firefox, lambda: "accept=" in firefox.current_url)
    threshold_text = find_element(firefox, handle_selector).get_attribute("aria-valuetext")
    rule = json.loads(download_text(firefox, "This rule as JSON", tmp_path / "rule.json"))
    assert float(initial_text) != float(threshold_text) == pytest.approx(rule["accept"], rel=5e-3)

    find_element(firefox, "button", "Share a report").click()
    download_text(firefox, "Download the report", report_path := tmp_path / "reidlens-report.html")
    firefox.get(report_path.as_uri())
    assert finding in firefox.find_element(By.CSS_SELECTOR, ".rl-opening").text
    wait_until(firefox, lambda: firefox.find_elements(By.CSS_SELECTOR, ".js-plotly-plot .scatterlayer path"))
