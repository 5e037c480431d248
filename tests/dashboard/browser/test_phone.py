"""The dashboard at a width of 390 pixels."""

from playwright.sync_api import expect

from core import api
from tests.browser import open_url, select_option, wait_until_idle

_READ_CELLS = """cells => cells.map((cell) => {
  const { left, right, width } = cell.getBoundingClientRect();
  return { label: getComputedStyle(cell, "::before").content, isVisible: width && left >= 0 && right <= innerWidth };
})"""
_READ_CUE_HEIGHT = "container => parseFloat(getComputedStyle(container, '::before').height)"


def test_menu_is_labeled_and_closes_and_tables_keep_every_column(page, dashboard_url, shared_workspace):
    page.set_viewport_size({"width": 390, "height": 800})
    open_url(page, dashboard_url)
    menu, sidebar = page.get_by_test_id("stExpandSidebarButton"), page.get_by_test_id("stSidebar")
    assert "Menu" in menu.evaluate("button => getComputedStyle(button, '::after').content")
    best = max(api.summary(shared_workspace), key=lambda record: record["cmc"][0])
    expect(page.locator("td[data-label^=mAP]").first).to_have_text(f"{best['map']:.1%}")
    for title, selector in ("Ambiguity", ".rl-bands"), ("Study", ".rl-study"), ("Compare", "[data-label=Winner]"):
        menu.click()
        page.get_by_test_id("stSidebarNavLink").filter(has_text=title).click()
        expect(sidebar).to_have_attribute("data-collapsed", "true")
        expect(page.locator(selector).first).to_be_visible()
        wait_until_idle(page)
        cells = page.locator(".rl-table td + td").evaluate_all(_READ_CELLS)
        assert cells and all(
            cell["isVisible"] and len(cell["label"].strip('"')) and cell["label"] != "none" for cell in cells
        )

    menu.click()
    select_option(page, "Ambiguity measure", "margin")
    expect(sidebar).to_have_attribute("data-collapsed", "true")
    page.wait_for_function("location.search.includes('measure=margin')")
    wait_until_idle(page)

    container = page.locator(".rl-scroll").first
    assert container.evaluate(_READ_CUE_HEIGHT) == 0
    container.locator("table").evaluate("table => (table.style.width = '900px')")
    page.wait_for_function(_READ_CUE_HEIGHT, arg=container.element_handle())
