"""A keyboard alone, a narrow screen and a dark theme."""

from playwright.sync_api import expect

from .shelf import BY_ID, ITEMS

MOST_TAB_STOPS = 30


def tab_to(control):
    for _ in range(MOST_TAB_STOPS):
        control.page.keyboard.press("Tab")
        if control.evaluate("control => control === document.activeElement"):
            break
    expect(control).to_be_focused()


def test_the_keyboard_does_everything(console):
    keys = console.page.keyboard
    tab_to(console.sql)
    keys.insert_text(BY_ID)
    keys.press("Control+Enter")
    console.expect_counted()
    keys.type(" -- ]")
    expect(console.page_number).to_have_value("1")

    tab_to(console.slider)
    keys.press("ArrowRight")
    console.expect_ids(11, 20)
    keys.press("]")
    console.expect_ids(21, 30)
    keys.press("[")
    console.expect_ids(11, 20)
    tab_to(console.button("Last page"))
    keys.press("Enter")
    console.expect_ids(30_001, ITEMS)
    expect(console.button("Last page")).to_be_focused()

    tab_to(console.tab("Strategies"))
    keys.press("ArrowRight")
    expect(console.panel).to_contain_text("This is a rows query")
    keys.press("End")
    expect(console.tab("Stored results")).to_be_focused()

    tab_to(console.page.get_by_role("radio", name="Live"))
    keys.press("ArrowRight")
    keys.press("Control+Enter")
    tab_to(console.button("Delete"))
    keys.press("Enter")
    expect(console.stored).to_have_count(0)
    expect(console.panel).to_be_focused()


def test_a_narrow_screen_scrolls_only_the_grid_sideways(console):
    console.page.set_viewport_size({"width": 320, "height": 640})

    def expect_no_overflow():
        boxes = console.page.locator("html, #editor, #results, #inspector, [role=tabpanel]")
        assert boxes.evaluate_all("boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length") == 0

    console.run(f"SELECT id, '{'wide' * 60}' AS {'long_' * 20} FROM items ORDER BY place")
    assert console.grid.evaluate("grid => grid.scrollWidth > grid.clientWidth")
    console.button("Compare").click()
    expect(console.panel.get_by_role("status")).to_contain_text("The same rows")
    expect_no_overflow()
    console.tab("Explanation").click()
    expect(console.panel).to_contain_text("CREATE INDEX")
    expect_no_overflow()
    console.run(BY_ID, "Stored")
    console.button("Last page").click()
    console.expect_ids(30_001, ITEMS)
    expect(console.stored).to_contain_text("30,005 rows")
    expect_no_overflow()


def test_the_theme_follows_the_system(console):
    body = console.page.locator("body")
    light = body.evaluate("body => getComputedStyle(body).backgroundColor")
    console.page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", light)


def test_on_a_laptop_ten_rows_and_the_pager_fit_the_window(console):
    console.run(BY_ID)
    expect(console.grid.get_by_role("row").last).to_be_in_viewport(ratio=1)
    console.page.get_by_label("Page size").select_option("100")
    console.expect_ids(1, 100)
    expect(console.pager).to_be_in_viewport(ratio=1)
    assert console.page.evaluate("document.documentElement.scrollHeight <= innerHeight")


def test_on_a_phone_the_outcome_comes_into_view(console):
    console.page.set_viewport_size({"width": 375, "height": 560})
    console.button("Browse items").click()
    console.expect_counted()
    expect(console.pager).to_be_in_viewport(ratio=0.99)
    expect(console.grid.get_by_role("row").first).to_be_in_viewport()
    console.submit("SELECT nothing_of_the_kind FROM items")
    expect(console.failure).to_be_in_viewport(ratio=0.99)
    console.button("Explain").click()
    expect(console.panel.get_by_role("alert")).to_be_in_viewport()
