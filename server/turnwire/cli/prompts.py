"""Asks the person at the terminal for approvals, and for the answers to interrupts."""

import asyncio
import json
import os
import sys
import termios

from turnwire import v1
from turnwire.cli.inputs import as_json
from turnwire.cli.text import one_line


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


async def approve(request: v1.InputRequest) -> bool:
    # Never cut: whoever approves must see all of it.
    question = f"Allow {request.tool} {request.arguments_json}? [y/N]"
    return (await _ask(question) or "").lower() in ("y", "yes")


async def on_interrupt(request: v1.InputRequest) -> object:
    while not (typed := await _ask(f"The agent asks {request.value_json}. Your answer:")):
        if typed is None:
            raise EOFError
    return json.loads(as_json(typed))


async def _ask(question: str) -> str | None:
    """Gives None for Ctrl-D. Unlike `input`, it can be cancelled."""
    loop, terminal, typed = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    # What was typed before the question was shown is no answer to it.
    termios.tcflush(terminal, termios.TCIFLUSH)
    print(one_line(question), end=" ", file=sys.stderr, flush=True)
    loop.add_reader(terminal, typed.set)
    line = b""
    try:
        await typed.wait()
        line = os.read(terminal, 65536)
    finally:
        loop.remove_reader(terminal)
        if not line.endswith(b"\n"):
            print(file=sys.stderr)
    return line.decode(errors="replace").strip() if line else None
