"""Runs a command with a PostgreSQL and a MariaDB server of its own, and exits with its status.

Usage: harness/python test -m harness.lend COMMAND [ARGUMENT]...

`RIFFLE_TEST_POSTGRES` and `RIFFLE_TEST_MYSQL` give the command a superuser's URL for each, which ends in the name of an
empty database. With `MYSQL_BIN` set, the second server is MySQL.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from .mariadb import MariaDb
from .postgres import Postgres

DATABASE = "lent"


def run_with_servers(command: Sequence[str]) -> int:
    with Postgres() as postgres, MariaDb() as mysql:
        urls = {
            "RIFFLE_TEST_POSTGRES": postgres.create_database(DATABASE).url,
            "RIFFLE_TEST_MYSQL": mysql.create_database(DATABASE).url,
        }
        status = subprocess.run(command, env={**os.environ, **urls}, check=False).returncode
    # As a shell reports a command that a signal ended.
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    # Python's default would end this process at once, and leave the servers running.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(run_with_servers(sys.argv[1:]))
