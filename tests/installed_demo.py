"""Smoke test of an installed release, from an empty directory. Run it with that environment's Python."""

import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.browser import launch_chromium, open_url, serve_dashboard, wait_until_idle
from tests.chart_assertions import assert_bands
from tests.command_line import read_summary, run_command

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        workspace, page = Path(directory, "workspace"), browser.new_page()
        with serve_dashboard(workspace, command="demo", cwd=directory) as url:
            open_url(page, f"{url}/ambiguity")
            job_note = page.get_by_text("A job is still running")
            expect(job_note).to_be_visible()
            expect(job_note).to_be_hidden(timeout=600_000)  # the other runs appear without a reload
            wait_until_idle(page)
            records = [record for record in read_summary(workspace) if record["dataset"] == "Synthetic pedestrians"]
            assert all(band["count"] for record in records for band in record["bands"].values())
            assert_bands(page, records)
            expect(page.locator("html")).to_have_css("font-size", "15px")  # the packaged theme
        selected = [f"--run={record['dataset']}/{record['name']}" for record in records]
        assert run_command("report", "report.html", *selected, "--workspace", workspace, cwd=directory).returncode == 0
        page.goto(Path(directory, "report.html").as_uri())
        assert_bands(page, records)
    print("The installed demo and its report work.")
