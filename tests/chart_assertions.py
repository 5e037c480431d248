"""Read and verify the data that a page's charts display."""

import numpy as np
from playwright.sync_api import expect

_READ_CURVES = """() => [...document.querySelectorAll("polyline[data-curve]")].map((line) => {
  const frame = line.parentNode.querySelector("rect").getBBox();
  return [line.dataset.curve, [...line.points].map((point) => 1 - (point.y - frame.y) / frame.height)];
})"""


def assert_bands(page, records):
    """Assert that the band table, the histograms and the per-band CMC curves match the summary `records`."""
    records = sorted(records, key=lambda record: -record["cmc"][0])
    expected_counts = [f"{band['count']:,}" for record in records for band in record["bands"].values()]
    expect(page.locator("td[data-band] b")).to_have_text(expected_counts)
    bar_counts = page.locator(".rl-bar").evaluate_all("bars => bars.map((bar) => Number(bar.dataset.count))")
    assert sum(bar_counts) == sum(record["queries"] for record in records)
    curves = dict(page.evaluate(_READ_CURVES))
    for row, record in enumerate(records):
        for name, band in record["bands"].items():
            if band["count"]:
                np.testing.assert_allclose(curves.pop(f"{row}-{name}"), band["cmc"], atol=1e-3)
    assert curves == {}


def get_traces(page):
    plot = page.locator(".js-plotly-plot").first
    expect(plot.locator(".main-svg").first).to_be_visible()
    return plot.evaluate("plot => plot.data")
