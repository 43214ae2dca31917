import json
import re

from playwright.sync_api import expect

from .shelf import BY_ID, write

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
    expect(console.stored).to_contain_text([BY_ID, other])

    console.button("Delete").first.click()
    expect(console.grid).to_have_text("The result was deleted.")
    expect(console.stored).to_have_count(1)
    assert [result["requestId"] for result in broker.client.get("/responseStore")] == [other]


def test_a_result_that_has_gone_says_so(console, broker):
    console.run(BY_ID, "Stored")
    expect(console.stored).to_contain_text("30,005 rows")
    [result] = broker.client.get("/responseStore")
    broker.client.request("DELETE", f"/responseStore/{result['requestId']}")

    console.button("Next page").click()
    expect(console.results.get_by_role("alert")).to_contain_text(result["requestId"])
    expect(console.page_number).to_have_value("1")
    console.button("Export").click()
    expect(console.panel.get_by_role("alert")).to_contain_text(result["requestId"])
