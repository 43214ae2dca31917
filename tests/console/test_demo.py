from playwright.sync_api import expect

from harness import Riffle


def test_the_demo_opens_on_a_deep_page_and_its_examples_run(visit):
    demo = Riffle(["demo"])
    demo.start_timeout_s = 120
    with demo:
        console = visit(demo)
        expect(console.grid.get_by_role("rowheader").first).to_have_text("750,001")
        expect(console.figure("Time")).to_contain_text("s")
        assert 10 <= int(console.figure("Rows moved").inner_text().replace(",", "")) < 10_000
        expect(console.pager).to_contain_text("of 1,000,000")

        for example, column in {"A join": "country", "Groups": "average", "A missing index": "product_id"}.items():
            console.button(example).click()
            expect(console.grid.get_by_role("columnheader", name=column)).to_be_visible()
        expect(console.tab("Explanation advice")).to_be_visible()
