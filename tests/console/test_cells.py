from playwright.sync_api import expect

from harness import Riffle

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def test_numbers_keep_every_digit(visit, postgres):
    shown = {
        "9007199254740993::int8": "9007199254740993",
        "'-9223372036854775808'::int8": "-9223372036854775808",
        "12345678901234567890.123456789012345678900": "12345678901234567890.123456789012345678900",
        "0.1::float8 + 0.2::float8": "0.30000000000000004",
        "'NaN'::float8": "NaN",
        "ARRAY[9223372036854775807, NULL]": "[9223372036854775807, NULL]",
        "ARRAY['a, b', 'NULL']": '["a, b", "NULL"]',
        r"""'a "12" \ -3.5e7 \'""": 'a "12" \\ -3.5e7 \\',
        "false": "false",
    }
    columns = ", ".join(f"{expression} AS c{place}" for place, expression in enumerate(shown))
    with Riffle.serve([postgres.create_database("digits").url]) as broker:
        console = visit(broker)
        for mode in ("Live", "Stored"):
            console.run(f"SELECT {columns}", mode)
            assert console.cells() == list(shown.values())


def test_markup_is_shown_as_text(console):
    console.run(f"""SELECT '{MARKUP}' AS "{MARKUP}" FROM items WHERE id = 1""", "Stored")
    assert console.cells() == [MARKUP]
    expect(console.grid.get_by_role("columnheader").last).to_contain_text(MARKUP)
    expect(console.stored).to_contain_text(MARKUP)
    expect(console.page.locator("main img, main b")).to_have_count(0)

    console.submit(f'SELECT * FROM "{MARKUP}"')
    expect(console.results.get_by_role("alert")).to_contain_text(MARKUP)
    expect(console.page.locator("main img, main b")).to_have_count(0)


def test_null_does_not_look_like_the_word(console):
    console.run("SELECT NULL AS missing, 'NULL' AS word FROM items WHERE id = 1")
    expect(console.grid.get_by_role("cell").first).to_have_css("font-style", "italic")
    expect(console.grid.get_by_role("cell").last).to_have_css("font-style", "normal")


def test_a_long_cell_is_folded_until_it_is_asked_for(console):
    console.run("SELECT printf('%.5000c', 'x') || 'end', 'one' || char(10) || 'two' FROM items WHERE id = 1")
    long, tall = console.grid.get_by_role("cell").all()
    expect(long).to_have_text("x" * 80 + "…more")
    expect(tall).to_have_text("one…more")
    long.get_by_role("button", name="more").click()
    expect(long).to_contain_text("x" * 5000 + "end")
    long.get_by_role("button", name="less").click()
    expect(long).not_to_contain_text("end")
