"""Installs and starts a contender."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contenders import BUILD, HERE, Contender

START_TIMEOUT = 60
NODE = "24"


class BenchmarkError(Exception):
    """The run cannot give a true figure."""


@dataclass(frozen=True)
class Server:
    protocol: str
    port: int
    pid: int


def install(peer: Contender) -> None:
    """Gives a peer an environment of its own, renewed when its pins change."""
    is_node = (peer.source / "package.json").exists()
    pins = peer.source / ("package-lock.json" if is_node else "requirements.txt")
    home, stamp = peer.environment, peer.environment / "installed"
    if not (stamp.exists() and stamp.read_bytes() == pins.read_bytes()):
        print(f"Installing {peer.name}", file=sys.stderr)
        if is_node:
            _install_node(peer)
        else:
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            pip = [str(home / "bin/pip"), "install", "--quiet", "--disable-pip-version-check"]
            subprocess.run([*pip, "-r", pins], check=True)
        stamp.write_bytes(pins.read_bytes())
    if is_node:
        shutil.copy(peer.source / "app.js", home)  # Node looks for packages beside the script


def _install_node(peer: Contender) -> None:
    if not shutil.which("micromamba"):
        raise BenchmarkError(f"{peer.name} needs micromamba, to install Node {NODE}")
    home = peer.environment
    shutil.rmtree(home, ignore_errors=True)
    create = "micromamba create --yes --quiet --override-channels --channel conda-forge --prefix"
    subprocess.run([*create.split(), home, f"nodejs={NODE}"], check=True)
    shutil.copytree(peer.source, home, dirs_exist_ok=True)
    path = {"PATH": f"{home / 'bin'}:{os.environ['PATH']}"}
    subprocess.run(
        [home / "bin/npm", "ci", "--silent"], cwd=home, env=os.environ | path, check=True
    )


@contextmanager
def empty_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        yield Path(folder)


@contextmanager
def running(
    contender: Contender, provider_url: str, folder: Path, *, graceful: bool = False
) -> Iterator[Server]:
    """Starts a server in the folder, with none of the caller's settings or keys."""
    port = _free_port()
    places = {"python": sys.executable, "env": contender.environment, "source": contender.source}
    command = [word.format(port=port, here=HERE, **places) for word in contender.command.split()]
    environment = {
        "PATH": os.environ["PATH"],
        "OPENAI_BASE_URL": provider_url,
        # Of a real key's form, so that turnwire has one to watch for in every token.
        "OPENAI_API_KEY": "sk-" + secrets.token_hex(24),
        **dict(contender.variables),
    }
    log = BUILD / f"{contender.name}.log"
    with (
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
                time.sleep(0.005)
            yield Server(contender.protocol, port, process.pid)
            if graceful:
                process.terminate()
                process.wait(START_TIMEOUT)
        finally:
            process.kill()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
