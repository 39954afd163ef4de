"""Feeds a response's events to a reader, as many at a time as the reply lets gather."""

import asyncio
import math
from collections.abc import Iterable
from typing import Generic, Protocol

import msgspec

from turnwire.models.base import Reply
from turnwire.models.wire.codec import Json
from turnwire.models.wire.failures import stream_failure, unfinished_stream
from turnwire.models.wire.response import Response
from turnwire.models.wire.sse import Event, EventParser


class Reader(Protocol[Event]):
    """Understands one format's events, for one response."""

    decoder: msgspec.json.Decoder[Event]
    done_suffices: bool
    """Whether `[DONE]` alone shows that the reply is whole."""
    whole: bool
    """The reply has ended, though more about it, such as usage, may follow."""
    over: bool
    """Nothing more will follow."""

    def read(self, events: Iterable[Event]) -> None: ...

    def mend(self, event: Json) -> Json:
        """Leaves out what does not fit the decoder's types and would not be read anyway."""


class Silence:
    """Expires a deadline after a quiet spell, without setting a timer for every read."""

    __slots__ = ("_deadline", "_limit", "_timer", "now", "since")

    def __init__(self, deadline: asyncio.Timeout, limit: float) -> None:
        loop = asyncio.get_running_loop()
        self._deadline = deadline
        self._limit = limit
        self._timer = loop.call_later(limit, self._check)
        self.now = loop.time
        self.since = self.now()
        """When the present wait for the provider began. Infinite while there is none."""

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        now = self.now()
        left = min(self.since, now) + self._limit - now
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check)
        else:
            self._deadline.reschedule(now)


class Reading(Generic[Event]):
    """Most reads are made by the reply, just before a commit. `to_the_end` sleeps through those."""

    def __init__(
        self, response: Response, reader: Reader[Event], reply: Reply, silence: Silence
    ) -> None:
        self._response = response
        self._reader = reader
        self._reply = reply
        self._silence = silence
        self._parser = EventParser(reader.decoder, reader.mend)
        self._had_events = False
        self._over = False
        self._asleep = False
        self._failure: Exception | None = None

    async def to_the_end(self) -> None:
        """Returns once the reply is whole."""
        response, reader, parser = self._response, self._reader, self._parser
        nobody, response.on_unread = response.on_unread, self._on_unread
        try:
            while self._read() and (response.has_more or not response.ended):
                await self._sleep()
        finally:
            self._asleep, response.on_unread = False, nobody
        if not self._over:
            if response.error is not None:
                raise response.error
            reader.read(parser.close())
        if parser.error is not None:
            raise stream_failure(parser.error)
        if not (reader.whole or (parser.done and reader.done_suffices)):
            raise unfinished_stream(parser.stray, had_events=self._had_events)

    async def _sleep(self) -> None:
        if self._reply.full:
            self._silence.since = math.inf
            await self._reply.drain()
            # It need not have waited, and a loop that never does would stop the server.
            await asyncio.sleep(0)
            return
        self._asleep = True
        await self._response.news()
        self._asleep = False
        if self._failure is not None:
            raise self._failure

    def _read(self) -> bool:
        """Says whether more is wanted."""
        if self._over:
            return False
        parser = self._parser
        self._silence.since = self._silence.now()
        if events := parser.feed(self._response.take()):
            self._had_events = True
            self._reader.read(events)
        self._over = self._reader.over or parser.done or parser.error is not None
        return not self._over

    def _on_unread(self) -> None:
        if self._asleep:
            self._silence.since = math.inf
            self._reply.when_wanted(self._read_for_reply)

    def _read_for_reply(self) -> None:
        if self._asleep:
            try:
                if self._read() and not (self._reply.full or self._response.has_more):
                    return
            except Exception as error:
                self._failure = error
            self._asleep = False
            self._response.wake()
