import os
from pathlib import Path

import pytest

from tests.support import turns
from tests.support.postgres import Postgres
from tests.support.process import ServerProcess

BUSY_APP = Path(__file__).parent / "support/busy_app.py"


def pytest_xdist_auto_num_workers():
    # Tests spend much of their time waiting for other processes.
    return os.cpu_count() + 1


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture
async def postgres(postgres_server):
    await postgres_server.empty()
    return postgres_server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path, monkeypatch):
    """Runs a test on each kind of store, which `served` then uses by default."""
    on_file = request.param == "sqlite"
    location = tmp_path / "turnwire.db" if on_file else request.getfixturevalue("postgres").url
    monkeypatch.setattr(turns, "default_store", location)
    return location


@pytest.fixture
def process(tmp_path, store, request):
    """A server of the agent in busy_app.py. Parametrize it indirectly to add flags."""
    flags = ["--store", store, "--lease-seconds", "1", *getattr(request, "param", ())]
    with ServerProcess(tmp_path, BUSY_APP, *flags) as process:
        yield process
