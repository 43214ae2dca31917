"""The tables, the strategy chart and the explanation."""

from playwright.sync_api import expect

from harness.riffle import create_positions

from .shelf import BY_ID, urls, write


def test_tables_show_their_columns_and_rows_when_asked(console):
    tables = console.page.get_by_role("region", name="Tables")
    tables.get_by_text("items").click()
    expect(tables.get_by_role("listitem")).to_have_text(["id integer", "name text", "place int"])
    expect(console.sql).to_be_empty()

    console.button("Browse odd <b>name").click()
    console.expect_ids(0, 2)


def test_the_chart_compares_the_strategies_on_the_current_page(console):
    console.run(BY_ID)
    console.go_to(2001)
    console.expect_ids(20_001, 20_010)
    console.button("Compare").click()
    expect(console.panel.get_by_role("status")).to_contain_text("The same rows each time, but merge moved")

    moved, widths = {}, {}
    for strategy in ("seek", "lookup-twice", "merge"):
        section = console.panel.get_by_role("region", name=strategy)
        expect(section.locator(".measure")).to_contain_text(["Time", "Rows moved"])
        moved[strategy] = int(section.locator("data").last.get_attribute("value"))
        widths[strategy] = section.locator(".bar").last.bounding_box()["width"]
    assert moved["seek"] * 5 < 20_000 < moved["merge"]
    assert widths["seek"] * 5 < widths["merge"]

    console.button("Next page").click()
    expect(console.panel.locator(".measure")).to_have_count(0)


def test_the_chart_says_when_a_strategy_does_not_apply(console):
    console.run("SELECT id % 3 AS part, count(*) FROM items GROUP BY 1 ORDER BY 1")
    console.button("Compare").click()
    expect(console.panel.get_by_role("status")).to_contain_text("found in one way")
    expect(console.panel.get_by_role("region", name="seek")).to_contain_text("ran as merge")


def test_the_advised_index_ends_the_advice(writable):
    console, shard = writable
    console.sql.fill("SELECT id FROM items ORDER BY place")
    console.button("Explain").click()
    expect(console.panel).to_contain_text("The SQL in the editor is a rows query")
    expect(console.panel).to_contain_text("fetch rows on each shard that is asked")
    expect(console.tab("Explanation advice")).to_be_visible()
    expect(console.grid.get_by_role("table")).to_be_hidden()

    advice = console.panel.get_by_role("region", name="Advice")
    for path in shard.parent.glob("*.db"):
        write(path, advice.locator("pre").inner_text())
    console.button("Explain").click()
    expect(advice).to_be_hidden()
    expect(console.tab("Explanation advice")).to_be_hidden()


def test_the_explanation_follows_the_page(console):
    console.run(BY_ID)
    console.tab("Explanation").click()
    expect(console.panel).to_contain_text("The strategy for this page was merge")
    console.go_to(1400)
    expect(console.panel).to_contain_text("The strategy for this page was seek")
    expect(console.figure("Strategy")).to_have_text("seek")

    console.button("Previous page").click()
    expect(console.figure("Strategy")).to_have_text("merge")
    expect(console.panel).to_contain_text("The strategy for this page was merge")
    expect(console.panel).not_to_contain_text("sample keys")

    console.run(BY_ID, "Stored")
    console.tab("Explanation").click()
    expect(console.panel).to_contain_text("it is read once")
    expect(console.panel).not_to_contain_text("this page")


def test_the_explanation_says_whether_a_position_index_serves(writable):
    console, shard = writable
    console.sql.fill(BY_ID)
    console.button("Explain").click()
    index = console.panel.get_by_role("region", name="Position index")
    expect(index).to_contain_text("riffle positions create items --order")

    create_positions(urls(sorted(shard.parent.glob("*.db"))), "items", "id")
    console.button("Explain").click()
    expect(index).to_contain_text("One serves")
