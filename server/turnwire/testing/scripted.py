"""A model that does what a test tells it to."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from turnwire.models.base import (
    Completion,
    FailureReason,
    Model,
    ModelError,
    ModelRequest,
    Reply,
    Usage,
)


class Say:
    """Writes text, piece by piece."""

    def __init__(self, *pieces: str) -> None:
        self.pieces = pieces


class Think:
    """Writes reasoning, piece by piece."""

    def __init__(self, *pieces: str) -> None:
        self.pieces = pieces


@dataclass(frozen=True)
class Call:
    """Asks for a tool. Arguments given as text are sent as they are, valid or not."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)


@dataclass(frozen=True)
class Wait:
    """Pauses for some seconds, until an event is set, or by default until the turn is stopped."""

    until: float | asyncio.Event | None = None


@dataclass(frozen=True)
class Fail:
    """Breaks off the reply, as a provider's error would."""

    reason: FailureReason = "overload"
    message: str = "The scripted model failed."
    retryable: bool = False
    retry_after: float | None = None


@dataclass(frozen=True)
class Stop:
    """Ends the reply at the token limit, or as a refusal."""

    finish: Literal["length", "refused"]


Step = str | Say | Think | Call | Wait | Fail | Stop | Usage
Script = Step | Sequence[Step]


class ScriptedModel(Model):
    """Gives its replies in order, or asks `respond` for each. A reply is one step or several."""

    def __init__(
        self,
        *replies: Script,
        respond: Callable[[ModelRequest], Script] | None = None,
        name: str = "scripted",
    ) -> None:
        if replies and respond:
            raise TypeError("give replies or respond, not both")
        self.name = name
        self.requests: list[ModelRequest] = []
        """All that it was asked, in order."""
        self._replies = iter(replies)
        self._respond = respond or self._next_reply

    async def stream(self, request: ModelRequest, reply: Reply) -> Completion:
        self.requests.append(request)
        script = self._respond(request)
        for step in [script] if isinstance(script, Step) else script:
            match Say(step) if isinstance(step, str) else step:
                case Say(pieces=pieces) | Think(pieces=pieces):
                    write = reply.thinking if isinstance(step, Think) else reply.text
                    for piece in pieces:
                        write(piece)
                        await reply.drain()
                case Call(name, arguments):
                    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
                    reply.arguments(reply.open_call(name), text)
                    await reply.drain()
                case Wait(float() | int() as seconds):
                    await asyncio.sleep(seconds)
                case Wait(event):
                    await (event if isinstance(event, asyncio.Event) else asyncio.Event()).wait()
                case Fail(reason, message, retryable, retry_after):
                    raise ModelError(reason, message, retryable=retryable, retry_after=retry_after)
                case Stop(finish):
                    return Completion(finish)
                case Usage() as usage:
                    reply.usage = usage
                case other:
                    raise TypeError(f"{other!r} is not a step")
        return Completion()

    def _next_reply(self, request: ModelRequest) -> Script:
        return next(self._replies, Fail("bad_request", "The scripted model has no reply left."))
