"""Posts a request to a provider, and feeds the reply's events to a reader."""

import asyncio
import re
import zlib
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from turnwire.errors import SetupError
from turnwire.models.base import ModelError, Reply
from turnwire.models.wire.failures import MAX_ERROR_BYTES, http_failure
from turnwire.models.wire.reading import Reader, Reading, Silence
from turnwire.models.wire.response import Response
from turnwire.models.wire.sse import Event
from turnwire.proxies import proxy_for

CONNECT_TIMEOUT = 15.0
IDLE_CONNECTION_SECONDS = 60.0
# How long a body may run on after its last event before its connection is given up.
LINGER_SECONDS = 2.0

_TIMEOUTS = aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT)
_NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError, zlib.error)
_SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|^sig", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Endpoint:
    """One URL, with its headers and its pool of connections."""

    def __init__(self, url: URL, headers: Mapping[str, str]) -> None:
        self._url = url
        self._proxy = proxy_for(url)
        self._connector: aiohttp.TCPConnector | None = None
        self._head = b""
        self._used: WeakSet[object] = WeakSet()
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
        connector, self._connector = self._connector, None
        if connector:
            await connector.close()

    async def stream(
        self, body: bytes, reader: Reader[Event], reply: Reply, silence_timeout: float
    ) -> None:
        """Returns once the reply is whole. Raises `ModelError` otherwise."""
        deadline = asyncio.timeout(None)
        silence = Silence(deadline, silence_timeout)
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
        self, body: bytes, reader: Reader[Event], reply: Reply, silence: Silence
    ) -> None:
        response = await self._post(body)
        try:
            if response.status != 200:
                raise http_failure(response.status, response.headers, await _error_body(response))
            await Reading(response, reader, reply, silence).to_the_end()
        except BaseException:
            response.hang_up()
            raise
        # The connection is pooled when the body ends, which may be a moment away.
        if not response.ended:
            asyncio.get_running_loop().call_later(LINGER_SECONDS, response.hang_up)

    async def _post(self, body: bytes) -> Response:
        connection = await self._connect()
        if connection.protocol in self._used:
            # The server can close a kept connection as it is being reused, as llama.cpp does right
            # after a reply. That is no failure of the model, so it costs no retry and no wait.
            with suppress(aiohttp.ServerDisconnectedError):
                return await self._send(connection, body)
            # Whatever broke it, such as a balancer's restart, may have broken all that are kept.
            while (connection := await self._connect()).protocol in self._used:
                connection.close()
        self._used.add(connection.protocol)
        return await self._send(connection, body)

    def _connect(self) -> Awaitable[Connection]:
        if self._connector is None:
            # The server limits how many turns run. A second limit here would queue them unseen.
            self._connector = aiohttp.TCPConnector(
                limit=0, keepalive_timeout=IDLE_CONNECTION_SECONDS
            )
            self._request = aiohttp.ClientRequest(
                "POST", self._url, headers=self._headers, proxy=self._proxy
            )
        return self._connector.connect(self._request, [], _TIMEOUTS)

    async def _send(self, connection: Connection, body: bytes) -> Response:
        """Returns when the headers have come."""
        # Connecting adds what a proxy needs to the request's headers.
        self._head = self._head or _head_of(self._request)
        response = Response(connection, b"%b%d\r\n\r\n" % (self._head, len(body)), body)
        try:
            await response.news()
        except BaseException:
            response.hang_up()
            raise
        if response.error is not None and not response.status:
            raise response.error
        return response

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


def _head_of(request: aiohttp.ClientRequest) -> bytes:
    """All of it up to the body's length."""
    url = request.url.with_user(None)
    target = url if request.proxy and not request.is_ssl() else url.raw_path_qs
    headers = request.headers.copy()
    headers.popall("Content-Length", None)
    lines = [f"POST {target} HTTP/1.1", *map(": ".join, headers.items()), "Content-Length: "]
    return "\r\n".join(lines).encode()


async def _error_body(response: Response) -> bytes:
    """As much as comes soon: the status says most of what matters."""
    with suppress(TimeoutError):
        async with asyncio.timeout(LINGER_SECONDS):
            await response.news()
    with suppress(zlib.error):
        return response.take()[:MAX_ERROR_BYTES]
    return b""
