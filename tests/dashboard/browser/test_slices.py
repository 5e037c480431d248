import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from core import api
from tests.browser import download_text, navigate_to, open_url, serve_dashboard, wait_until_idle
from tests.mislabeled_dataset import create_mislabeled_workspace


@pytest.fixture(scope="module")
def mislabeled_server(browser, example, tmp_path_factory):
    workspace = create_mislabeled_workspace(example, tmp_path_factory.mktemp("mislabeled"))
    with serve_dashboard(workspace) as url:
        yield url, workspace


def test_uploaded_column_is_sliceable_and_its_bar_opens_its_queries(page, dashboard_url, shared_workspace, tmp_path):
    person_ids = sorted(set(api.queries(shared_workspace)["person"]))
    rows = [f"{person},{'<b>yes' if index % 3 else 'no'}" for index, person in enumerate(person_ids)]
    (tmp_path / "attributes.csv").write_text("\n".join(["person,bag", *rows]))
    expected = api.slices("plain", shared_workspace, by="bag", attributes=tmp_path / "attributes.csv")
    open_url(page, f"{dashboard_url}/mistakes?failing=plain")
    page.get_by_role("button", name="Add your own columns").click()
    page.locator("input[type=file]").set_input_files(tmp_path / "attributes.csv")
    bars = page.locator(".rl-rates").first.locator(".rl-rate")
    expect(bars).to_have_text(
        [f"{record['value']} {record['rank1']:.0%} of {record['searches']}" for record in expected]
    )
    wait_until_idle(page)
    page.keyboard.press("Escape")
    bars.last.click()
    expect(page.locator(".rl-filters")).to_contain_text("queries whose bag is no")
    expect(page.locator(".rl-steps")).to_contain_text(f"Search 1 of {expected[-1]['searches']}")

    wait_until_idle(page)
    open_url(page, page.url)
    expect(page.locator(".rl-headline")).to_have_text("This list needs the column “bag”, which is not loaded.")
    page.get_by_role("button", name="Add your own columns").click()
    page.locator("input[type=file]").set_input_files(tmp_path / "attributes.csv")
    expect(page.locator(".rl-steps")).to_contain_text(f"Search 1 of {expected[-1]['searches']}")
    expect(page.locator(".rl-notice")).to_have_count(0)


def test_quick_ticks_survive_a_reload_and_are_in_the_manifest(page, mislabeled_server):
    url, workspace = mislabeled_server
    issues = api.audit("features", workspace)[:5]
    open_url(page, f"{url}/dataset?auditor=features")
    expect(page.locator(".rl-headline")).to_have_text("The training set has copies of 1 test picture.")
    expect(page.locator(".rl-findings")).to_contain_text("15 of the 17 people were checked")
    expect(page.locator(".rl-groups").first).not_to_contain_text("person 0")
    suggestions = page.locator(".rl-suggestion")
    expect(suggestions.first).to_contain_text(f"from {issues[0]['person']} to {issues[0]['suggested']}")
    expect(suggestions.first).to_contain_text(issues[0]["image"])
    suggestions.evaluate_all("boxes => [0, 1, 2, 3, 4, 1].forEach(index => boxes[index].click())")
    expect(page.get_by_role("button", name="Corrected manifest (4 accepted)")).to_be_visible()
    expect(page).to_have_url(re.compile("accepted="))
    open_url(page, page.url)
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(4)
    original = pd.read_csv(workspace.parent / "data" / "manifest.csv", dtype=str, index_col="path")
    for issue in issues[:1] + issues[2:]:
        original.loc[issue["image"], "person"] = issue["suggested"]
    assert download_text(page, "Corrected manifest (4 accepted)").splitlines() == original.to_csv().splitlines()
    page.get_by_role("button", name="Clear the ticks").click()
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(0)


def test_report_includes_the_pinned_query_and_the_title(page, mislabeled_server):
    open_url(page, f"{mislabeled_server[0]}/queries?query=7-1.png")
    page.get_by_role("button", name="Pin").click()
    page.get_by_label("A remark for the report").fill("Note the hat")
    page.get_by_role("button", name="Pin to the report").click()
    expect(page.get_by_role("button", name="Unpin")).to_be_visible()
    page.keyboard.press("Escape")
    navigate_to(page, "Compare")
    expect(page.get_by_text("Where does A gain on B?")).to_be_visible()
    wait_until_idle(page)
    page.get_by_role("button", name="Share a report").click()
    page.get_by_text("Leaderboard and curves").click()
    page.get_by_text("Include pictures of people").click()
    page.get_by_label("Title", exact=True).fill("Gate trial")
    html = download_text(page, "Download the report")
    assert all(text in html for text in ("<h1>Gate trial</h1>", "Note the hat", "for 7-1.png"))
    assert ">Leaderboard<" not in html
