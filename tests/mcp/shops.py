"""Starts the server in shop.py, and has an agent call its tools."""

import json
import os
import subprocess
import sys
from pathlib import Path

from turnwire import Agent, MCPServer
from turnwire.models.messages import UserMessage
from turnwire.testing import Call, ScriptedModel

COMMAND = [sys.executable, str(Path(__file__).with_name("shop.py"))]
# Without those whose names a provider would refuse.
TOOLS = ["find_order", "refund", "refuse", "nothing", "long_text", "photo"]
TOOLS += ["hang", "crash", "processes", "settings"]


class Shop:
    """`transport` is stdio, http, or legacy for HTTP with a session."""

    def __init__(self, folder, transport):
        self.transport = transport
        self._notes = folder / "notes"
        self._notes.touch()
        self._env = {"SHOP_NOTES": str(self._notes)}
        self._port = 0
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    @property
    def notes(self):
        return self._notes.read_text().splitlines()

    def start(self):
        if self.transport != "stdio":
            command = [*COMMAND, str(self._port), self.transport]
            env = os.environ | self._env
            self._process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE)
            self._port = int(self._process.stdout.readline())

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def server(self, env=None, **options):
        options = {"tools": TOOLS} | options
        if self.transport == "stdio":
            return MCPServer(command=COMMAND, env=self._env | (env or {}), **options)
        return MCPServer(url=f"http://127.0.0.1:{self._port}/mcp", **options)


def obedient(*tools):
    """An agent that makes the call in the user's message, and then repeats its result."""

    def respond(request):
        last = request.messages[-1]
        if isinstance(last, UserMessage):
            return Call(*json.loads(last.text))
        return last.content or "(nothing)"

    return Agent(ScriptedModel(respond=respond), tools=tools)


def ask(name, **arguments):
    return json.dumps([name, arguments])


async def call(caller, name, **arguments):
    """The call's TOOL_EXECUTION_END."""
    events = await caller.chat(ask(name, **arguments))
    assert events.reason == "COMPLETED"
    [end] = events.tool_ends
    return end


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")
