"""A real PostgreSQL server on loopback, which the tests start themselves."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import asyncpg
import pytest

# PostgreSQL refuses to run as root.
# `user=` would make subprocess fork, which gRPC's threads do not always survive.
AS_USER = ["setpriv", "--reuid", "nobody"] if os.getuid() == 0 else []


def programs():
    # Debian keeps them off the PATH.
    path = os.pathsep.join([os.environ["PATH"], *sorted(glob.glob("/usr/lib/postgresql/*/bin"))])
    if not (initdb := shutil.which("initdb", path=path)):
        pytest.skip("the PostgreSQL suite needs initdb and postgres")
    return Path(initdb).resolve().parent


class Postgres:
    def __enter__(self):
        self._programs = programs()
        self.folder = Path(tempfile.mkdtemp(prefix="turnwire-pg-"))
        if AS_USER:
            shutil.chown(self.folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://test@127.0.0.1:{self.port}/postgres?sslmode=disable"
        initdb = [self._programs / "initdb", "-U", "test", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [*AS_USER, *initdb, "-A", "trust", "data"],
            cwd=self.folder,
            check=True,
            capture_output=True,
        )
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        log = self.folder / "log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [
                    *AS_USER,
                    self._programs / "postgres",
                    "-D",
                    "data",
                    "-h",
                    "127.0.0.1",
                    "-p",
                    str(self.port),
                    "-k",
                    "",
                ],
                cwd=self.folder,
                stderr=output,
            )
        ready = [
            self._programs / "pg_isready",
            "-q",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-U",
            "test",
        ]
        while subprocess.run(ready, check=False).returncode:
            assert self.process.poll() is None, log.read_text()

    def crash(self):
        """Stops it with no checkpoint, so that it must recover."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    async def run(self, statement, *values):
        connection = await asyncpg.connect(self.url)
        try:
            return await connection.fetch(statement, *values)
        finally:
            await connection.close()

    async def empty(self):
        await self.cut_connections()
        await self.run("DROP SCHEMA IF EXISTS turnwire CASCADE")

    async def cut_connections(self):
        await self.run(
            """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
               WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"""
        )
