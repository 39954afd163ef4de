"""Runs the command as its users do: in a pipe, or on a terminal."""

import json
import os
import select
import subprocess
import sys
import time

from google.protobuf.json_format import ParseDict

from turnwire import v1
from turnwire.testing import check_guarantees

TURNWIRE = [sys.executable, "-m", "turnwire"]
PATIENCE = 60

# Makes stdin the controlling terminal, so that typing Ctrl-C sends SIGINT.
_LOG_IN = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.login_tty(0)
os.execvp(sys.argv[1], sys.argv[1:])
"""


def environment(**extra):
    ours = ("TURNWIRE_", "NO_COLOR", "FORCE_COLOR", "TTY_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return kept | {"TERM": "xterm", "COLUMNS": "200", "PYTHONUTF8": "1"} | extra


def run(*arguments, stdin=b"", env=None, cwd=None):
    result = subprocess.run(
        [*TURNWIRE, *arguments],
        input=stdin,
        capture_output=True,
        env=environment(**env or {}),
        cwd=cwd,
        timeout=PATIENCE,
    )
    # Decoded by hand, because text mode would hide a carriage return.
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


def events_in(output, after_seq=0):
    events = [ParseDict(json.loads(line), v1.StreamEvent()) for line in output.splitlines()]
    check_guarantees(events, after_seq=after_seq)
    return events


class Terminal:
    def __init__(self, *command, cwd=None):
        self._fd, child = os.openpty()
        self._seen = b""
        self._position = 0
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", _LOG_IN, *command], stdin=child, env=environment(), cwd=cwd
        )
        os.close(child)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._fd)

    @property
    def output(self):
        return self._seen.decode().replace("\r\n", "\n")

    def type(self, keys):
        os.write(self._fd, keys.encode())

    def expect(self, text):
        """Waits for text that comes after what was last expected."""
        deadline = time.monotonic() + PATIENCE
        while (found := self._seen.find(text.encode(), self._position)) < 0:
            assert self._read(deadline), f"it ended without {text!r}:\n{self.output}"
        self._position = found + len(text.encode())

    def wait(self):
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        return self.process.wait()

    def _read(self, deadline):
        ready, _, _ = select.select([self._fd], [], [], max(deadline - time.monotonic(), 0))
        assert ready, f"it went quiet:\n{self.output}"
        try:
            data = os.read(self._fd, 65536)
        except OSError:  # How Linux says that the other end has closed.
            return False
        self._seen += data
        return bool(data)
