"""Starts PostgreSQL with the databases named as arguments, prints their URLs, and stops when its input closes.

This lets tests in other languages use the harness.
"""

import sys

from .postgres import Postgres

if __name__ == "__main__":
    with Postgres() as server:
        print(*(server.create_database(name).url for name in sys.argv[1:]), flush=True)
        sys.stdin.read()
