"""Runs the `riffle` command to its end."""

import os
import pty
import subprocess
from contextlib import suppress

from harness import riffle_binary


def riffle(*args, timeout=120, **options):
    return subprocess.run([riffle_binary(), *args], capture_output=True, encoding="utf-8", timeout=timeout, **options)


def riffle_on_terminal(*args):
    """The exit status, and all that the terminal was sent."""
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([riffle_binary(), *args], stdin=theirs, stdout=theirs, stderr=theirs) as child:
        os.close(theirs)
        # Linux reports the end of a terminal as an error.
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return child.returncode, shown.decode().replace("\r\n", "\n")
