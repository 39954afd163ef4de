"""Asks another replica to do something, through the database."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

import msgspec
from msgspec import Struct

from turnwire import v1
from turnwire.store.errors import HeldElsewhereError, StoreError
from turnwire.store.peers import Peers
from turnwire.turns.refusals import Refusal, as_refusal

_REPLY_SECONDS = 1.0
# What one replica cannot do now, the same or the next holder may soon.
_WORTH_REPEATING = (v1.ERROR_REASON_SHUTTING_DOWN, v1.ERROR_REASON_STORE_UNAVAILABLE)


# Replicas of two versions exchange these during an upgrade: add fields, and rename none.
class _Letter(Struct, tag="letter"):
    number: int
    command: bytes


class _Reply(Struct, tag="reply"):
    number: int
    done: bool = False
    refusal: tuple[int, str, dict[str, str]] | None = None


class Mail:
    def __init__(self, peers: Peers, execute: Callable[[bytes], Awaitable[None]]) -> None:
        self._peers = peers
        self._execute = execute
        self._numbers = count()
        self._replies: dict[int, asyncio.Future[_Reply]] = {}
        self._answering: set[asyncio.Task[None]] = set()

    async def ask(self, replica: int, command: bytes) -> bool:
        """Whether it is known to be done. If not, the command must be safe to repeat."""
        number = next(self._numbers)
        waiter = self._replies[number] = asyncio.get_running_loop().create_future()
        try:
            await self._peers.send(replica, msgspec.msgpack.encode(_Letter(number, command)))
            await asyncio.wait([waiter], timeout=_REPLY_SECONDS)
        finally:
            del self._replies[number]
        reply = waiter.result() if waiter.done() else _Reply(number)
        if reply.refusal is not None:
            reason, message, metadata = reply.refusal
            raise Refusal(v1.ErrorReason.ValueType(reason), message, **metadata)
        return reply.done

    def receive(self, sender: int, body: bytes) -> None:
        message = msgspec.msgpack.decode(body, type=_Letter | _Reply)
        if isinstance(message, _Letter):
            task = asyncio.create_task(self._answer(sender, message))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
        elif waiter := self._replies.get(message.number):
            waiter.set_result(message)

    async def _answer(self, sender: int, letter: _Letter) -> None:
        reply = _Reply(letter.number)
        try:
            await self._execute(letter.command)
            reply.done = True
        except HeldElsewhereError:
            pass
        except Exception as error:
            if (refusal := as_refusal(error)).reason not in _WORTH_REPEATING:
                reply.refusal = (refusal.reason, str(refusal), refusal.metadata)
        with suppress(StoreError):
            await self._peers.send(sender, msgspec.msgpack.encode(reply))
