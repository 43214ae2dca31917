from playwright.sync_api import expect

from harness import Riffle

from .shelf import urls

TOKENS = {"ada": "a-secret-that-only-ada-knows", "bob": "a-secret-that-only-bob-knows"}


def sign_in(console, token):
    box = console.page.get_by_label("Token")
    expect(box).to_be_focused()
    box.fill(token)
    box.press("Enter")


def test_a_token_opens_the_console_and_only_its_own_results(visit, shards):
    with Riffle.serve(urls(shards), {f"riffle.auth.token.{user}": token for user, token in TOKENS.items()}) as broker:
        console = visit(broker)
        dialog = console.page.get_by_role("dialog", name="Sign in")
        sign_in(console, "a guess")
        expect(dialog.get_by_role("alert")).to_have_text("The broker does not accept this token.")
        sign_in(console, TOKENS["ada"])
        expect(console.button("Browse items")).to_be_visible()

        console.page.reload()
        console.run("SELECT id FROM items WHERE id < 3 ORDER BY id", "Stored")
        assert console.export("CSV").read_text().split() == ["id", "1", "2"]

        console.button("Sign out").click()
        expect(dialog).to_be_visible()
        assert console.page.evaluate("sessionStorage.length + localStorage.length") == 0
        console.page.keyboard.press("Escape")
        console.button("Sign in").click()
        sign_in(console, TOKENS["bob"])
        expect(dialog).to_be_hidden()
        with console.page.expect_response("**/responseStore?mine=true") as listing:
            console.tab("Stored results").click()
        assert listing.value.json() == []
        expect(console.panel.get_by_text("Nothing is stored")).to_be_visible()
