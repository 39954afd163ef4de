"""Keeps apart the calls that share one run of a `ToolNode`.

LangGraph treats them as one task: it reports only the first interrupt, hands out answers in the
order in which the tools happen to ask, and runs the finished ones again when the node resumes.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.types import Interrupt

CONFIG_KEY = "__turnwire_tool_runs"

RunOne = Callable[[Any, Any, Any], Awaitable[Any]]


class ToolRuns:
    """A call's key is its node's run and the call itself, which both outlast a pause."""

    def __init__(self, results: dict[str, Any], answers: dict[str, list[Any]]) -> None:
        self.answers = answers
        """All that each call's `interrupt`s have been answered, in order."""
        self.interrupts: list[tuple[Interrupt, str]] = []
        """Each with the key of its call, or with none if it is a graph's inside the call."""
        self._from_before = results
        self._results: dict[str, Any] = {}
        self._running: defaultdict[str, list[asyncio.Future[None]]] = defaultdict(list)
        self._paused: set[str] = set()

    def results_to_keep(self) -> dict[str, Any]:
        paused = tuple(self._paused)
        return {key: result for key, result in self._results.items() if key.startswith(paused)}

    async def run(self, run_one: RunOne, call: Any, input_type: Any, runtime: Any) -> Any:
        settings = runtime.config["configurable"]
        task, send = settings["checkpoint_ns"], settings[CONFIG_KEY_SEND]
        key = f"{task} {call['id']} {call['name']} {call['args']!r}"
        if key in self._from_before:
            self._results[key] = self._from_before.pop(key)
            return self._results[key]
        answers, asked = self.answers.get(key, []), itertools.count()
        runtime.config["configurable"] = settings | {
            CONFIG_KEY_SCRATCHPAD: replace(
                settings[CONFIG_KEY_SCRATCHPAD],
                resume=list(answers),
                interrupt_counter=asked.__next__,
            ),
            CONFIG_KEY_SEND: lambda writes: send([item for item in writes if item[0] != RESUME]),
        }
        self._running[task].append(done := asyncio.get_running_loop().create_future())
        try:
            try:
                result = await run_one(call, input_type, runtime)
            finally:
                done.set_result(None)
        except GraphInterrupt as pause:
            own = key if next(asked) > len(answers) else ""
            self.interrupts += [(interrupt, own) for interrupt in pause.args[0]]
            self._paused.add(task)
            await asyncio.wait(self._running[task])
            raise
        self._results[key] = result
        return result


def separate_calls(node: ToolNode) -> None:
    """Changes the node in place, in a way that has no effect outside a turn."""
    if "_arun_one" not in vars(node):
        vars(node)["_arun_one"] = partial(_run_one, node._arun_one)


async def _run_one(run_one: RunOne, call: Any, input_type: Any, runtime: Any) -> Any:
    settings = runtime.config.get("configurable", {})
    if CONFIG_KEY not in settings:
        return await run_one(call, input_type, runtime)
    return await settings[CONFIG_KEY].run(run_one, call, input_type, runtime)
