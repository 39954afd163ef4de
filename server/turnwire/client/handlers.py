"""The caller's code that answers a turn's input requests."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from turnwire import v1

Handler = Callable[[v1.InputRequest], object]
Approver = Callable[[v1.InputRequest], bool | Awaitable[bool]]

# A server's default limit on a request, less room for the request's ids.
_ROOM = 20 * 1024 * 1024 - 1024
_TOO_LARGE = "The result is too large to send: a turn's answers may have 20 MiB in all."


@dataclass(frozen=True)
class Tool:
    """A tool that this process runs. `run` gets the call, with its `id` and `arguments_json`."""

    name: str
    run: Handler
    description: str = ""
    parameters: Mapping[str, Any] | None = None
    """The JSON Schema of its arguments."""

    @classmethod
    def of(cls, function: Callable[..., object]) -> Self:
        """Takes the name, description and schema from a function, as the server does."""
        # It needs pydantic, which is slow to import.
        from turnwire.agents.tools.signature import Signature

        # A server's `@tool` has options, such as approval, that would be lost here.
        if not inspect.isroutine(function):
            raise TypeError("a client's tool must be a plain function or a turnwire.client.Tool")
        signature = Signature(function, function.__name__)
        if signature.context_parameters:
            raise TypeError(f"{function.__name__} takes a context, which only a server can give")

        async def run(call: v1.InputRequest) -> object:
            return await _call(function, **signature.parse(call.arguments_json))

        return cls(function.__name__, run, signature.description, signature.schema)


class Handlers:
    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., object]],
        approve: Approver | None,
        on_interrupt: Handler | None,
    ) -> None:
        self._tools = [tool if isinstance(tool, Tool) else Tool.of(tool) for tool in tools]
        self._approve = approve
        self._on_interrupt = on_interrupt

    def __bool__(self) -> bool:
        return bool(self._tools or self._approve or self._on_interrupt)

    def declare(self, request: v1.ChatRequest) -> None:
        for tool in self._tools:
            schema = json.dumps(tool.parameters) if tool.parameters else ""
            request.client_tools.add(
                name=tool.name, description=tool.description, parameters_json=schema
            )

    def cover(self, pending: Sequence[v1.InputRequest]) -> bool:
        return all(map(self._handler, pending))

    async def answer(self, pending: Sequence[v1.InputRequest]) -> list[v1.Answer]:
        """Asks the questions one by one, as a person may answer them. Tools then run at once."""
        questions = [item for item in pending if item.kind != v1.INPUT_KIND_CLIENT_TOOL]
        calls = [item for item in pending if item.kind == v1.INPUT_KIND_CLIENT_TOOL]
        answers = [await self._answer(question) for question in questions]
        results = await asyncio.gather(*map(self._answer, calls))
        _fit(results, _ROOM - sum(map(_size, answers)))
        return answers + results

    def _handler(self, request: v1.InputRequest) -> Handler | None:
        match request.kind:
            case v1.INPUT_KIND_CLIENT_TOOL:
                return next((tool.run for tool in self._tools if tool.name == request.tool), None)
            case v1.INPUT_KIND_APPROVAL:
                return self._approve
            case v1.INPUT_KIND_INTERRUPT:
                return self._on_interrupt
        return None

    async def _answer(self, request: v1.InputRequest) -> v1.Answer:
        from pydantic_core import to_json

        handler = self._handler(request)
        assert handler is not None, "only requests that are covered are answered"
        try:
            value = await _call(handler, request)
            if request.kind == v1.INPUT_KIND_APPROVAL:
                # Not its truth: "no" must not approve.
                return v1.Answer(id=request.id, approved=value is True)
            result = to_json(value, inf_nan_mode="null").decode()
            return v1.Answer(id=request.id, result_json=result)
        except Exception as error:
            # The contract has no way to tell a graph of a failure.
            if request.kind == v1.INPUT_KIND_INTERRUPT:
                raise
            cause = str(error).encode(errors="replace").decode() or type(error).__name__
            return v1.Answer(id=request.id, error=cause)


def _fit(results: Sequence[v1.Answer], room: int) -> None:
    """Turns the largest results into errors until the rest fit one request."""
    excess = sum(map(_size, results)) - room
    for result in sorted(results, key=_size, reverse=True):
        if excess <= 0:
            break
        excess -= _size(result)
        result.error = _TOO_LARGE
        excess += _size(result)


def _size(answer: v1.Answer) -> int:
    # With room for its tag and length.
    return answer.ByteSize() + 8


async def _call(function: Callable[..., object], /, *args: object, **keywords: object) -> object:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **keywords)

    def run() -> object:
        try:
            return function(*args, **keywords)
        except StopIteration as error:
            # A future cannot carry it, and would never be done.
            raise RuntimeError("the handler raised StopIteration") from error

    value = await asyncio.to_thread(run)
    return await value if inspect.isawaitable(value) else value
