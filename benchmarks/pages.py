"""Dashboard latency in Chromium, from an input event to the frame that displays its result."""

import itertools
import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page

from benchmarks.timing import Timing, print_header, print_row, time_call
from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.measures import MEASURES
from core.analysis.comparison.head_to_head import HeadToHead
from core.analysis.queries import QueryResult
from core.formatting.findings import format_prediction_finding
from core.workspace.workspace import Workspace
from dashboard.charts import curves
from dashboard.charts.context import PageContext
from dashboard.charts.interactive import build_band_chart_data
from dashboard.charts.query import plot_stripe_values
from tests.browser import get_slider, launch_chromium, press_handle, serve_dashboard, wait_until_idle
from tests.command_line import find_free_port

_CHART_PAGES = "ambiguity", "overview", "queries", "compare"
_CHART_SELECTOR = ".rl-live svg, .rl-rates, .js-plotly-plot .cartesianlayer"
_OBSERVE_REDRAW = """([selector, type]) => {
  const getMarkup = () => [...document.querySelectorAll(selector)].map((node) => node.innerHTML).join();
  const before = getMarkup();
  window.redrawLatency = new Promise((resolve) => addEventListener(type, (event) => {
    const getElapsed = () => performance.now() - event.timeStamp;
    const poll = () => {
      if (![before, ""].includes(getMarkup())) setTimeout(() => resolve(getElapsed()));
      else if (getElapsed() > 5000) resolve(null);
      else requestAnimationFrame(poll);
    };
    requestAnimationFrame(poll);
  }, { once: true, capture: true }));
}"""


def time_pages(title: str, workspace: Path, temp_directory: Path) -> None:
    """`workspace` must contain four runs of one dataset."""
    print_header(f"Pages: {title}")
    with serve_dashboard(workspace) as url, launch_chromium() as browser:
        markup = {
            name: [_read_markup(browser, _build_url(url, name, top_m)) for top_m in (8, 9)] for name in _CHART_PAGES
        }
    with (
        serve_dashboard(workspace) as url,
        _serve_baseline_pages(workspace, temp_directory, markup) as baseline_url,
        launch_chromium() as browser,
    ):
        for name in _CHART_PAGES:
            with open_page(browser, f"{baseline_url}/?page={name}") as (page, baseline_load_timing):
                baseline = "static page", _time_slider(page, "M (answers")
                if name == "ambiguity":
                    menu_baseline = _time_measure_selection(page)
            with open_page(browser, _build_url(url, name, 5)) as (page, load_timing):
                print_row(f"{name.capitalize()}: first charts", load_timing, "static page", baseline_load_timing)
                print_row(f"{name.capitalize()}: change M", _time_slider(page, "M (answers"), *baseline)
                if name == "ambiguity":
                    _time_other_controls(page, baseline, menu_baseline)
                    _time_analysis(workspace, baseline)
        with open_page(browser, f"{url}/queries", ".rl-search") as (page, load_timing):
            print_row("Queries: first candidates", load_timing, "static page", baseline_load_timing)
            step_timing = time_redraw(page, lambda: page.keyboard.press("ArrowRight"), "keydown", 9, ".rl-search")
            print_row("Queries: the next query", step_timing, *baseline)
        for name in "mistakes", "decide", "study", "dataset", "model":
            with open_page(browser, f"{url}/{name}", ".rl-headline") as (page, load_timing):
                print_row(f"{name.capitalize()}: first content", load_timing, "static page", baseline_load_timing)


def _build_url(url: str, name: str, top_m: int) -> str:
    return f"{url}/{name.removeprefix('overview')}?m={top_m}&striped=true"


def _read_markup(browser: Browser, url: str) -> str:
    """Read a page's text, tables and images, so that the baseline page displays the same content."""
    with open_page(browser, url) as (page, _):
        wait_until_idle(page)
        blocks = page.get_by_test_id("stMain").locator("[data-testid=stHtml], .rl-host:not(.rl-live)")
        return "".join(blocks.evaluate_all("blocks => blocks.map((block) => block.innerHTML)"))


def _time_other_controls(page: Page, baseline: tuple[str, Timing], menu_baseline: Timing) -> None:
    print_row("Ambiguity: change stripes", _time_slider(page, "Stripes"), *baseline)
    move_handle, offsets = press_handle(page, 0), itertools.count(1)
    timing = time_redraw(page, lambda: move_handle(next(offsets)), "pointermove", 20)
    print_row("Ambiguity: a move of a drag", timing, *baseline)
    page.mouse.up()
    print_row("Ambiguity: change the measure", _time_measure_selection(page), "static page, by a menu", menu_baseline)
    algorithms = page.get_by_test_id("stMultiSelect").get_by_role("combobox")
    timing = time_redraw(page, lambda: algorithms.press("Backspace"), "keydown", 3)
    print_row("Ambiguity: drop an algorithm", timing, *baseline)


def _time_analysis(workspace: Path, baseline: tuple[str, Timing]) -> None:
    runs, top_m_values = Workspace(workspace).list_runs(), itertools.count(7)

    def run_analysis() -> None:
        context = PageContext(runs, AmbiguityConfig.create(top_m=next(top_m_values)), runs)
        build_band_chart_data(context)
        format_prediction_finding(runs[0], context.config)

    print_row("Ambiguity: the analysis behind a change", time_call(run_analysis, repeats=9), *baseline)


def _time_measure_selection(page: Page) -> Timing:
    measures, combobox = iter(list(MEASURES)[1:]), page.get_by_role("combobox", name="Ambiguity measure")

    def select_measure() -> None:
        combobox.press("ArrowDown")
        page.get_by_role("option", name=next(measures), exact=True).click()

    return time_redraw(page, select_measure, "pointerup", len(MEASURES) - 1)


def _time_slider(page: Page, label: str) -> Timing:
    return time_redraw(page, lambda: get_slider(page, label).press("ArrowRight"), "keydown", 9)


def time_redraw(
    page: Page, action: Callable[[], None], event: str, repeats: int, selector: str = _CHART_SELECTOR
) -> Timing:
    milliseconds = []
    for _ in range(repeats):
        wait_until_idle(page)
        page.wait_for_timeout(200)
        page.evaluate(_OBSERVE_REDRAW, [selector, event])
        action()
        milliseconds.append(page.evaluate("window.redrawLatency"))
    return Timing(statistics.median(filter(None, milliseconds)) / 1000)  # None means that no chart changed


@contextmanager
def open_page(browser: Browser, url: str, selector: str = _CHART_SELECTOR) -> Iterator[tuple[Page, Timing]]:
    """Open `url` in a new browser context with an empty cache, and time it until `selector` matches."""
    with browser.new_context(viewport={"width": 1440, "height": 1000}) as context:
        page, start_time = context.new_page(), time.perf_counter()
        page.goto(url, wait_until="commit")
        page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
        yield page, Timing(time.perf_counter() - start_time)


@contextmanager
def _serve_baseline_pages(workspace: Path, temp_directory: Path, markup: dict[str, list[str]]) -> Iterator[str]:
    runs = Workspace(workspace).list_runs()
    contexts = [PageContext(runs, AmbiguityConfig.create(top_m=top_m), runs) for top_m in (8, 9)]
    figures = defaultdict(list)
    for context in contexts:
        figures["ambiguity"].append(build_band_chart_data(context))
        for name, figure in (
            ("overview", curves.plot_cmc(context)),
            ("queries", plot_stripe_values(context, [QueryResult(run, 0) for run in runs])),
            ("compare", curves.plot_differences(context, HeadToHead(*runs[:2], context.config, reference_run=runs[0]))),
        ):
            figures[name].append(json.loads(figure.to_json(validate=False)))
    (temp_directory / "figures.json").write_text(json.dumps({"figures": figures, "markup": markup}))
    port, script = find_free_port(), Path(__file__).with_name("baseline_page.py")
    flags = [f"--server.port={port}", "--server.address=127.0.0.1", "--logger.hideWelcomeMessage=false"]
    flags += ["--browser.gatherUsageStats=false", "--server.headless=true"]
    command = [sys.executable, "-u", "-m", "streamlit", "run", script, *flags, "--", temp_directory / "figures.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            next(line for line in server.stdout if "URL" in line)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
