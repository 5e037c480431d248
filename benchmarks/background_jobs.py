"""Page latency while the Upload page runs a job, against an idle server."""

import shutil
from pathlib import Path

from benchmarks.pages import open_page, time_redraw
from benchmarks.timing import print_header, print_row
from core import api
from tests.browser import get_slider, launch_chromium, open_url, select_option, serve_dashboard


def time_pages_during_job(data: Path, workspace: Path) -> None:
    metadata, _ = api.run(data, ["histogram", "lomo-xqda"], trials=10, workspace=workspace)
    with (
        serve_dashboard(workspace) as url,
        launch_chromium() as browser,
        open_page(browser, f"{url}/ambiguity") as (page, _),
    ):
        idle = time_redraw(page, lambda: get_slider(page, "M (answers").press("ArrowRight"), "keydown", 11)
        upload = browser.new_page()
        open_url(upload, f"{url}/upload")
        select_option(upload, "Pictures", f"Stored: {metadata.dataset_name}")
        upload.get_by_role("button", name="Start").click()
        upload.locator(".rl-job label", has_text="cooccurrence-plus").wait_for()
        busy = time_redraw(page, lambda: get_slider(page, "M (answers").press("ArrowRight"), "keydown", 11)
        upload.get_by_role("button", name="Cancel").click(timeout=1000)  # fails if the job ended early
        upload.get_by_text("Cancelled").wait_for()
    print_header("While a job runs")
    print_row("Ambiguity: change M", busy, "with no job", idle)
    shutil.rmtree(workspace)
