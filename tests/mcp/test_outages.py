import asyncio
import json
import os
import signal

import pytest

from tests.mcp.shops import COMMAND, Shop, call, is_running, obedient
from tests.support.process import ServerProcess
from tests.support.turns import eventually, served
from turnwire import MCPServer


async def processes(caller):
    return json.loads((await call(caller, "processes")).result_summary)


async def test_a_program_that_dies_is_started_again_and_leaves_no_child(tmp_path, caplog):
    shop = Shop(tmp_path, "stdio")
    async with served(obedient(shop.server())) as caller:
        first = await processes(caller)
        assert "the outcome is unknown" in (await call(caller, "crash")).error_summary
        assert shop.notes == ["crash"]
        await eventually(lambda: not any(map(is_running, first)))

        second, also = await asyncio.gather(processes(caller), processes(caller))
        assert second[0] == also[0] != first[0]

        caplog.clear()
        os.kill(second[0], signal.SIGKILL)
        await eventually(lambda: "has gone" in caplog.text)
        third = await processes(caller)
    await eventually(lambda: not any(map(is_running, second + also + third)))


@pytest.mark.parametrize("transport", ["http", "legacy"])
async def test_an_endpoint_that_comes_back_is_used_again(tmp_path, transport):
    with Shop(tmp_path, transport) as shop:
        async with served(obedient(shop.server())) as caller:
            assert "the outcome is unknown" in (await call(caller, "crash")).error_summary
            shop.stop()
            end = await call(caller, "refund", amount=1)
            assert end.error_summary == "Not run: the tool's MCP server is not available."
            shop.start()
            ends = await asyncio.gather(*(call(caller, "refund", amount=n) for n in (2, 3)))
            assert [end.result_summary for end in ends] == ["Refunded 2.", "Refunded 3."]
    assert sorted(shop.notes) == ["crash", "refund 2", "refund 3"]


async def test_a_program_that_cannot_come_back_fails_calls_until_it_can(tmp_path, caplog):
    broken = tmp_path / "broken"
    script = 'if [ -e broken ]; then echo no disk >&2; exit 1; fi; exec "$@"'
    server = MCPServer(
        command=["sh", "-c", script, "sh", *COMMAND],
        cwd=tmp_path,
        env={"SHOP_NOTES": "notes"},
        tools=["crash", "refund"],
    )
    async with served(obedient(server)) as caller:
        broken.touch()
        await call(caller, "crash")
        assert (await call(caller, "refund")).error_summary.startswith("Not run")
        assert "no disk" in caplog.text
        broken.unlink()
        assert (await call(caller, "refund")).result_summary == "Refunded 500."


async def test_a_program_that_ignores_the_end_of_its_input_dies_with_a_killed_turnwire(tmp_path):
    command = ["sh", "-c", 'echo $$ > pid; "$@"; exec sleep 100', "sh", *COMMAND]
    (tmp_path / "app.py").write_text(
        "from turnwire import Agent, MCPServer\n"
        "from turnwire.testing import ScriptedModel\n"
        f"agent = Agent(ScriptedModel(), tools=[MCPServer(command={command}, tools=['refund'])])"
    )
    with ServerProcess(tmp_path, "app.py"):
        pid = int((tmp_path / "pid").read_text())
        assert is_running(pid)
    await eventually(lambda: not is_running(pid))
