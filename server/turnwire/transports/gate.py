"""The one way from any transport to the service: identity first, then limits, then the call."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping

from google.protobuf.message import Message
from msgspec import Struct

from turnwire import v1
from turnwire.auth.authenticator import Authenticator
from turnwire.auth.identity import AuthError, ExpiredError
from turnwire.caller import Caller
from turnwire.transports.health import Health
from turnwire.transports.methods import Method
from turnwire.transports.overload import Overload
from turnwire.transports.quotas import Quotas
from turnwire.turns.reader import Send
from turnwire.turns.refusals import Refusal, as_refusal
from turnwire.turns.service import Begin, Service

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")


class Grant(Struct, frozen=True):
    """A verified caller, and how long that holds."""

    caller: Caller
    expires_at: float | None = None


class Gate:
    """Any error that it raises goes through `refusal` before a caller is told."""

    def __init__(self, service: Service, authenticator: Authenticator) -> None:
        self.limits = limits = service.limits
        self.needs_token = authenticator.needs_token
        self.needs_certificate = authenticator.needs_certificate
        self.health = Health()
        self.overload = Overload(limits)
        self.open_streams: Counter[str] = Counter()
        """By method."""
        self.refusals: Counter[v1.ErrorReason.ValueType] = Counter()
        self._service = service
        self._authenticator = authenticator
        self._quotas = Quotas(limits)
        self.heartbeat_ms = max(1, round(limits.heartbeat_interval * 1000))
        service.on_health = self.health.set_store_works

    async def authenticate(
        self, headers: Mapping[str, str], certificate: bytes | None = None
    ) -> Grant:
        """Takes headers by their lower-case names, and the client's certificate as DER."""
        try:
            who = await self._authenticator.identify(headers.get("authorization", ""), certificate)
        except ExpiredError:
            raise _expired() from None
        except AuthError as error:
            raise Refusal(v1.ERROR_REASON_UNAUTHENTICATED, str(error)) from None
        return Grant(Caller(who.owner, who.claims, _trace_context(headers)), who.expires_at)

    async def call(self, grant: Grant, method: Method, request: Message) -> Message:
        self._count_call(grant)
        response: Message = await getattr(self._service, method.attribute)(grant.caller, request)
        return response

    def stream(
        self, grant: Grant, method: Method, request: Message, begin: Begin, send: Send
    ) -> Awaitable[None]:
        """Sends serialized frames until the stream is over."""

        def serve() -> Awaitable[None]:
            if isinstance(request, v1.ChatRequest):
                self.overload.check(grant.caller.owner, request)
            served: Awaitable[None] = getattr(self._service, method.attribute)(
                grant.caller, request, begin, send
            )
            return served

        return self.hold(grant, method.name, serve)

    async def hold(self, grant: Grant, name: str, serve: Callable[[], Awaitable[None]]) -> None:
        """Runs what counts as one of the caller's streams, until its credential expires."""
        self._count_call(grant)
        self._quotas.open_stream(grant.caller.owner)
        self.open_streams[name] += 1
        try:
            if grant.expires_at is None:
                await serve()
            else:
                await _until(grant.expires_at, serve)
        finally:
            self.open_streams[name] -= 1
            self._quotas.close_stream(grant.caller.owner)

    def stream_headers(self, session_id: str, turn_id: str) -> list[tuple[str, str]]:
        """What `begin` is to send."""
        headers = [
            ("turnwire-session-id", session_id),
            ("turnwire-heartbeat-ms", str(self.heartbeat_ms)),
        ]
        if turn_id:
            headers.append(("turnwire-turn-id", turn_id))
        return headers

    def refusal(self, error: Exception) -> Refusal:
        """What to tell the caller about an error. It is counted for the metrics."""
        refusal = as_refusal(error)
        self.refusals[refusal.reason] += 1
        return refusal

    def _count_call(self, grant: Grant) -> None:
        # One grant can serve many calls, as on a WebSocket.
        if grant.expires_at is not None and grant.expires_at <= time.time():
            raise _expired()
        self._quotas.count_call(grant.caller.owner)


async def _until(expires_at: float, serve: Callable[[], Awaitable[None]]) -> None:
    try:
        async with asyncio.timeout(expires_at - time.time()) as deadline:
            await serve()
    except TimeoutError:
        if deadline.expired():
            raise _expired() from None
        raise


def _expired() -> Refusal:
    return Refusal(v1.ERROR_REASON_TOKEN_EXPIRED, "the token has expired")


def _trace_context(headers: Mapping[str, str]) -> dict[str, str]:
    """What is malformed is dropped, as the W3C's rules ask."""
    parent = headers.get("traceparent")
    if not (parent and _TRACEPARENT.fullmatch(parent)):
        return {}
    state = headers.get("tracestate", "")
    return {"traceparent": parent} | ({"tracestate": state} if _TRACESTATE.fullmatch(state) else {})
