"""A token that a release gave out still resumes at its row, and rows that tie keep their order around it.

`freeze_tokens.py` made the fixtures with the build of commit 45aacdf, over the rows of `shop.py`, on PostgreSQL 15.18,
MariaDB 10.11.19, MySQL 9.6.0 and the bundled SQLite. So those rows, their placement and the shards' names are frozen
too. When this fails, mend the code: the fixtures are never edited.
"""

import json

import pytest

from harness import RequestFailed

from .released import FOLDER, around, client_for


@pytest.mark.parametrize("kind", ["chosen", "corners", "generated", "one shard"])
def test_released_tokens_resume(lab, cluster, kind):
    client = client_for(lab, cluster, kind)
    frozen = map(json.loads, (FOLDER / f"{cluster.flavour}.jsonl").read_text(encoding="utf-8").splitlines())
    queries = [query for query in frozen if query["kind"] == kind]
    assert queries
    failures = []
    for query in queries:
        for token, *expected in query["tokens"]:
            try:
                found = around(client, query, token)
            except RequestFailed as error:
                found = error.reply.text[:300]
            if found != expected:
                failures.append(f"{query['sql']} {query['params']}\n  {token}\n  gave {found}, not {expected}")
                break
    assert not failures, f"{len(failures)} of {len(queries)} queries:\n" + "\n".join(failures)
