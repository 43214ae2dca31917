"""The console as a user sees it: controls are found by their role and name."""

from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Locator, Page, Route, expect


class Console:
    def __init__(self, page: Page) -> None:
        self.page = page
        self.sql = page.get_by_role("textbox", name="SQL")
        self.results = page.get_by_role("region", name="Results")
        self.grid = page.get_by_role("region", name="Rows")
        self.failure = self.results.get_by_role("alert")
        self.notice = self.results.get_by_role("status")
        self.pager = page.get_by_role("navigation", name="Pages")
        self.slider = page.get_by_role("slider", name="Position")
        self.page_number = page.get_by_role("spinbutton", name="Page number")
        self.panel = page.get_by_role("tabpanel")
        self.stored = page.get_by_role("tabpanel", name="Stored results").get_by_role("listitem")

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def tab(self, name: str) -> Locator:
        return self.page.get_by_role("tab", name=name)

    def figure(self, label: str) -> Locator:
        return self.results.locator(f"dt:text-is('{label}') + dd")

    def submit(self, sql: str, mode: str = "Live") -> None:
        self.sql.fill(sql)
        self.page.get_by_role("radio", name=mode).check()
        self.button("Run").click()

    def run(self, sql: str, mode: str = "Live") -> None:
        """Waits for the first page and its total."""
        self.submit(sql, mode)
        self.expect_counted()

    def go_to(self, page_number: object) -> None:
        self.page_number.fill(str(page_number))
        self.page_number.press("Enter")

    def export(self, label: str) -> Path:
        """Downloads the only stored result."""
        self.stored.get_by_label("Export format").select_option(label=label)
        with self.page.expect_download() as download:
            self.button("Export").click()
        return download.value.path()

    def expect_counted(self) -> None:
        expect(self.pager).to_be_visible()
        expect(self.pager).not_to_contain_text("…")

    def expect_ids(self, first: int, last: int) -> None:
        expect(self.grid.locator("td:first-of-type")).to_have_text([str(item) for item in range(first, last + 1)])

    def expect_row_numbers(self, first: int, last: int) -> None:
        expect(self.grid.get_by_role("rowheader")).to_have_text([f"{row:,}" for row in range(first, last + 1)])

    def intercept_counts(self, handle: Callable[[Route], object]) -> None:
        def sort(route: Route) -> None:
            if "withTotal" in (route.request.post_data or ""):
                handle(route)
            else:
                route.continue_()

        self.page.route("**/query/page", sort)

    def cells(self) -> list[str]:
        return self.grid.get_by_role("cell").all_text_contents()
