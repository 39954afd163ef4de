"""Drives the Go program in load/, which is both the model provider and the clients."""

import resource
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from urllib.parse import urlsplit

import msgspec

from benchmarks.contenders import BUILD, HERE
from benchmarks.servers import BenchmarkError, Server


@dataclass(frozen=True, kw_only=True)
class Load:
    """The fields of this and of `Result` are explained in load/job.go."""

    streams: int
    tokens: int
    rate: int = 0
    turns: int = 0
    rounds: int = 0
    calls: int = 0
    session: str = ""
    watchers: int = 0
    pause: float = 0
    ramp: float = 0.5
    window: float


@dataclass(frozen=True)
class Result:
    tokens: int
    turns: int
    all_tokens: int
    server_cpu: float
    own_cpu: float
    memory: int
    lag_p99: float
    first_token_p50: float
    first_token_p99: float
    provider_late: float
    failures: int
    first_failure: str


class Generator:
    def __init__(self, process: subprocess.Popen[bytes], streams_per_connection: int) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self._jobs, self._results = process.stdin, process.stdout
        self._streams_per_connection = streams_per_connection
        self.provider_url = self._read().decode().strip()
        self.provider = Server(
            "chat-completions", urlsplit(self.provider_url).port or 0, process.pid
        )

    def attempt(self, server: Server, load: Load) -> Result:
        """Runs a load that the server may fail under."""
        job = asdict(load) | {"protocol": server.protocol, "port": server.port, "pid": server.pid}
        job["streams_per_connection"] = self._streams_per_connection
        self._jobs.write(msgspec.json.encode(job) + b"\n")
        self._jobs.flush()
        return msgspec.json.decode(self._read(), type=Result)

    def run(self, server: Server, load: Load) -> Result:
        result = self.attempt(server, load)
        if result.failures:
            raise BenchmarkError(f"{result.failures} turns failed: {result.first_failure}")
        return result

    def _read(self) -> bytes:
        if line := self._results.readline():
            return line
        raise BenchmarkError("the load generator stopped, for the reason above")


@contextmanager
def generating(streams_per_connection: int = 100) -> Iterator[Generator]:
    if sys.platform != "linux" or not shutil.which("go"):
        raise BenchmarkError("it needs Linux and Go")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    BUILD.mkdir(exist_ok=True)
    program = BUILD / "load"
    subprocess.run(["go", "-C", HERE / "load", "build", "-o", program], check=True)
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Generator(process, streams_per_connection)
        finally:
            process.kill()
