"""Posts a request to a provider, and feeds the reply's events to a reader."""

import asyncio
import math
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Protocol

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from turnwire.errors import SetupError
from turnwire.models.base import ModelError, Reply
from turnwire.models.wire.failures import (
    MAX_ERROR_BYTES,
    http_failure,
    stream_failure,
    unfinished_stream,
)
from turnwire.models.wire.proxies import proxy_for
from turnwire.models.wire.sse import Event, EventParser, Json

CONNECT_TIMEOUT = 15.0
IDLE_CONNECTION_SECONDS = 60.0
# How long a body may run on after its last event before its connection is given up.
LINGER_SECONDS = 2.0

_NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
_DISCONNECTS = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)
_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|^sig", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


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


class Endpoint:
    """One URL, with its headers and its pool of connections."""

    def __init__(self, url: URL, headers: Mapping[str, str]) -> None:
        self._url = url
        self._proxy = proxy_for(url)
        self._session: aiohttp.ClientSession | None = None
        self._has_pooled = False
        self._headers = CIMultiDict(
            {
                "Content-Type": "application/json",
                "Accept": "text/event-stream",
                # A compressor would hold tokens back.
                "Accept-Encoding": "identity",
                "User-Agent": "turnwire",
            }
        )
        for name, value in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise SetupError(f"The header {name!r} holds a character that HTTP does not allow.")
            self._headers[name] = value
        if url.password and "Authorization" in self._headers:
            raise SetupError("A base URL with a password cannot be used together with an API key.")

    @property
    def credentials(self) -> list[str]:
        named = [*self._headers.items(), *self._url.query.items()]
        values = [value.rpartition(" ")[2] for name, value in named if _SECRET_NAME.search(name)]
        passwords = [url.password for url in (self._url, self._proxy) if url]
        return [secret for secret in (*values, *passwords) if secret]

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def stream(
        self, body: bytes, reader: Reader[Event], reply: Reply, silence_timeout: float
    ) -> None:
        """Returns once the reply is whole. Raises `ModelError` otherwise."""
        deadline = asyncio.timeout(None)
        silence = _Silence(deadline, silence_timeout)
        try:
            async with deadline:
                await self._exchange(body, reader, reply, silence)
        except _NETWORK_ERRORS as error:
            if reader.whole:
                return
            if deadline.expired():
                message = f"was silent for {silence_timeout:g} s"
                raise ModelError("connection", message, retryable=True) from None
            raise self._network_failure(error) from None
        finally:
            silence.stop()

    async def _exchange(
        self, body: bytes, reader: Reader[Event], reply: Reply, silence: "_Silence"
    ) -> None:
        response = await self._post(body)
        try:
            if response.status != 200:
                raise http_failure(response.status, response.headers, await _error_body(response))
            # In a task of its own, a token resumes three coroutines and not the caller's dozen.
            await asyncio.create_task(_read_events(response.content, reader, reply, silence))
        except BaseException:
            response.close()
            raise
        # aiohttp pools the connection by itself when the body ends, which may be a moment away.
        if not response.content.is_eof():
            asyncio.get_running_loop().call_later(LINGER_SECONDS, response.close)

    async def _post(self, body: bytes) -> aiohttp.ClientResponse:
        session = self._session or self._open_session()
        # The headers are not the session's, because aiohttp would show those to a proxy.
        post = partial(
            session.post,
            self._url,
            data=body,
            headers=self._headers,
            proxy=self._proxy,
            allow_redirects=False,
        )
        may_be_stale = self._has_pooled
        try:
            response = await post()
        except _DISCONNECTS as error:
            self._has_pooled = False
            if not may_be_stale or isinstance(error, aiohttp.ClientConnectorError):
                raise
            # The server closed a kept connection as it was being reused, as llama.cpp does right
            # after a reply. That is no failure of the model, so it costs no retry and no wait.
            response = await post()
        self._has_pooled = True
        return response

    def _open_session(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            # The server limits how many turns run. A second limit here would queue them unseen.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_CONNECTION_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self._session

    def _network_failure(self, error: Exception) -> ModelError:
        place = f"{self._url.host_port_subcomponent}{' through a proxy' if self._proxy else ''}"
        # aiohttp's own wording of these two holds the whole URL.
        if isinstance(error, aiohttp.ClientResponseError):
            cause, retryable = f"{error.status} {error.message}", error.status not in (403, 407)
        elif isinstance(error, TimeoutError):
            cause, retryable = "connecting timed out", True
        else:
            cause = str(error) or type(error).__name__
            retryable = not isinstance(error, aiohttp.ClientSSLError)
        return ModelError("connection", f"failed at {place}: {cause}", retryable=retryable)


class _Silence:
    """Expires a deadline after a quiet spell, without setting a timer for every read."""

    __slots__ = ("_deadline", "_limit", "_loop", "_timer", "since")

    def __init__(self, deadline: asyncio.Timeout, limit: float) -> None:
        self._deadline = deadline
        self._limit = limit
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(limit, self._check)
        self.since = self._loop.time()
        """When the present wait for the provider began. Infinite while there is none."""

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        now = self._loop.time()
        left = min(self.since, now) + self._limit - now
        if left > 0:
            self._timer = self._loop.call_later(left, self._check)
        else:
            self._deadline.reschedule(now)


async def _read_events(
    content: aiohttp.StreamReader, reader: Reader[Event], reply: Reply, silence: _Silence
) -> None:
    parser = EventParser(reader.decoder, reader.mend)
    now = asyncio.get_running_loop().time
    had_events = False
    silence.since = now()
    while data := await content.readany():
        if events := parser.feed(data):
            had_events = True
            reader.read(events)
        if reader.over or parser.done or parser.error is not None:
            break
        silence.since = math.inf
        await reply.drain()
        silence.since = now()
    else:
        reader.read(parser.close())
    if parser.error is not None:
        raise stream_failure(parser.error)
    if not (reader.whole or (parser.done and reader.done_suffices)):
        raise unfinished_stream(parser.stray, had_events=had_events)


async def _error_body(response: aiohttp.ClientResponse) -> bytes:
    """As much as comes soon: the status says most of what matters."""
    body = b""
    try:
        async with asyncio.timeout(LINGER_SECONDS):
            while data := await response.content.read(MAX_ERROR_BYTES - len(body)):
                body += data
    except _NETWORK_ERRORS:
        pass
    return body
