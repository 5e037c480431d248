"""Threshold selection and the Decide page."""

import statistics
import time
from pathlib import Path

from playwright.sync_api import Page

from benchmarks.inputs import write_dataset_features
from benchmarks.timing import Timing, print_header, print_row, time_command
from core import api
from tests.browser import launch_chromium, navigate_to, open_url, serve_dashboard

_FRAME_BUDGET = "a frame at 60 Hz", Timing(0.016)
_TIME_HANDLE_MOVES = """([chart, keys]) => {
  const handle = document.querySelector(`${chart} .rl-handle`);
  return Array.from({ length: 50 }, (_, index) => {
    const startTime = performance.now();
    handle.dispatchEvent(new KeyboardEvent("keydown", { key: keys[index % keys.length] }));
    document.querySelector(`${chart}-panel`).getBoundingClientRect();
    return performance.now() - startTime;
  });
}"""


def time_decisions(market: Path, workspace: Path) -> None:
    print_header("Decisions: 4 runs of Market-1501's size (synthetic)")
    for seed in range(4):
        model = write_dataset_features(market, workspace / "model.npz", 128, seed)
        api.import_results(model, dataset=market, name=f"model {seed}", workspace=workspace)
    summary = time_command("summary", "--run", "model 0", "--workspace", workspace)
    timing = time_command("decide", "model 0", "--workspace", workspace)
    print_row("`reidlens decide`", timing, "`reidlens summary`", summary)
    time_decide_page(workspace)


def time_decide_page(workspace: Path) -> None:
    """Start from the Study page, which loads the app but no run's results."""
    with serve_dashboard(workspace) as url, launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 1000})
        open_url(page, f"{url}/study")
        print_row("Decide: first render", _time_first_render(page), "the limit", Timing(2))
        page.wait_for_selector(".rl-size .rl-handle", state="attached")
        for name, chart, keys in (
            ("a", ".rl-operating-point", ["ArrowRight"]),
            ("the gallery-size", ".rl-size", ["Home", "End"]),
        ):
            move_timing = Timing(statistics.median(page.evaluate(_TIME_HANDLE_MOVES, [chart, keys])) / 1000)
            print_row(f"Decide: a move of {name} handle, with layout", move_timing, *_FRAME_BUDGET)


def _time_first_render(page: Page) -> Timing:
    start_time = time.perf_counter()
    navigate_to(page, "Decide")
    page.wait_for_function("document.querySelector('.rl-operating-point .rl-handle')")
    return Timing(time.perf_counter() - start_time)
