"""A Java program that answers each line on its standard input with one line on its standard output."""

import json
import select
import subprocess
import tempfile
from pathlib import Path
from typing import IO, Self

from harness import Json
from harness.java import java_command

from .measure import TooSlow

JVM_OPTIONS = ["-Xms4g", "-Xmx4g", "-XX:+UseParallelGC"]


class JavaPeer:
    """Starts at the first request, and stays up so that its compiled code stays warm."""

    def __init__(self, project: str, main_class: str) -> None:
        self._project = Path(__file__).parent / "java" / project
        self._main_class = main_class
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self._log: IO[bytes] = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._log.close()

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def ask(self, *words: object, timeout_s: float = 120) -> Json:
        """Sends the words with tabs between them. Past the timeout, stops the program."""
        if self._process is None:
            command = java_command(self._project, self._main_class, *JVM_OPTIONS)
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        requests.write("\t".join(map(str, words)).encode() + b"\n")
        requests.flush()
        if not select.select([replies], [], [], timeout_s)[0]:
            self.stop()
            raise TooSlow
        if reply := replies.readline():
            return json.loads(reply)
        self._log.seek(0)
        raise RuntimeError(f"{self._main_class} exited:\n{self._log.read().decode(errors='replace')[-4000:]}")

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None
