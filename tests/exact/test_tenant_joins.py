"""Joins as ORMs write them, with far too little room to gather a table."""

import pytest

from harness import rows

from . import helpdesk
from .cluster import assert_exact, refusal, walk

TIGHT = {**helpdesk.KEYS, "riffle.query.maxGatherRows": 400}
PARENTS = {"riffle.table.tickets.parent": "author_id:users.id, assignee_id:users.id"}
GLOBAL = {"riffle.keys.global": True}
REFERENCES = {
    "riffle.table.tickets.references": "agent_id:agents.id",
    "riffle.table.agents.references": "team_id:teams.id",
}
WITH_AGENT = "FROM tickets t JOIN agents g ON g.id = t.agent_id"
WITH_TEAM = f"{WITH_AGENT} JOIN teams m ON m.id = g.team_id"
BY_TIME = "ORDER BY t.opened, t.id"


@pytest.mark.parametrize("declared", [PARENTS, GLOBAL], ids=["parents", "global"])
@pytest.mark.parametrize(
    "sql",
    [
        f"""SELECT t.id, u.name, v.name FROM tickets t JOIN users u ON u.id = t.author_id
            LEFT JOIN users v ON v.id = t.assignee_id {BY_TIME}""",
        "SELECT u.id, count(t.id) FROM users u LEFT JOIN tickets t ON t.assignee_id = u.id GROUP BY u.id ORDER BY 2, 1",
        """SELECT u.id FROM users u JOIN (SELECT DISTINCT author_id FROM tickets WHERE opened < 99) t
            ON t.author_id = u.id WHERE EXISTS (SELECT 1 FROM tickets WHERE assignee_id = u.id) ORDER BY 1""",
    ],
)
def test_several_parents_keep_a_join_on_the_shards(lab, desk, declared, sql):
    assert assert_exact(desk, lab.bare_client(desk.urls, TIGHT | declared), sql)["shape"] == "rows"


def test_keys_of_different_spaces_are_not_tied(lab, desk):
    spaces = {"riffle.table.agents.shardKey": "id", "riffle.table.agents.keySpace": "staff"}
    sql = "SELECT a.id, g.region FROM accounts a JOIN agents g ON g.id = a.id ORDER BY a.id"
    assert assert_exact(desk, lab.bare_client(desk.urls, TIGHT | spaces), sql)["shape"] == "gather"


@pytest.mark.parametrize(
    ("declared", "sql"),
    [
        (GLOBAL, f"SELECT t.id, g.region {WITH_AGENT} WHERE g.region = 1 {BY_TIME}"),
        (GLOBAL, f"SELECT t.id, m.name {WITH_TEAM} WHERE m.name <> 't3' AND g.region < t.opened ORDER BY t.id DESC"),
        (GLOBAL, f"SELECT t.id, m.name {WITH_TEAM} WHERE m.name = 't13' {BY_TIME} LIMIT 40 OFFSET 3"),
        ({}, f"SELECT t.id FROM agents g, tickets t WHERE g.id = t.agent_id AND g.region = 2 {BY_TIME}"),
        (GLOBAL, f"SELECT g.id, t.id {WITH_AGENT} WHERE t.opened > 500 ORDER BY g.id, t.opened, t.id"),
        (GLOBAL, "SELECT g.id, t.id FROM agents g LEFT JOIN tickets t ON t.agent_id = g.id ORDER BY g.id DESC, t.id"),
        (
            {},
            "SELECT t.id FROM tickets t WHERE EXISTS (SELECT 1 FROM agents WHERE id = t.agent_id AND region = 0) "
            + BY_TIME,
        ),
    ],
)
def test_a_join_across_shards_is_pulled_in_batches(lab, desk, declared, sql):
    client = lab.bare_client(desk.urls, TIGHT | declared)
    assert_exact(desk, client, sql)
    expected = desk.expected(sql).rows
    assert rows(client.page(sql, fromEnd=True, offset=7, numRows=4)) == expected[-11:-7]
    # Small pages end among one row's matches.
    page = client.page(sql, offset=10, numRows=3)
    assert rows(client.page(sql, after=page["endToken"], numRows=3)) == expected[13:16]
    assert rows(client.page(sql, before=page["startToken"], offset=2, numRows=3)) == expected[5:8]


def test_a_first_page_moves_a_few_batches_and_a_rare_match_no_more(lab, desk):
    client = lab.bare_client(desk.urls, helpdesk.KEYS | GLOBAL)
    assert client.page(f"SELECT t.id {WITH_AGENT} WHERE g.region = 1 {BY_TIME}", numRows=5)["plan"]["rowsFetched"] < 200
    client = lab.bare_client(desk.urls, TIGHT | GLOBAL)
    rare = f"SELECT t.id {WITH_AGENT} WHERE g.id + 0 = 7 {BY_TIME}"
    reply = client.sql(rare)
    assert rows(reply) == desk.expected(rare).rows
    assert reply["plan"]["roundTrips"] < 60


@pytest.mark.parametrize("declared", [GLOBAL, REFERENCES], ids=["pulled", "references"])
@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT count(*) {WITH_TEAM}",
        f"SELECT count(*) {WITH_AGENT} WHERE g.region <> t.opened",
        f"SELECT count(*) AS n FROM (SELECT t.id, m.name {WITH_TEAM} WHERE m.name > 't2') counted",
    ],
)
def test_a_paginators_count_needs_no_gather(lab, desk, declared, sql):
    assert_exact(desk, lab.bare_client(desk.urls, TIGHT | declared), sql)


def test_references_let_a_join_jump(lab, desk):
    client, sql = lab.bare_client(desk.urls, TIGHT | REFERENCES), f"SELECT t.id, m.name {WITH_TEAM} {BY_TIME}"
    page = client.page(sql, offset=2500, numRows=10, withTotal=True, strategy="seek")
    expected = desk.expected(sql).rows
    assert (rows(page), page["totalRows"]) == (expected[2500:2510], len(expected))
    assert page["plan"]["rowsFetched"] < 1000
    assert rows(client.sql(sql)) == expected == walk(client, sql, 130)


def test_a_page_that_meets_an_orphan_is_an_error(lab, desk):
    client = lab.bare_client(desk.urls, TIGHT | {"riffle.table.tickets.references": "opened:agents.id"})
    sql = "SELECT t.id FROM tickets t JOIN agents g ON g.id = t.opened ORDER BY t.id"
    assert "references of tickets.opened" in refusal(client, sql, numRows=50)


def test_a_refusal_and_an_explanation_give_the_line_to_add(lab, desk):
    client = lab.bare_client(desk.urls, TIGHT | {"riffle.table.tickets.parent": "author_id:users.id"})
    sql = "SELECT t.id FROM tickets t JOIN users u ON u.id = t.assignee_id ORDER BY t.opened + u.id"
    line = "riffle.table.tickets.parent=author_id:users.id, assignee_id:users.id"
    assert line in refusal(client, sql)
    assert any(line in advice for advice in client.post("/query/explain", {"sql": sql})["advice"])
