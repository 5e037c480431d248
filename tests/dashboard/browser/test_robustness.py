import csv
import io
import shutil

import pytest
from playwright.sync_api import expect

from core import api
from core.formatting.robustness import CORRUPTION_TEXTS
from tests.browser import download_text, open_url, select_option, serve_dashboard, wait_until_idle
from tests.chart_assertions import get_traces


def read_csv_download(page, label):
    return list(csv.DictReader(io.StringIO(download_text(page, label).removeprefix("\ufeff"))))


def test_job_fills_the_robustness_section_and_the_report_follows_the_link(page, shared_workspace, tmp_path):
    workspace = shutil.copytree(shared_workspace, tmp_path / "workspace")
    with serve_dashboard(workspace) as url:
        open_url(page, f"{url}/mistakes?failing=histogram&decider=histogram&false_alarms=10%25")
        expected_slices, rows = api.slices("histogram", workspace), read_csv_download(page, "All slices as CSV")
        lower_bounds = [record["interval"][0] for record in expected_slices]
        assert [float(row["interval_lower"]) for row in rows] == pytest.approx(lower_bounds)
        page.get_by_role("button", name="Run the experiment").click()
        expect(page.get_by_role("button", name="Repeat the experiment")).to_be_visible(timeout=180_000)
        wait_until_idle(page)
        mildest_rates = {}
        for row in read_csv_download(page, "All levels as CSV"):
            mildest_rates.setdefault(CORRUPTION_TEXTS[row["corruption"]].title, float(row["rank1"]))
        first_limit = page.locator("ol.rl-findings li").first
        expect(first_limit).to_contain_text(f"{min(mildest_rates, key=mildest_rates.get)}:")
        select_option(page, "Corruption", "Grayscale")
        expect(page.locator(".rl-tag").filter(has_text="grey")).to_be_visible()
        wait_until_idle(page)
        (row,) = [row for row in read_csv_download(page, "All levels as CSV") if row["corruption"] == "grayscale"]
        assert get_traces(page)[0]["y"] == pytest.approx([float(row["clean_rank1"]), float(row["rank1"])])
        page.get_by_role("button", name="Share a report").click()
        html = download_text(page, "Download the report")
    assert all(text in html for text in ("mistake 10% of strangers", "Where histogram fails", "the colour removed"))
