import re
from statistics import fmean, stdev
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from core import api
from tests.browser import download_text, open_url, select_option, serve_dashboard
from tests.noisy_runs import import_noisy_run

SVG = "{http://www.w3.org/2000/svg}"


def test_study_shows_the_table_and_the_regression_and_exports_a_print_figure(page, tmp_path):
    for model, noises in {"<i>net</i>": (1.2, 0.5, 1.1), "other": (1.4, 1.1, 0.9)}.items():
        for epoch, noise in enumerate(noises, 1):
            import_noisy_run(tmp_path, f"{model} {epoch}", noise, epoch, tags={"epoch": epoch, "model": model})
    for seed in range(2):
        import_noisy_run(tmp_path, f"seeded {seed}", 1.3, seed, tags={"method": "seeded", "seed": seed})
    records = api.summary(tmp_path)
    page.emulate_media(color_scheme="dark")
    with serve_dashboard(tmp_path) as url:
        open_url(page, f"{url}/study")
        expect(page.locator(".rl-headline")).to_contain_text("<i>net</i> 2 does best")
        expect(page.locator(".rl-notice")).to_contain_text(re.compile("falls clearly.* at epoch 2 to"))
        best_values = [f"{100 * rate:.1f}" for rate in (records[1]["cmc"][0], records[1]["map"])]
        expect(page.locator(".rl-study b")).to_have_text(best_values)
        assert download_text(page, "Markdown") == repr(api.table(None, tmp_path))

        page.get_by_test_id("stSelectbox").last.scroll_into_view_if_needed()
        select_option(page, "Metric", "mAP")
        chart = page.locator(".js-plotly-plot")
        expect(chart.locator(".ytitle")).to_have_text(["mAP"])
        assert chart.evaluate("chart => chart.data[0].y") == pytest.approx([record["map"] for record in records[:3]])
        figure = ElementTree.fromstring(download_text(page, chart.locator(".modebar-btn")))
        pdf = download_text(page, "PDF")
        assert pdf.startswith("%PDF") and f"<{b'model=<i>net</i>'.hex()}> Tj" in pdf

        select_option(page, "Group by", "model")
        expect(page.locator(".rl-study tbody")).to_contain_text("other, epoch=3")  # checkpoints are not seeds
        select_option(page, "Group by", "method")
        values = [100 * record["cmc"][0] for record in records[6:]]
        expect(page.locator(".rl-study tbody")).to_contain_text(f"{fmean(values):.1f} ± {stdev(values):.1f}")

        expect(page).to_have_url(re.compile("group_by=method"))
        open_url(page, f"{page.url}&methods=other+3&methods=other+1")
        expect(page.locator(".rl-headline")).to_contain_text("other 3 leads the chosen methods")
        expect(page.locator(".ytitle")).to_have_text(["mAP"])

    assert figure.get("width") == "86mm" and figure[0].get("fill") == "#fff"
    texts = {"".join(text.itertext()): text.get("style", "") for text in figure.iter(f"{SVG}text")}
    assert "fill: rgb(0, 0, 0)" in texts["model=<i>net</i>"]
    lines = [path.get("style") for path in figure.iter(f"{SVG}path") if path.get("class") == "js-line"]
    assert len({str(re.findall(r"dasharray: ([^;]*)", style)) for style in lines}) == 2
