"""Sorting, filtering and printing a table, in headless Chromium."""

import shutil

import pytest

from landlens.report.page import ReportPage, ReportSection, ReportTable

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium")
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_interactive_table_sorts_filters_and_prints_every_row():
    rows = [[f"<i>plot {index}", f"{7 * index:,}" if index else ""] for index in range(620)]
    table = ReportTable(["Parcel", "Area"], rows, is_interactive=True)
    html = ReportPage("Parcels", sections=[ReportSection("Zones", tables=[table])]).render_html()
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS).new_page()
        page.set_content(html)

        def read_parcels():
            return page.locator("tbody td:first-child").all_text_contents()

        assert read_parcels() == [row[0] for row in rows[:500]]
        page.evaluate("window.dispatchEvent(new Event('beforeprint'))")
        assert len(read_parcels()) == 620
        page.click("th:has-text('Area')")
        assert read_parcels()[:2] == ["<i>plot 619", "<i>plot 618"]
        page.press("th:has-text('Area')", "Enter")
        page.click("button.more")
        assert read_parcels() == [row[0] for row in [*rows[1:], rows[0]]]
        page.fill("input[type=search]", "PLOT 4,333")
        assert read_parcels() == ["<i>plot 619"]
        assert page.inner_text("output") == '1 of 620 rows, filtered by "PLOT 4,333"'
