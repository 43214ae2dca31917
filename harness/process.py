"""A child process with a log and a scratch directory: the base of every server here."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import psutil

HOST = "127.0.0.1"

Command = Sequence[str | Path]

_ports_given: set[int] = set()


def free_port() -> int:
    """A loopback port that is unused now, and that no earlier call returned."""
    while True:
        with socket.create_server((HOST, 0)) as listener:
            port: int = listener.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def wait_until(condition: Callable[[], object], what: str, timeout_s: float = 30) -> None:
    """Polls until `condition` is true. `what` completes the sentence "waited for ..." in the error."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() >= deadline:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(0.02)


class Process:
    """Starts on entering a `with` block. On leaving it, stops and deletes `dir`.

    A subclass gives `command` and `is_ready`, and may write files in `prepare`.
    """

    stop_signal = signal.SIGTERM
    start_timeout_s: float = 60
    # Whether the program gives up root's rights by itself, once it is loaded.
    changes_user = False

    dir: Path
    _child: subprocess.Popen[bytes]

    def __init__(self, *, env: Mapping[str, str] | None = None, unprivileged: bool = False) -> None:
        """With `unprivileged`, a process started by root runs as `nobody`, as database servers insist."""
        self._env = {**os.environ, **(env or {})}
        self._account = pwd.getpwnam("nobody") if unprivileged and os.geteuid() == 0 else None
        self._cleanup = ExitStack()

    def prepare(self) -> None:
        """Runs once, before the first start."""

    def command(self) -> Command:
        raise NotImplementedError

    def is_ready(self) -> bool:
        raise NotImplementedError

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._cleanup = cleanup
            prefix = f"riffle-{type(self).__name__.lower()}-"
            self.dir = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix=prefix)))
            self._hand_over(self.dir)
            self.prepare()
            cleanup.callback(self.stop)
            self.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self) -> None:
        """Starts the process and waits until it is ready. After a stop, it comes back on the same port and files."""
        if self.is_running:
            raise RuntimeError(f"{type(self).__name__} is already running")
        self._child = self._spawn(self.command())
        try:
            wait_until(lambda: not self.is_running or self.is_ready(), type(self).__name__, self.start_timeout_s)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self._log_tail()}") from None
        if not self.is_running:
            raise RuntimeError(f"{type(self).__name__} exited with {self._child.returncode}:\n{self._log_tail()}")

    def stop(self, timeout_s: float = 15) -> None:
        """Asks the process to exit, and kills it if it takes too long."""
        if not self.is_running:
            return
        self.send_signal(self.stop_signal)
        try:
            self.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        """Ends the process and its descendants without warning, as a power cut would."""
        if not self.is_running:
            return
        # Frozen, it cannot fork between the listing and the kill.
        self.send_signal(signal.SIGSTOP)
        descendants = psutil.Process(self.pid).children(recursive=True)
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        self._child.kill()
        self._child.wait()
        wait_until(lambda: all(map(_has_ended, descendants)), "the killed processes to end")

    def restart(self) -> None:
        self.stop()
        self.start()

    def send_signal(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def wait(self, timeout_s: float = 30) -> int:
        """Waits for the process to exit, and returns its status."""
        return self._child.wait(timeout_s)

    @property
    def is_running(self) -> bool:
        return hasattr(self, "_child") and self._child.poll() is None

    @property
    def pid(self) -> int:
        return self._child.pid

    def log(self) -> str:
        """Standard output and standard error so far, across restarts."""
        return (self.dir / "output.log").read_text(errors="replace")

    def rss_mb(self) -> float:
        return psutil.Process(self.pid).memory_info().rss / 2**20

    def peak_rss_mb(self) -> float:
        """The most memory resident at any time since the start. Linux only."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024

    def open_fds(self) -> int:
        return psutil.Process(self.pid).num_fds()

    def write_file(self, name: str, text: str) -> Path:
        """Writes a file in `dir` that only the process can read, as a TLS key must be."""
        path = self.dir / name
        path.write_text(text)
        path.chmod(0o600)
        self._hand_over(path)
        return path

    def run_tool(self, command: Command) -> None:
        """Runs a setup command to its end, as the process's user and in `dir`."""
        if self._spawn(command).wait() != 0:
            raise RuntimeError(f"{command[0]} failed:\n{self._log_tail()}")

    def _spawn(self, command: Command) -> subprocess.Popen[bytes]:
        identity: dict[str, Any] = {}
        if self._account and not self.changes_user:
            identity = {"user": self._account.pw_uid, "group": self._account.pw_gid, "extra_groups": []}
        with (self.dir / "output.log").open("ab") as log:
            return subprocess.Popen(
                command, cwd=self.dir, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **identity
            )

    def _hand_over(self, path: Path) -> None:
        if self._account:
            shutil.chown(path, self._account.pw_uid, self._account.pw_gid)

    def _log_tail(self) -> str:
        return self.log()[-3000:]


def _has_ended(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
