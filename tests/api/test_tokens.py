"""Page tokens: where they work, where they are refused, and the format that docs/paging.md gives."""

import base64
import hashlib
import re
import struct
import zlib

import pytest

from harness import rows

from .replies import refusal
from .shop import BY_TIME

PAID = "SELECT id FROM orders WHERE status = ? ORDER BY created_at, id"


def sealed(body):
    return base64.urlsafe_b64encode(body + struct.pack(">I", zlib.crc32(body))).decode().rstrip("=")


def unsealed(token):
    return base64.urlsafe_b64decode(token + "==")[:-4]


def text(value):
    return struct.pack(">I", len(value)) + value


def page_after(client, token, sql=PAID, params=("paid",)):
    return client.request("POST", "/query/page", {"sql": sql, "params": params, "after": token, "numRows": 5})


@pytest.fixture
def token(api):
    return api.page(PAID, params=["paid"], numRows=5)["nextPageToken"]


def test_a_token_is_url_safe_and_works_on_a_broker_with_its_shards_in_another_order(serve, shop, token):
    assert re.fullmatch(r"[A-Za-z0-9_-]+", token)
    reply = page_after(serve(shop.shards[::-1]).client, token)
    assert rows(reply.checked()) == shop.answer(PAID, ["paid"])[5:10]


def test_layout_case_comments_and_options_do_not_make_another_query(api, shop, token):
    reply = page_after(api, token, f"SET timeoutMs = 60000;\n{PAID.lower().replace(' ', '  ')}; -- again")
    assert rows(reply.checked()) == shop.answer(PAID, ["paid"])[5:10]


@pytest.mark.parametrize(("sql", "params"), [(PAID, ["new"]), (f"{PAID} DESC", ["paid"]), (BY_TIME, [])])
def test_a_token_from_another_query_is_refused(api, token, sql, params):
    assert "another query" in refusal(page_after(api, token, sql, params), 400)


def test_a_damaged_token_is_refused(api, token):
    changed = [token[:at] + ("B" if token[at] == "A" else "A") + token[at + 1 :] for at in range(0, len(token), 5)]
    for damaged in [*changed, token[:-1], token[1:], token * 2, "", "null", "é %"]:
        assert "damaged" in refusal(page_after(api, damaged), 400), damaged


def test_a_token_has_the_documented_bytes(api, shop, token):
    query_id = hashlib.sha256(b'select id from orders where status = ? order by created_at , id\0"paid"').digest()[:8]
    [[created_at, id_]] = shop.answer(PAID.replace("id", "created_at, id", 1) + " LIMIT 1 OFFSET 4", ["paid"])
    shard = list(shop.paths)[(id_ - 1) % 3]
    body = unsealed(token)
    assert body[:10] == b"\1" + query_id + b"\3"
    assert body[14:] == b"\0" + text(shard.encode()) + b"\x09" + text(created_at.encode()) + struct.pack(">Bq", 2, id_)


def test_a_token_of_a_later_format_is_refused(api, token):
    assert "newer Riffle" in refusal(page_after(api, sealed(b"\2" + unsealed(token)[1:])), 400)


def test_a_key_in_a_token_is_a_value_and_never_sql(api, shop, token):
    key = b"\x09" + text(b"2024-01-15' OR 1 = 1 --") + struct.pack(">Bq", 2, 0)
    reply = page_after(api, sealed(unsealed(token)[:15] + text(b"east") + key))
    later = PAID.replace("ORDER", "AND created_at > '2024-01-15' ORDER")
    assert rows(reply.checked()) == shop.answer(later, ["paid"])[:5]


@pytest.mark.parametrize("keys", [0, 1, 3])
def test_a_token_with_the_wrong_number_of_keys_is_refused(api, token, keys):
    miscounted = sealed(unsealed(token)[:15] + text(b"east") + struct.pack(">Bq", 2, 0) * keys)
    assert "token" in refusal(page_after(api, miscounted), 400)
