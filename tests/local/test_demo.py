"""`make demo`, on the real model."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from urllib.request import urlopen

import pytest
from google.protobuf.json_format import ParseDict

from tests.cli.running import Terminal, environment
from turnwire import v1
from turnwire.client import Client

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.usefixtures("model_file")]

ROOT = Path(__file__).parents[2]


def test_in_a_pipe_it_shows_a_tool_call_and_exits():
    result = subprocess.run(
        ["make", "demo"],
        cwd=ROOT,
        env=environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r'(?s)multiply.*"a": 17, "b": 23.*→ 391.*╯\n.*391', result.stdout)
    assert "The inspector is at http://127.0.0.1:" in result.stdout
    assert "grpcurl" not in result.stdout


async def test_on_a_terminal_it_goes_on_as_a_chat():
    with Terminal("make", "demo", cwd=ROOT) as terminal:
        terminal.expect("→ 391")
        terminal.expect("ChatService/Chat")
        terminal.expect("> ")
        terminal.type("What is 12 * 12?\n")
        terminal.expect("→ 144")
        terminal.expect("> ")

        with urlopen(re.search(r"inspector is at (\S+)", terminal.output)[1]) as inspector:
            assert b"<title>turnwire</title>" in inspector.read()

        *_, data, address, method = shlex.split(re.search("grpcurl .*", terminal.output)[0])
        request = ParseDict(json.loads(data), v1.ChatRequest())
        async with Client(address) as client:
            [call] = (await client.ask(request.message)).tool_calls
        assert method == "turnwire.v1.ChatService/Chat"
        assert (call.tool, call.phase) == ("get_time", v1.TOOL_PHASE_DONE)

        terminal.type("\x04")
        assert terminal.wait() == 0
