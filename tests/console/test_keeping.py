"""Work outlasts a reload, Back, a replaced editor and a restart of the broker."""

from urllib.parse import urlencode

from playwright.sync_api import expect

from harness import Riffle

from .shelf import BY_ID, urls

BY_PLACE = "SELECT id FROM items -- 100% & #1 + é\nORDER BY place"


def test_the_address_keeps_the_query_and_the_page(console, visit, broker):
    console.run(BY_ID)
    console.page.get_by_label("Page size").select_option("25")
    console.go_to(3)
    console.expect_ids(51, 75)
    console.run(BY_PLACE)
    console.page.go_back()
    console.expect_ids(51, 75)
    expect(console.sql).to_have_value(BY_ID)

    console.sql.fill("SELECT 'not yet run'")
    console.page.reload()
    console.expect_ids(51, 75)
    expect(console.sql).to_have_value("SELECT 'not yet run'")

    shared = visit(broker, console.page.url.removeprefix(f"{broker.url}/"))
    shared.expect_ids(51, 75)
    console.page.go_forward()
    expect(console.sql).to_have_value(BY_PLACE)


def test_a_stored_result_is_reopened_and_not_stored_again(console, visit, broker):
    console.run(BY_ID, "Stored")
    console.go_to(4)
    console.expect_ids(31, 40)
    other = visit(broker, console.page.url.removeprefix(f"{broker.url}/"))
    other.expect_ids(31, 40)
    expect(other.figure("Read from")).to_have_text("the store")
    other.tab("Stored results").click()
    expect(other.stored).to_contain_text([BY_ID])
    assert len(broker.client.get("/responseStore")) == 1


def test_sql_in_a_link_from_another_site_waits_for_run(console, broker):
    console.page.goto("about:blank")
    console.page.set_content(f"<a href='{broker.url}/#{urlencode({'sql': BY_ID})}'>link</a>")
    console.page.get_by_role("link").click()
    expect(console.grid).to_contain_text("A link from another site")
    console.button("Run").click()
    console.expect_ids(1, 10)


def test_replaced_sql_comes_back(console):
    console.sql.fill(BY_PLACE)
    console.button("Browse items").click()
    console.button("Undo").click()
    expect(console.sql).to_have_value(BY_PLACE)

    console.run(BY_ID)
    console.page.reload()
    console.button("History").click()
    entries = console.page.get_by_role("dialog", name="History").get_by_role("listitem")
    expect(entries).to_have_text([BY_ID, "SELECT * FROM `items`", BY_PLACE])
    entries.last.get_by_role("button").click()
    expect(console.sql).to_have_value(BY_PLACE)


def test_every_part_recovers_when_the_broker_is_back(visit, shards):
    with Riffle.serve(urls(shards)) as broker:
        console = visit(broker)
        console.run(BY_ID)
        console.tab("Explanation").click()
        console.page.get_by_role("region", name="Tables").get_by_text("items").click()
        broker.kill()
        console.button("Next page").click()
        console.button("Explain").click()
        outage = console.page.get_by_text("The console will carry on")
        expect(outage).to_be_visible()
        expect(console.failure).to_contain_text("did not answer")

        broker.start()
        console.expect_ids(11, 20)
        expect(outage).to_be_hidden()
        expect(console.panel).to_contain_text("This is a rows query")
        expect(console.page.get_by_role("region", name="Tables").get_by_role("listitem")).to_have_count(3)
        expect(console.page.get_by_role("alert")).to_have_count(0)
