import pytest
from playwright.sync_api import expect

from harness import Riffle

from .shelf import BY_ID, urls

TOKENS = {"ada": "a-secret-that-only-ada-knows", "bob": "a-secret-that-only-bob-knows"}
USERS = {f"riffle.auth.token.{user}": token for user, token in TOKENS.items()}
PRIVATE = "SELECT id AS only_adas FROM items WHERE id < 3 ORDER BY id"


def sign_in(console, token):
    box = console.page.get_by_label("Token")
    expect(box).to_be_focused()
    box.fill(token)
    box.press("Enter")


def test_a_token_opens_the_console_and_only_its_own_results(visit, shards):
    with Riffle.serve(urls(shards), USERS) as broker:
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
        with console.page.expect_response("**/responseStore?*") as listing:
            console.tab("Stored results").click()
        assert listing.value.json() == []
        expect(console.panel.get_by_text("Nothing is stored")).to_be_visible()


@pytest.mark.parametrize("leaves_by", ["signing out", "a refused token"])
def test_the_next_user_finds_nothing_of_the_last(visit, shards, leaves_by):
    with Riffle.serve(urls(shards), USERS) as broker:
        console = visit(broker)
        page = console.page
        sign_in(console, TOKENS["ada"])
        console.run(PRIVATE, "Stored")
        console.run(BY_ID)
        if leaves_by == "signing out":
            console.button("Sign out").click()
        else:
            page.evaluate("sessionStorage.setItem('token', 'revoked')")
            console.button("Next page").click()
            expect(console.sql).to_be_hidden()
        sign_in(console, TOKENS["bob"])
        expect(page.get_by_role("banner")).to_contain_text("bob")

        page.go_back()
        expect(page).to_have_url(f"{broker.url}/")
        expect(console.button("Browse items")).to_be_visible()
        expect(console.sql).to_be_empty()
        assert "only_adas" not in page.content() + page.evaluate("JSON.stringify(sessionStorage)")

        console.button("Fleet").click()
        expect(page.get_by_role("region", name="Servers")).to_contain_text("Only a user in riffle.auth.admins")
