"""Brings LangChain's callbacks and LangGraph's custom stream to the observer, from any thread.

Stream modes would report a tool after it has begun, through a queue with no bound. A callback
holds up the code that makes it, so a tool waits for its commit, and a model for room.
"""

import asyncio
import concurrent.futures
import inspect
import sys
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from types import MethodType
from typing import Any
from uuid import UUID

from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.pregel._tools import StreamToolCallHandler

from turnwire.agents.graph.observer import Observer, Place

Step = Callable[..., Coroutine[Any, Any, None]]

# A thread hands over this many tokens before it waits for the event loop to catch up.
_TOKENS_AHEAD = 256


class BlockingToolError(RuntimeError):
    """A tool was about to block the event loop, which has to commit its start first."""


def _waits(step: Step) -> Any:
    """Makes a callback that sync code can call too, of a coroutine method."""

    def for_caller(handler: "Handler") -> Callable[..., Any]:
        if threading.get_ident() != handler.loop_thread:
            return partial(handler.from_thread, step)
        # LangChain looks a callback up in a coroutine exactly if it is going to await it.
        if sys._getframe(1).f_code.co_flags & inspect.CO_COROUTINE:
            return partial(handler.in_order, step) if handler.late else MethodType(step, handler)
        return partial(handler.while_blocked, step)

    return property(for_caller)


# Under this base, models stream their replies, but nodes are still invoked as `astream` would.
class Handler(StreamToolCallHandler):
    raise_error = True

    def __init__(self, observer: Observer) -> None:
        super().__init__(lambda chunk: None, subgraphs=True)
        self.loop_thread = threading.get_ident()
        self.late: list[asyncio.Task[None]] = []
        """Callbacks that sync code made in the event loop, and so could not wait for."""
        self.closed = False
        self._observer = observer
        self._scope = observer.scope
        self._loop = asyncio.get_running_loop()
        self._tokens_ahead = 0

    @property
    def over(self) -> bool:
        return self.closed or self._scope.producers.stopped

    def from_thread(self, step: Step, /, *args: Any, **kwargs: Any) -> None:
        if self.over:
            raise asyncio.CancelledError
        if step.__name__ == "on_llm_new_token" and self._tokens_ahead < _TOKENS_AHEAD:
            self._tokens_ahead += 1
            self._loop.call_soon_threadsafe(
                self._observer.model_wrote, kwargs["run_id"], kwargs["chunk"]
            )
            return
        self._tokens_ahead = 0
        done = asyncio.run_coroutine_threadsafe(self.in_order(step, *args, **kwargs), self._loop)
        try:
            done.result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None

    def while_blocked(self, step: Step, /, *args: Any, **kwargs: Any) -> None:
        self._check_running()
        if step.__name__ == "on_tool_start":
            self._refuse_blocking_tool(args[0]["name"], **kwargs)
        else:
            earlier = self.late[-1] if self.late else None
            self.late.append(self._scope.producers.spawn(self._after(earlier, step, args, kwargs)))

    async def in_order(self, step: Step, /, *args: Any, **kwargs: Any) -> None:
        await self.catch_up()
        await step(self, *args, **kwargs)

    async def catch_up(self) -> None:
        while self.late:
            await asyncio.shield(last := self.late[-1])
            if self.late and self.late[-1] is last:
                self.late.clear()

    def write(self, value: object) -> None:
        """The graph's stream writer."""
        self._check_running()
        config = var_child_runnable_config.get() or {}
        place = self._observer.place_of(getattr(config.get("callbacks"), "parent_run_id", None))
        if place.shown_as == "nothing":
            return
        if threading.get_ident() == self.loop_thread:
            self._show(place, value)
        else:
            self.from_thread(Handler._show_and_wait, place, value)

    @_waits
    async def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        self._check_running()
        tags, metadata = run["tags"] or [], run["metadata"] or {}
        self._observer.chain_started(*_ids(run), run.get("name"), tags, metadata, inputs)

    @_waits
    async def on_retriever_start(self, serialized: Any, query: str, **run: Any) -> None:
        self._observer.chain_started(*_ids(run), None, [], {}, None)

    @_waits
    async def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        self._check_running()
        await self._observer.chain_ended(run_id, outputs)

    @_waits
    async def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if not self.over:
            await self._observer.chain_failed(run_id, error)

    @_waits
    async def on_chat_model_start(self, serialized: Any, messages: Any, **run: Any) -> None:
        self._check_running()
        about = run["metadata"] or {}
        name = ":".join(filter(None, (about.get("ls_provider"), about.get("ls_model_name"))))
        is_structured = "ls_structured_output_format" in (run.get("options") or ())
        self._observer.model_started(*_ids(run), name or "model", run["tags"] or [], is_structured)

    @_waits
    async def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any, **_: Any) -> None:
        self._check_running()
        self._observer.model_wrote(run_id, chunk)
        await self._scope.run.room()

    @_waits
    async def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        self._check_running()
        first = next((item for items in response.generations for item in items), None)
        await self._observer.model_ended(run_id, getattr(first, "message", None))

    @_waits
    async def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if not self.over:
            self._observer.model_failed(run_id, error)

    @_waits
    async def on_tool_start(self, serialized: Any, input_str: str, **run: Any) -> None:
        self._check_running()
        arguments = {"input": input_str} if run.get("inputs") is None else run["inputs"]
        await self._observer.tool_started(
            *_ids(run), serialized["name"], arguments, run.get("tool_call_id"), run["tags"] or []
        )

    @_waits
    async def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self._check_running()
        await self._observer.tool_ended(run_id, output)

    @_waits
    async def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if not self.over:
            await self._observer.tool_failed(run_id, error)

    def _check_running(self) -> None:
        if self.over:
            raise asyncio.CancelledError

    async def _after(
        self, earlier: asyncio.Task[None] | None, step: Step, args: Any, kwargs: Any
    ) -> None:
        if earlier is not None:
            await earlier
        await step(self, *args, **kwargs)

    def _refuse_blocking_tool(self, name: str, /, **run: Any) -> None:
        """One that no model asked for and no guardrail watches counts as a plain function."""
        call_id = run.get("tool_call_id")
        asked = call_id or self.late or self._observer.calls.find(None, name, run.get("inputs"))
        if asked or self._scope.guardrails.tool:
            raise BlockingToolError(
                f"Async code called the tool {name} with invoke, which blocks the server."
                " Await its ainvoke instead."
            )
        self._observer.skip_tool(*_ids(run))

    def _show(self, place: Place, value: object) -> None:
        scope, execution = self._scope, place.call and place.call.execution
        match value:
            case {"card": str(name), "data": data, **rest} if not rest:
                pass
            case _ if execution:
                text = value if isinstance(value, str) else scope.run.secrets.scrub_json(value)
                execution.progress(text)
                return
            case _:
                name, data = "custom", value
        if execution:
            execution.card(name, data, False)
        else:
            scope.put_card(scope.make_card(name, data))
            scope.run.check_output_limit()

    async def _show_and_wait(self, place: Place, value: object) -> None:
        self._show(place, value)
        await self._scope.run.room()


def _ids(run: dict[str, Any]) -> tuple[UUID, UUID | None]:
    return run["run_id"], run.get("parent_run_id")
