"""The channel to one server, replaced when it goes silent, and the pace of attempts on it."""

import asyncio
import inspect
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from operator import methodcaller
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from turnwire import v1
from turnwire.client.errors import TurnwireError, from_rpc_error, is_transient, was_hung_up_on
from turnwire.client.frames import parse_frame
from turnwire.client.metadata import Metadata, bearer, checked

Reply = TypeVar("Reply", bound=Message)
Token = str | Callable[[], str | Awaitable[str]]
Headers = tuple[tuple[str, str], ...]

# Until a server has answered once, a failure more likely means a wrong address than an outage.
_FIRST_CONTACT_TIMEOUT = 3.0
_FIRST_DELAY = 0.02
_LONGEST_DELAY = 2.0
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\]):\d+|unix:.*")
_CHANNEL_OPTIONS = (
    # A shared pool would hand a new channel the dead connection that it is meant to replace.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # The server's operator decides how large a frame is.
    ("grpc.max_receive_message_length", -1),
)
_serialize = methodcaller("SerializeToString")


class _Channel:
    def __init__(self, address: str, credentials: grpc.ChannelCredentials | None) -> None:
        self.grpc = (
            grpc.aio.secure_channel(address, credentials, _CHANNEL_OPTIONS)
            if credentials
            else grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS)
        )
        self.stub = v1.ChatServiceStub(self.grpc)
        for name in ("Chat", "Watch"):
            method = f"/turnwire.v1.ChatService/{name}"
            setattr(self.stub, name, self.grpc.unary_stream(method, _serialize, parse_frame))
        self.users = 0


class Connection:
    def __init__(
        self,
        address: str,
        token: Token | None,
        tls: bool | grpc.ChannelCredentials | None,
        reconnect_timeout: float,
        answer_timeout: float,
    ) -> None:
        if isinstance(token, str):
            bearer(token)
        if tls is None:
            tls = bool(token) and not _LOOPBACK.fullmatch(address)
        self._credentials = grpc.ssl_channel_credentials() if tls is True else tls or None
        self._channel: _Channel | None = None
        self._closed = False
        self._cleanups: set[asyncio.Task[None]] = set()
        self.address = address
        self.token = token
        self.reconnect_timeout = reconnect_timeout
        self.answer_timeout = answer_timeout
        self.has_answered = False

    async def headers(self, metadata: Metadata | None, retries: "Retries") -> Headers:
        """The caller's metadata and the token, for one attempt."""
        while True:
            try:
                token = self.token() if callable(self.token) else self.token or ""
                text = await token if inspect.isawaitable(token) else token
            except Exception as cause:
                if not retries.under_way:
                    raise
                problem = f"the token function failed: {cause!r}"
                error = TurnwireError(grpc.StatusCode.UNAVAILABLE, problem)
                error.__cause__ = cause
            else:
                return tuple({**checked(metadata), **bearer(text)}.items())
            await retries.wait_or_raise(error)

    @asynccontextmanager
    async def attempt(self) -> AsyncIterator[Any]:
        """Lends the stub for one call, and turns that call's failure into a TurnwireError."""
        if self._closed:
            raise RuntimeError("the client is closed")
        channel = self._channel = self._channel or _Channel(self.address, self._credentials)
        channel.users += 1
        try:
            yield channel.stub
        except grpc.aio.AioRpcError as failure:
            error = from_rpc_error(failure)
            if not (self._credentials or self.has_answered) and was_hung_up_on(error):
                error.message += " (if the server uses TLS, turn it on in the client)"
            raise error from None
        except TimeoutError:
            # gRPC would go on using a connection that died without a word.
            if self._channel is channel:
                self._channel = None
            raise TurnwireError(
                grpc.StatusCode.UNAVAILABLE, f"the server at {self.address} went silent"
            ) from None
        finally:
            channel.users -= 1
            if self._channel is not channel and not channel.users:
                await channel.grpc.close()

    async def call(
        self,
        method: str,
        request: Message,
        _reply: type[Reply],
        metadata: Metadata | None,
        retries: "Retries | None" = None,
    ) -> Reply:
        """Makes a unary call, again if need be."""
        # A listing that is past its first page is work under way.
        retries = retries or Retries(self, patient=bool(getattr(request, "page_token", "")))
        while True:
            headers = await self.headers(metadata, retries)
            try:
                async with self.attempt() as stub, asyncio.timeout(self.answer_timeout):
                    reply: Reply = await getattr(stub, method)(request, metadata=headers)
            except TurnwireError as error:
                await retries.wait_or_raise(error)
            else:
                self.has_answered = True
                return reply

    async def see_through(self, cleanup: Coroutine[None, None, None]) -> None:
        """Finishes `cleanup` even for a task that is cancelled at every await, as anyio's are."""
        task = asyncio.create_task(cleanup)
        self._cleanups.add(task)
        task.add_done_callback(self._cleanups.discard)
        await asyncio.shield(task)

    async def close(self) -> None:
        await self.see_through(self._close_after(list(self._cleanups)))

    async def _close_after(self, cleanups: list[asyncio.Task[None]]) -> None:
        await asyncio.gather(*cleanups, return_exceptions=True)
        self._closed = True
        if self._channel:
            await self._channel.grpc.close()


class Retries:
    """Paces the attempts at one call: at once, then ever more slowly, then no more."""

    def __init__(
        self, connection: Connection, timeout: float | None = None, *, patient: bool = False
    ) -> None:
        self.patient = patient
        """Work is under way, so a full server is waited for rather than reported."""
        self._connection = connection
        self._timeout = connection.reconnect_timeout if timeout is None else timeout
        self._since = 0.0
        self.failures = 0

    @property
    def under_way(self) -> bool:
        """An attempt that broke may have started a turn too."""
        return self.patient or self.failures > 0

    async def wait_or_raise(self, error: TurnwireError) -> None:
        if not self.failures:
            self._since = time.monotonic()
        timeout = self._timeout
        if not self._connection.has_answered:
            timeout = min(timeout, _FIRST_CONTACT_TIMEOUT)
        left = self._since + timeout - time.monotonic()
        asked = error.retry_delay if self.patient else None
        renewable = error.reason == v1.ERROR_REASON_TOKEN_EXPIRED and callable(
            self._connection.token
        )
        if not (is_transient(error) or asked or renewable) or left <= 0:
            raise error
        delay = min(_FIRST_DELAY * (2 ** min(self.failures, 10) - 1), _LONGEST_DELAY)
        self.failures += 1
        await asyncio.sleep(min(delay * random.uniform(0.5, 1) + (asked or 0), left))
