"""The format of `tests/frozen/shop-tokens-v1`: page tokens of a release, and the rows that it gave around them.

There is a file for each flavour, with a line of JSON for each query:

    kind          where it came from: chosen, corners, generated or one shard
    sql, params   the request
    tokens        [token, the rows before it, the rows after it], each list of rows as `COUNT:HASH`
"""

import hashlib
import json
from pathlib import Path

from harness import rows

FOLDER = Path(__file__).parents[1] / "frozen/shop-tokens-v1"
MOST_ROWS = 400


def client_for(lab, cluster, kind):
    """The one shard is the database that has all the rows."""
    return lab.client([f"whole={cluster.whole.url}"] if kind == "one shard" else cluster.urls)


def fingerprint(found):
    return f"{len(found)}:{hashlib.sha256(json.dumps(found).encode()).hexdigest()[:8]}"


def around(client, query, token):
    """The fingerprints of all the rows before the token, and of all those after it."""
    pages = (
        client.page(query["sql"], params=query["params"], numRows=MOST_ROWS, **{side: token})
        for side in ("before", "after")
    )
    return [fingerprint(rows(page)) for page in pages]
