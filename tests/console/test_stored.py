import json
import re

import pytest
from playwright.sync_api import expect

from harness import Riffle, wait_until

from .shelf import BY_ID, ENDLESS, FAILING, urls, write

TWO_ITEMS = "SELECT id, name FROM items WHERE id < 3 ORDER BY id"


def test_a_stored_result_ignores_writes_and_outlives_a_reload(writable):
    console, shard = writable
    console.run(BY_ID, "Stored")
    expect(console.figure("Read from")).to_have_text("the store")
    expect(console.stored).to_contain_text(re.compile(r"30,005 rows · [\d.]+ kB · expires .*\d:\d\d"))
    write(shard, "DELETE FROM items")

    console.page.reload()
    console.tab("Stored results").click()
    console.button("Open").click()
    console.expect_ids(1, 10)
    expect(console.sql).to_have_value(BY_ID)


def test_each_export_is_in_its_format(console):
    console.run(TWO_ITEMS, "Stored")
    assert console.export("CSV").read_text().splitlines() == ["id,name", "1,item 1", "2,item 2"]
    assert console.export("Spreadsheet CSV").read_text().splitlines()[1:] == ["1,item 1", "2,item 2"]
    lines = console.export("JSON Lines").read_text().splitlines()
    assert [json.loads(line) for line in lines] == [{"id": 1, "name": "item 1"}, {"id": 2, "name": "item 2"}]
    assert console.export("Parquet").read_bytes().startswith(b"PAR1")
    assert console.export("Arrow").read_bytes().startswith(b"\xff\xff\xff\xff")


def test_delete_removes_that_result_alone(console, broker):
    other = broker.client.submit(TWO_ITEMS, 1)["requestId"]
    console.run(BY_ID, "Stored")
    expect(console.stored).to_contain_text([BY_ID, TWO_ITEMS])

    console.button("Delete").first.click()
    expect(console.grid).to_have_text("The result was deleted.")
    expect(console.stored).to_have_count(1)
    assert [result["requestId"] for result in broker.client.get("/responseStore")] == [other]


def test_a_double_click_stores_one_result_and_deletes_one(console, broker):
    broker.client.submit(TWO_ITEMS, 1)
    console.sql.fill(BY_ID)
    console.page.get_by_role("radio", name="Stored").check()
    console.button("Run").dblclick()
    console.expect_counted()
    expect(console.stored).to_have_count(2)
    assert len(broker.client.get("/responseStore")) == 2

    console.button("Delete").first.hover()
    for clicks in (1, 2):
        console.page.mouse.down(click_count=clicks)
        console.page.mouse.up(click_count=clicks)
        expect(console.stored).to_have_count(1)
    console.button("Open").click()
    console.expect_ids(1, 2)
    assert [result["sql"] for result in broker.client.get("/responseStore")] == [TWO_ITEMS]


@pytest.mark.parametrize("has_rows", [False, True])
def test_cancel_stops_a_stored_query(console, broker, has_rows):
    console.submit(ENDLESS if has_rows else ENDLESS.replace("20000", "0"), "Stored")
    if has_rows:
        console.expect_ids(1, 10)
    wait_until(lambda: broker.client.get("/queries"), "the query to run")
    console.button("Cancel").click()
    expect(console.grid).to_have_text("Cancelled.")
    wait_until(lambda: not broker.client.get("/queries"), "the query to stop")
    wait_until(lambda: not broker.client.get("/responseStore"), "its result to go")


def test_a_query_that_fails_stays_listed_with_its_error(console):
    console.submit(FAILING, "Stored")
    expect(console.failure).to_contain_text("integer overflow")
    expect(console.grid.get_by_role("table")).to_be_hidden()
    console.page.reload()
    console.tab("Stored results").click()
    expect(console.stored.get_by_role("alert")).to_contain_text("integer overflow")
    expect(console.button("Export")).to_be_hidden()

    console.button("Delete").click()
    expect(console.stored).to_have_count(0)
    console.page.reload()
    with console.page.expect_response("**/responseStore?*") as listing:
        console.tab("Stored results").click()
    assert listing.value.json() == []


def test_a_result_that_has_gone_says_so_and_can_be_run_again_or_deleted(console, broker):
    console.run(BY_ID, "Stored")
    expect(console.stored).to_contain_text("30,005 rows")
    [result] = broker.client.get("/responseStore")
    broker.client.request("DELETE", f"/responseStore/{result['requestId']}")

    console.button("Next page").click()
    expect(console.failure).to_contain_text("It has expired or been deleted")
    console.tab("Stored results").click()
    expect(console.stored).to_contain_text("No longer stored")
    console.page.clock.set_fixed_time(result["expirationTimeMs"] / 1000 + 1)
    console.tab("Stored results").click()
    expect(console.stored).to_contain_text("Expired")
    console.button("Delete").click()
    expect(console.stored).to_have_count(0)
    console.button("Run again").click()
    console.expect_ids(1, 10)


def test_an_export_that_is_cut_short_gives_the_cause(visit, shards, tmp_path):
    store = {"pinot.broker.pagination.protocol": "file", "pinot.broker.pagination.file.data.dir": tmp_path}
    with Riffle.serve(urls(shards), store) as broker:
        console = visit(broker)
        console.run(BY_ID, "Stored")
        [segment] = tmp_path.rglob("segment-*")
        segment.write_bytes(segment.read_bytes()[:-20] + bytes(20))
        console.button("Export").click()
        expect(console.stored.get_by_role("alert")).to_contain_text(re.compile("The export failed: .* is damaged"))
