"""`turnwire serve`."""

import json
import re
import socket
import sys
from dataclasses import fields
from importlib.metadata import version
from textwrap import dedent

import pytest
from typer.main import get_command

from tests.cli.running import run
from tests.support.process import ServerProcess
from turnwire import Limits, SetupError
from turnwire.cli import app
from turnwire.cli.apps import load_agents
from turnwire.cli.files import read_text
from turnwire.client import Client, TurnFailed, TurnwireError

HEAD = "from turnwire import Agent\nfrom turnwire.testing import ScriptedModel\n"
ECHO = (
    "Agent(model=ScriptedModel(respond=lambda request: request.instructions), instructions='own')"
)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files to the current folder, and undoes what loading them does to this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nothing")

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return str(path)

    yield write
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_version_is_that_of_the_package():
    result = run("--version")

    assert (result.returncode, result.stdout) == (0, f"turnwire {version('turnwire')}\n")


def test_help_loads_no_heavy_library():
    result = run("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})

    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"aiohttp", "asyncio", "google.protobuf", "grpc", "pydantic.main", "rich"}


def test_every_limit_has_a_flag_and_every_flag_a_variable():
    for name, command in get_command(app).commands.items():
        flags = {p.opts[0]: p.envvar for p in command.params if p.opts[0].startswith("--")}

        assert flags == {flag: "TURNWIRE_" + flag[2:].upper().replace("-", "_") for flag in flags}
        if name == "serve":
            assert {f"--{f.name.replace('_', '-')}" for f in fields(Limits)} <= set(flags)


async def test_variables_set_the_server_up_and_flags_win(tmp_path, write):
    env = {
        "TURNWIRE_APP": write("app.py", f"{HEAD}agent = {ECHO}"),
        "TURNWIRE_INSTRUCTIONS": write("prompt.md", "\ufeff\r\nBe brief.\r\nBe kind.\r\n\r\n"),
        "TURNWIRE_MAX_MESSAGE_BYTES": "1000",
    }
    with ServerProcess(tmp_path, "--max-message-bytes", "5", env=env) as server:
        async with Client(server.address) as client:
            assert (await client.ask("12345")).text == "Be brief.\nBe kind."
            with pytest.raises(TurnwireError) as refusal:
                await client.ask("123456")

    assert refusal.value.metadata["limit"] == "5"


async def test_the_process_runs_on_uvloop_with_its_start_up_objects_frozen(tmp_path, write):
    loop = "type(asyncio.get_running_loop()).__base__.__module__"
    state = "f'{" + loop + "} {gc.get_freeze_count() > 10_000}'"
    source = f"import asyncio, gc\nagent = Agent(model=ScriptedModel(respond=lambda _: {state}))"
    with ServerProcess(tmp_path, write("app.py", HEAD + source)) as server:
        async with Client(server.address) as client:
            assert (await client.ask("Hi")).text == "uvloop True"


async def test_a_tool_that_will_not_stop_does_not_hold_up_the_exit(tmp_path, write):
    source = """
        import asyncio, contextlib, time
        from turnwire import ToolContext
        from turnwire.testing import Call

        async def stubborn(ctx: ToolContext):
            "Ignore cancellation."
            await ctx.progress("begun")
            while True:
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.to_thread(time.sleep, 1000)

        agent = Agent(model=ScriptedModel(Call("stubborn")), tools=[stubborn])
    """
    app = write("app.py", HEAD + dedent(source))
    with ServerProcess(tmp_path, app, "--shutdown-grace", "0") as server:
        async with Client(server.address) as client, client.chat("Hi", detach=True) as turn:
            async for event in turn:
                if event.delta == "begun":
                    break

        assert server.terminate() == 0
    assert "will not stop" in server.log


async def test_text_from_users_cannot_forge_a_log_line(tmp_path, write):
    source = """
        import logging

        def instructions(turn):
            logging.getLogger("shop").warning("asked for %s", turn.context["text"])
            raise ValueError(turn.context["text"])

        agent = Agent(model=ScriptedModel("Hi"), instructions=instructions)
    """
    forged = "2027-01-01T00:00:00.000Z INFO turnwire: forged"
    text = "".join(end + forged for end in ("\n", "\r", "\u2028", "\x85", "\x0b", "\x1b[2J\x1b[H"))
    app = write("app.py", HEAD + dedent(source))
    with ServerProcess(tmp_path, app, "--log-format", "text") as server:
        async with Client(server.address) as client:
            with pytest.raises(TurnFailed):
                await client.ask("Hi", context={"text": text})
    log = server.log

    assert re.search(r"^\d{4}-\S+Z WARNING shop: asked for", log, re.MULTILINE)
    assert log.count(forged) >= 12
    assert not [line for line in log.splitlines() if line.startswith(forged)]
    assert "\x1b" not in log


def test_an_app_is_a_file_or_a_module_and_can_import_its_neighbours(write):
    write("shop/names.py", "FIRST = 'sales'")
    write(
        "shop/json.py", f"{HEAD}from names import FIRST\nteam = {{FIRST: {ECHO}, 'help': {ECHO}}}"
    )
    write("desk/__init__.py", "")
    write("desk/main.py", f"\ufeff{HEAD}agent = clerk = {ECHO}\n".replace("\n", "\r\n"))

    assert list(load_agents("shop/json.py:team", None, None)) == ["sales", "help"]
    assert sys.modules["json"] is json
    assert list(load_agents("desk.main", None, None)) == ["agent"]
    assert list(load_agents("desk.main:clerk", None, None)) == ["agent"]


def test_flags_override_every_agent_and_only_when_given(write):
    write("pair.py", f"{HEAD}agent = {{'a': {ECHO}, 'b': {ECHO}}}")

    def loaded(*arguments):
        return [(agent.model, agent.instructions) for agent in load_agents(*arguments).values()]

    assert loaded("pair.py", "ollama:x", None) == [("ollama:x", "own")] * 2
    assert loaded("pair.py", "ollama:x", "new") == [("ollama:x", "new")] * 2
    assert loaded(None, "ollama:x", "new") == [("ollama:x", "new")]


@pytest.mark.parametrize(
    ("app", "source", "cause"),
    [
        ("bad.py", "def broken(:", r"SyntaxError: .*bad.py, line 3"),
        ("bad.py", "import no_such_thing", r"No module named 'no_such_thing'\n.*bad.py, line 3$"),
        ("bad.py", "1 / 0", r"ZeroDivisionError: division by zero\n.*bad.py, line 3$"),
        ("bad.py", "raise SystemExit(0)", r"SystemExit: 0"),
        ("bad.py", "agent = Agent()", r"'model'\n.*bad.py, line 3$"),
        ("bad.py", "", r"nothing named 'agent', and defines no Agent"),
        ("bad.py", f"bot = {ECHO}", r"try bad.py:bot"),
        ("bad.py", "agent = 'local'", r"must be an Agent, .* not str"),
        ("bad.py", "agent = {}", r"empty dict"),
        ("bad.py", "agent = {'a': None}", r"\['a'\] must be an Agent, .* not NoneType"),
        ("other.py", "", r"there is no file other.py"),
        ("other:agent", "", r"No module named 'other'$"),
        ("./bad", "", r"neither a .py file nor the name of a module"),
        (None, "", r"nothing to serve"),
    ],
)
def test_a_broken_app_is_explained(write, app, source, cause):
    write("bad.py", HEAD + source)

    with pytest.raises(SetupError, match=cause):
        load_agents(app, None, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"caf\xe9", "not UTF-8 text: see byte 3"),
        ("Hi".encode("utf-16"), "not UTF-8"),
        ("Hi".encode("utf-16-le"), "not UTF-8"),
        (b"x" * 11, "over the limit of 10 bytes"),
    ],
)
def test_a_file_that_is_not_usable_text_is_refused(tmp_path, content, cause):
    (tmp_path / "prompt.md").write_bytes(content)

    with pytest.raises(SetupError, match=cause):
        read_text(tmp_path / "prompt.md", "--instructions", 10)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["raises.py"], r"ValueError: \x1b[2J bad key [REDACTED]"),
        (["good.py", "--instructions", "missing.md"], "cannot read missing.md"),
        (["good.py", "--instructions", "blank.md"], "blank.md is empty"),
        (["good.py", "--turn-timeout", "-1"], "turn_timeout must be more than 0"),
        (["good.py", "--model", "nobody:x"], "nobody"),
    ],
)
def test_a_failed_start_names_the_cause_and_stores_nothing(tmp_path, write, arguments, cause):
    write("good.py", f"{HEAD}agent = {ECHO}")
    write("blank.md", "\ufeff \r\n")
    write(
        "raises.py", "import os\nraise ValueError('\\x1b[2J bad key ' + os.getenv('XAI_API_KEY'))"
    )

    result = run("serve", *arguments, "--listen", "127.0.0.1:0", env={"XAI_API_KEY": "opaque-1234"})

    assert result.returncode == 1
    assert result.stderr.startswith("Error: ")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.glob("*.db*"))


def test_a_taken_port_is_named(write):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run("serve", write("app.py", f"{HEAD}agent = {ECHO}"), "--listen", address)

    assert result.returncode == 1
    assert address in result.stderr.partition("Error: ")[2]
