import pytest
from playwright.sync_api import expect

from .shelf import BY_ID, ITEMS, write


@pytest.mark.parametrize("mode", ["Live", "Stored"])
def test_every_control_reaches_its_page(console, mode):
    console.run(BY_ID, mode)
    console.expect_ids(1, 10)
    expect(console.pager).to_contain_text("of 3,001")
    expect(console.button("Previous page")).to_be_disabled()

    console.button("Next page").click()
    console.expect_ids(11, 20)
    console.button("Last page").click()
    console.expect_ids(30_001, ITEMS)
    expect(console.pager).to_contain_text("30,001\N{EN DASH}30,005 of 30,005")
    expect(console.button("Next page")).to_be_disabled()
    console.button("Previous page").click()
    console.expect_ids(29_991, 30_000)

    console.go_to(1234)
    console.expect_ids(12_331, 12_340)
    expect(console.slider).to_have_value("1234")
    console.page.get_by_label("Page size").select_option("25")
    console.expect_ids(12_326, 12_350)
    console.go_to(999_999)
    console.expect_ids(30_001, ITEMS)
    console.button("First page").click()
    console.expect_ids(1, 25)

    console.slider.click()
    page_number = int(console.page_number.input_value())
    assert 550 < page_number < 650
    console.expect_ids(page_number * 25 - 24, page_number * 25)


def test_live_pages_see_writes_and_repeat_no_row(writable):
    console, shard = writable
    console.run(BY_ID)
    write(shard, "INSERT INTO items VALUES (0, 'newcomer', 0)")
    console.button("Next page").click()
    console.expect_ids(11, 20)
    console.button("First page").click()
    console.expect_ids(0, 9)


def test_a_slow_page_can_be_cancelled_or_overtaken(console):
    console.run(BY_ID)
    held = []
    console.page.route("**/query/page", lambda route: held.append(route))
    with console.page.expect_event("requestfailed"):
        console.button("Last page").click()
        console.button("Cancel").click()
    expect(console.page_number).to_have_value("1")
    console.expect_ids(1, 10)

    with console.page.expect_event("requestfailed"):
        console.go_to(500)
        console.page.route("**/query/page", lambda route: route.continue_())
        console.go_to(7)
    console.expect_ids(61, 70)
    expect(console.results.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("mode", ["Live", "Stored"])
def test_an_error_and_an_empty_result_each_say_so(console, mode):
    console.run(BY_ID, mode)
    console.submit("SELECT * FROM nowhere", mode)
    expect(console.results.get_by_role("alert")).to_contain_text("nowhere")
    expect(console.grid.get_by_role("table")).to_be_hidden()

    console.run("SELECT id FROM items WHERE id < 0", mode)
    expect(console.results.get_by_role("alert")).to_be_hidden()
    expect(console.grid).to_contain_text("No rows.")
    expect(console.button("Next page")).to_be_disabled()
