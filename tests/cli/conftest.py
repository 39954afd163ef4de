import asyncio
from pathlib import Path

import pytest

from tests.cli.running import run
from tests.support.process import ServerProcess
from turnwire.client import Client


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    app = Path(__file__).with_name("agents.py")
    with ServerProcess(tmp_path_factory.mktemp("cli"), str(app)) as server:
        yield server.address


@pytest.fixture
def turnwire(address):
    """Runs a command against the shared server."""
    return lambda *arguments, **options: run(*arguments, "--address", address, **options)


@pytest.fixture
def call(address):
    """Runs `use(client)` against the shared server."""

    async def with_client(use):
        async with Client(address) as client:
            return await use(client)

    return lambda use: asyncio.run(with_client(use))
