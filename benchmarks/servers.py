"""The servers that are compared, and how each is installed and started."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
# In the checkout, because the system's temporary folder may be in memory, where fsync is free.
BUILD = HERE / ".build"

START_TIMEOUT = 60


class BenchmarkError(Exception):
    """The run cannot give a true figure."""


@dataclass(frozen=True)
class Contender:
    name: str
    protocol: str
    """A key of `protocols` in load/clients.go."""
    command: str
    """Split at spaces. {python} and {folder} are the contender's own, and {port} is a free one."""

    @property
    def folder(self) -> Path:
        return HERE / "peers" / self.name


TURNWIRE = Contender(
    "turnwire",
    "turnwire",
    "{python} -m turnwire serve --model openai-chat:mock --listen 127.0.0.1:{port}",
)

PEERS = [
    Contender(
        "relay",
        "sse",
        "{python} -m uvicorn app:app --app-dir {folder} --host 127.0.0.1 --port {port}"
        " --loop uvloop --http httptools --no-access-log --no-proxy-headers"
        " --backlog 4096 --timeout-keep-alive 60",
    ),
]


@dataclass(frozen=True)
class Server:
    protocol: str
    port: int
    pid: int


def install(peer: Contender) -> None:
    """Gives a peer an environment of its own, renewed when its requirements change."""
    requirements = peer.folder / "requirements.txt"
    environment = BUILD / peer.name
    installed = environment / requirements.name
    if installed.exists() and installed.read_bytes() == requirements.read_bytes():
        return
    subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
    subprocess.run([environment / "bin/pip", "install", "--quiet", "-r", requirements], check=True)
    installed.write_bytes(requirements.read_bytes())


@contextmanager
def running(contender: Contender, provider_url: str) -> Iterator[Server]:
    """Starts a server in an empty folder, with none of the caller's settings or keys."""
    python = sys.executable if contender is TURNWIRE else BUILD / contender.name / "bin/python"
    port = _free_port()
    command = [
        word.format(python=python, folder=contender.folder, port=port)
        for word in contender.command.split()
    ]
    environment = {
        "PATH": os.environ["PATH"],
        "OPENAI_BASE_URL": provider_url,
        # Of a real key's form, so that turnwire has one to watch for in every token.
        "OPENAI_API_KEY": "sk-" + secrets.token_hex(24),
    }
    log = BUILD / f"{contender.name}.log"
    with (
        tempfile.TemporaryDirectory(dir=BUILD) as folder,
        log.open("w") as output,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        ) as process,
    ):
        try:
            deadline = time.monotonic() + START_TIMEOUT
            while not _accepts(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchmarkError(f"{contender.name} did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield Server(contender.protocol, port, process.pid)
        finally:
            process.kill()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
