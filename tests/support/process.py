"""`turnwire serve` in a process of its own, to signal, kill and restart."""

import os
import random
import re
import socket
import subprocess
import sys
import threading
from contextlib import suppress

LISTENING = re.compile(r"turnwire is listening on (\S+)")


def _quiet_port():
    """Below the ephemeral range, where another socket could take it during a restart."""
    while True:
        address = "127.0.0.1", random.SystemRandom().randrange(20_000, 32_000)
        with suppress(OSError), socket.create_server(address):
            return address[1]


class ServerProcess:
    def __init__(self, folder, *serve_args, env=None):
        self.folder = folder
        self.store = folder / "turnwire.db"
        self.address = f"127.0.0.1:{_quiet_port()}"
        self.process = None
        self._args = [str(arg) for arg in serve_args]
        self._env = {**os.environ, **(env or {})}
        self._lines = []

    @property
    def log(self):
        """All that it has written to stderr, over all its starts."""
        return "".join(self._lines)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        """Starts it and waits until it listens: after the first time, on the same port."""
        command = [sys.executable, "-m", "turnwire", "serve", "--listen", self.address]
        self.process = subprocess.Popen(
            [*command, "--store", str(self.store), *self._args],
            cwd=self.folder,
            env=self._env,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        for line in self.process.stderr:
            self._lines.append(line)
            if listening := LISTENING.search(line):
                self.address = listening[1]
                self.http_address = self._announced("the inspector is at")
                self.metrics_address = self._announced("metrics are at")
                break
        else:
            raise AssertionError(f"the server exited with {self.process.wait()}:\n{self.log}")
        self._reader = threading.Thread(target=self._keep_log, args=[self.process.stderr])
        self._reader.start()

    def kill(self):
        self.process.kill()
        return self.wait()

    def terminate(self):
        """Sends SIGTERM, and gives the exit code."""
        self.process.terminate()
        return self.wait()

    def wait(self):
        code = self.process.wait(timeout=60)
        self._reader.join()
        return code

    def _announced(self, words):
        return next(reversed(re.findall(words + r" https?://([^/]+)/", self.log)), None)

    def _keep_log(self, stderr):
        with stderr:
            for line in stderr:
                self._lines.append(line)
