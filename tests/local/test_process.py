"""The local model inside `turnwire serve`."""

import os
import select
import signal
import socket
from pathlib import Path

import pytest

from tests.cli.running import run
from tests.support.process import ServerProcess
from turnwire import SetupError
from turnwire.client import Client
from turnwire.models.local import LocalModel

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

APP = """
import os
from turnwire import Agent
from turnwire.testing import ScriptedModel

agent = {
    "first": Agent(model=MODEL),
    "second": Agent(model=MODEL),
    "pid": Agent(model=ScriptedModel(str(os.getpid()))),
}
"""


def write_app(folder, spec):
    (folder / "app.py").write_text(APP.replace("MODEL", repr(spec)))
    return str(folder / "app.py")


async def children(client):
    server = (await client.ask("?", agent="pid")).text
    lists = Path(f"/proc/{server}/task").glob("*/children")
    return [int(pid) for path in lists for pid in path.read_text().split()]


@pytest.mark.parametrize("stop", ["kill", "terminate"])
async def test_agents_share_one_child_which_ends_with_the_server(tmp_path, model_file, stop):
    with ServerProcess(tmp_path, write_app(tmp_path, f"local:{model_file}")) as server:
        async with Client(server.address) as client:
            [child] = await children(client)
        # Unlike its number, this still names the child once it is gone.
        handle = os.pidfd_open(child)
        assert not select.select([handle], [], [], 0)[0]
        getattr(server, stop)()

        assert select.select([handle], [], [], 30)[0]
        os.close(handle)


async def test_a_child_that_dies_is_replaced_and_no_proxy_sees_it(tmp_path, model_file):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{unused.getsockname()[1]}"
        env = {"HTTP_PROXY": proxy, "http_proxy": proxy, "NO_PROXY": "", "no_proxy": ""}
        with ServerProcess(tmp_path, write_app(tmp_path, "local"), env=env) as server:
            async with Client(server.address) as client:
                [child] = await children(client)
                os.kill(child, signal.SIGKILL)

                assert (await client.ask("Hello!")).text
        assert "starting it again" in server.log


async def test_a_file_that_is_no_model_is_explained(tmp_path):
    (tmp_path / "page.gguf").write_text("<html>Not found</html>")

    with pytest.raises(SetupError, match=r"(?s)cannot load .*page.gguf.*expected 'GGUF'"):
        await LocalModel(tmp_path / "page.gguf").start()


def test_a_failed_download_is_explained(tmp_path):
    env = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}

    result = run("serve", "--model", "local", "--listen", "127.0.0.1:0", env=env, cwd=tmp_path)

    assert result.returncode == 1
    assert "cannot download HuggingFaceTB/SmolLM2-360M-Instruct" in result.stderr
    assert "Traceback" not in result.stderr
