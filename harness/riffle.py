"""A running `riffle serve` or `riffle proxy`."""

import http.client
import os
import ssl
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from .client import Client
from .process import HOST, Command, Process, free_port

Settings = Mapping[str, object]

DEBUG_BINARY = Path(__file__).resolve().parents[1] / "target/debug/riffle"


def riffle_binary() -> Path:
    """`$RIFFLE`, or else the debug build."""
    path = Path(os.environ.get("RIFFLE") or DEBUG_BINARY).resolve()
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist: run `cargo build`, or set RIFFLE to the binary")
    return path


def run_positions(words: Sequence[str], shards: Iterable[str], settings: Settings | None = None) -> None:
    """Runs `riffle positions`, which must succeed."""
    own = _repeated("--set", (f"{key}={_setting_text(value)}" for key, value in (settings or {}).items()))
    command = ["positions", *words, *_repeated("--shard", shards), *own]
    subprocess.run([riffle_binary(), *command], check=True, stdout=subprocess.DEVNULL)


def create_positions(shards: Iterable[str], table: str, order: str, settings: Settings | None = None) -> None:
    run_positions(["create", table, "--order", order], shards, settings)


class Riffle(Process):
    """Made by `serve` or `proxy`. It runs in `dir`, so a relative path in a setting is deleted with it.

    `settings` become `--set` flags, and `args` are added as they are. With TLS on, `tls` is the client's context.
    """

    start_timeout_s = 30

    def __init__(
        self,
        args: Sequence[str],
        settings: Settings | None = None,
        *,
        pg_port: int | None = None,
        mysql_port: int | None = None,
        env: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(env=env)
        self.args = list(args)
        self.settings = dict(settings or {})
        self.port = free_port()
        self.pg_port = pg_port
        self.mysql_port = mysql_port
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        self.client = Client(self.port, tls=tls)

    @classmethod
    def serve(
        cls,
        shards: Iterable[str],
        settings: Settings | None = None,
        *,
        pg_listen: bool = False,
        mysql_listen: bool = False,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> Self:
        """A broker before `shards`, each a URL or `NAME=URL`."""
        pg_port, mysql_port = (free_port() if is_wanted else None for is_wanted in (pg_listen, mysql_listen))
        command = ["serve", *_repeated("--shard", shards), *args]
        return cls(command, settings, pg_port=pg_port, mysql_port=mysql_port, env=env, tls=tls)

    @classmethod
    def proxy(
        cls,
        brokers: Iterable[str],
        settings: Settings | None = None,
        *,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> Self:
        """A proxy before the brokers at these URLs."""
        return cls(["proxy", *_repeated("--broker", brokers), *args], settings, env=env, tls=tls)

    def pg_url(self, user: str = "riffle", database: str = "riffle") -> str:
        """The URL of the PostgreSQL port. `user` may be `name:password`."""
        if self.pg_port is None:
            raise ValueError("this broker was started without pg_listen")
        return f"postgresql://{user}@{HOST}:{self.pg_port}/{database}"

    def command(self) -> Command:
        listeners = ["--listen", f"{HOST}:{self.port}"]
        if self.pg_port is not None:
            listeners += ["--pg-listen", f"{HOST}:{self.pg_port}"]
        if self.mysql_port is not None:
            listeners += ["--mysql-listen", f"{HOST}:{self.mysql_port}"]
        settings = (f"{key}={_setting_text(value)}" for key, value in self.settings.items())
        return [riffle_binary(), *self.args, *listeners, *_repeated("--set", settings)]

    def is_ready(self) -> bool:
        # Liveness, so that a test can start a broker whose shards are down.
        try:
            with Client(self.port, tls=self.client.tls, timeout_s=5) as client:
                return client.request("GET", "/health/live").status == 200
        except (OSError, http.client.HTTPException):
            return False

    def stop(self, timeout_s: float = 15) -> None:
        self.client.close()
        super().stop(timeout_s)


def _repeated(flag: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]


def _setting_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
