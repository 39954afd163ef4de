"""Runs a page's blocks from top to bottom, in a folder that looks like the checkout.

    sh, python, go, ts     is run, and must succeed
    sh serve               keeps running, and is the server for the blocks after it
    python title="app.py"  is saved under that name (any language), and imported if it is Python
    sh norun               is only checked for sense (any language): see test_pages.py

Port 50051 stands for the current server, which at first is a scripted one, and 8080 for its HTTP
port. Every provider's variables lead to a mock.
"""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.clients import toolchains
from tests.support.process import LISTENING

DEFAULT_ADDRESS = re.compile(r"(127\.0\.0\.1|localhost|0\.0\.0\.0):50051")
DEFAULT_HTTP_ADDRESS = re.compile(r"(127\.0\.0\.1|localhost):8080")
INSPECTOR = re.compile(r"the inspector is at https?://([^/]+)/")
ANY_PORT = "127.0.0.1:0"
LINKED = [".venv", "buf.yaml", "clients", "docs", "examples", "protos"]
BASH = ["bash", "-euo", "pipefail", "-c"]
# As `python FILE` does, but `await` may stand at the top level.
RUN_PYTHON = """
import ast, asyncio
code = compile(open("snippet.py").read(), "snippet.py", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if coroutine := eval(code):
    asyncio.run(coroutine)
"""


class PageRunner(contextlib.AsyncExitStack):
    def __init__(self, folder, address, environment):
        super().__init__()
        self.folder, self.address = folder, address
        self.environment = {
            **os.environ,
            **environment,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TURNWIRE_LISTEN": ANY_PORT,
        }
        self._server = None
        self._http_address = ANY_PORT
        self._projects = {}
        for name in LINKED:
            (folder / name).symlink_to(toolchains.ROOT / name)

    async def run(self, block):
        serves = block.mode == "serve" or "Server(" in block.text
        text = DEFAULT_ADDRESS.sub(ANY_PORT if serves else self.address, block.text)
        text = DEFAULT_HTTP_ADDRESS.sub(ANY_PORT if serves else self._http_address, text)
        if block.mode == "serve":
            await self._serve(block, text)
        elif name := block.mode.partition("title=")[2]:
            assert "/" not in name, f"{block.place}: a title must be a plain file name"
            (self.folder / name).write_text(text)
            if block.language == "python":
                await self._finish(block, ["python", "-c", f"import {Path(name).stem}"])
        elif block.mode != "norun" and (command := self._command(block.language, text)):
            await self._finish(block, command)

    def _command(self, language, text):
        if language == "sh":
            if "grpcurl" in text:
                toolchains.need("grpcurl", "docs")
            return [*BASH, text]
        if language == "python":
            (self.folder / "snippet.py").write_text(text)
            if "def test_" in text:
                return ["python", "-m", "pytest", "--asyncio-mode=auto", "snippet.py"]
            return ["python", "-c", RUN_PYTHON]
        if language in ("go", "ts"):
            if language not in self._projects:
                make = toolchains.go_project if language == "go" else toolchains.typescript_project
                self._projects[language] = make(self.folder / f"{language}-project")
            return toolchains.build(self._projects[language], text)
        return None

    async def _start(self, command):
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=self.folder,
            env=self.environment | {"TURNWIRE_ADDRESS": self.address},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        self.push_async_callback(_stop, process)
        return process

    async def _finish(self, block, command):
        process = await self._start(command)
        output, _ = await asyncio.wait_for(process.communicate(), 60)
        assert process.returncode == 0, f"{block.place} failed:\n{output.decode()}"

    async def _serve(self, block, text):
        if self._server:
            await _stop(self._server)
        self._server, log = await self._start([*BASH, text]), ""
        while not (listening := LISTENING.search(log)):
            line = await asyncio.wait_for(self._server.stdout.readline(), 60)
            assert line, f"{block.place} did not start a server:\n{log}"
            log += line.decode()
        self.address = listening[1]
        self._http_address = next(iter(INSPECTOR.findall(log)), ANY_PORT)


async def _stop(process):
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()
