"""Row numbers and totals stay true while a count is slow, fails or is outdated."""

from playwright.sync_api import expect

from .shelf import BY_ID, ITEMS, write


def test_a_page_past_the_end_of_an_uncounted_result_leads_to_the_last(console):
    held = []
    console.intercept_counts(lambda route: route.continue_() if held else held.append(route))
    with console.page.expect_request(lambda request: "withTotal" in (request.post_data or "")):
        console.submit(BY_ID)
    console.go_to(999_999)
    console.expect_ids(30_001, ITEMS)
    console.expect_row_numbers(30_001, ITEMS)
    expect(console.page_number).to_have_value("3001")
    expect(console.notice).to_contain_text("past the end")

    console.button("Previous page").click()
    console.expect_ids(29_991, 30_000)
    console.expect_row_numbers(29_991, 30_000)


def test_the_total_follows_writes(writable):
    console, shard = writable
    console.run(BY_ID)
    write(shard, f"INSERT INTO items SELECT id + {ITEMS}, name, place FROM items WHERE id < 90")
    console.button("Last page").click()
    expect(console.page_number).to_have_value("3004")
    expect(console.pager).to_contain_text("30,031\N{EN DASH}30,035 of 30,035")

    write(shard, f"DELETE FROM items WHERE id > {ITEMS}")
    console.go_to(5)
    expect(console.pager).to_contain_text("of 30,005")


def test_numbers_that_writes_have_moved_are_marked(writable):
    console, shard = writable
    console.run(BY_ID)
    write(shard, "UPDATE items SET id = 0 WHERE id = 100")
    console.button("Next page").click()
    console.expect_ids(11, 20)
    expect(console.grid.get_by_role("rowheader").first).to_have_text("≈11")
    console.button("Reload this page").click()
    console.expect_ids(10, 19)
    console.expect_row_numbers(11, 20)


def test_a_count_that_failed_is_tried_again(console):
    busy = {"exceptions": [{"errorCode": 429, "message": "too many queries"}]}
    console.intercept_counts(lambda route: route.fulfill(status=429, json=busy))
    console.submit(BY_ID)
    expect(console.notice).to_contain_text("could not be counted: too many queries")
    expect(console.pager).to_contain_text("of ?")
    console.page.unroute("**/query/page")
    expect(console.pager).to_contain_text("of 3,001")
    expect(console.notice).to_be_hidden()
