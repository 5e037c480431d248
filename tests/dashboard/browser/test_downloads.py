"""Every download button of every page yields a file that parses."""

import io
import json
import re
from pathlib import PurePath
from xml.etree import ElementTree

import pandas as pd
from playwright.sync_api import expect

from dashboard.ui.layout import PAGES
from tests.browser import navigate_to, open_url, wait_until_idle

BUTTON_SELECTOR = "[data-testid=stDownloadButton] button, [title='Download as a figure for print'], .modebar-btn"
EXPECTED_FILES = {
    "overview": {"leaderboard.csv", "leaderboard.tex", "cmc.svg", "cmc.pdf"},
    "ambiguity": {"bands.csv", "searches.csv", "sensitivity.pdf"},
    "queries": {"searches.csv", "boxplot-0.pdf"},
    "compare": {"comparison.csv", "gains.csv", "lead.pdf"},
    "mistakes": {"slices.csv"},
    "decide": {"rule.json", "measures.csv"},
    "study": {"study.csv", "study.md", "study.tex", "trend.csv"},
    "dataset": {"datasets.csv"},
    "model": {"parts.pdf", "weights.pdf"},
}


def check_csv(content):
    """No number may be text, such as '+10.0, <0.001, 12% or 1,200."""
    table = pd.read_csv(io.BytesIO(content), dtype=str)
    assert len(table) and len(table.columns) > 1
    assert [
        cell for cell in table.stack().dropna() if re.fullmatch(r"['<+][+-]?[\d.]+|[\d.]+%|\d+(,\d{3})+", cell)
    ] == []


def check_json(content):
    assert json.loads(content)


def check_latex(content):
    rows = re.search(r"\\begin\{tabular\}(.*)\\end\{tabular\}", content.decode(), re.S)[1].split(r"\\")
    assert len(rows) > 2 and content.count(b"{") == content.count(b"}")


def check_markdown(content):
    rows = [line for line in content.decode().splitlines() if line.startswith("|")]
    assert len(rows) > 2 and len({row.count("|") for row in rows}) == 1


def check_pdf(content):
    """Follow the cross-reference table to every object."""
    table = content[int(re.fullmatch(rb"%PDF.*startxref\s+(\d+)\s+%%EOF\s*", content, re.S)[1]) :]
    offsets = re.findall(rb"(\d{10}) 00000 n", table)
    assert table.startswith(b"xref") and offsets
    assert all(content.startswith(b"%d 0 obj" % number, int(offset)) for number, offset in enumerate(offsets, 1))


def check_svg(content):
    assert ElementTree.fromstring(content).findall(".//{http://www.w3.org/2000/svg}text")


CHECKS = {
    ".csv": check_csv,
    ".json": check_json,
    ".md": check_markdown,
    ".pdf": check_pdf,
    ".svg": check_svg,
    ".tex": check_latex,
}


def download_all(page):
    """Click every download button, check each file, and return the file names."""
    wait_until_idle(page)
    expect(page.locator("[data-testid=stSkeleton], [data-testid=stPlotlyChart]:not(:has(.rl-pdf))")).to_have_count(0)
    file_names = set()
    for button in page.locator(BUTTON_SELECTOR).all():
        if button.is_enabled():
            with page.expect_download() as download:
                button.click()
            file_names.add(name := download.value.suggested_filename)
            CHECKS[PurePath(name).suffix](download.value.path().read_bytes())
    return file_names


def test_every_download_parses(page, dashboard_url):
    open_url(page, f"{dashboard_url}/?list=plain&within=medium&sweep=true&striped=true")
    for name in PAGES:
        if name != "overview":
            previous_headline = page.locator(".rl-headline").text_content()
            navigate_to(page, name.capitalize())
            expect(page.locator(".rl-headline")).not_to_have_text(previous_headline)
        assert download_all(page) >= EXPECTED_FILES[name]
