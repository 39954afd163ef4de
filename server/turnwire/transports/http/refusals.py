"""Gives a refusal as JSON and as an HTTP status."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from grpc import StatusCode

from turnwire import v1
from turnwire.transports.http.protojson import dump
from turnwire.transports.status import CODES, RETRY_SECONDS
from turnwire.turns.refusals import Refusal

_FAREWELL_SECONDS = 5.0

STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.FAILED_PRECONDITION: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.INTERNAL: 500,
    StatusCode.UNAVAILABLE: 503,
}


def will_pass(refusal: Refusal) -> bool:
    return CODES[refusal.reason] in (StatusCode.RESOURCE_EXHAUSTED, StatusCode.UNAVAILABLE)


def describe(refusal: Refusal) -> dict[str, object]:
    error: dict[str, object] = {
        "code": CODES[refusal.reason].name,
        "reason": v1.ErrorReason.Name(refusal.reason),
        "message": str(refusal),
        "metadata": refusal.metadata,
    }
    if will_pass(refusal):
        error["retryAfterSeconds"] = RETRY_SECONDS
    return {"error": error}


def respond(refusal: Refusal, status: int | None = None) -> web.Response:
    if status is None:
        too_large = refusal.reason == v1.ERROR_REASON_TOO_LARGE
        status = 413 if too_large else STATUSES[CODES[refusal.reason]]
    body = dump(describe(refusal)) + b"\n"
    response = web.Response(status=status, body=body, content_type="application/json")
    if will_pass(refusal):
        response.headers["Retry-After"] = str(RETRY_SECONDS)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


@asynccontextmanager
async def farewell(request: web.Request) -> AsyncIterator[None]:
    """For a stream's last words. A peer that has stalled and does not take them is cut off."""
    transport = request.transport
    try:
        async with asyncio.timeout(_FAREWELL_SECONDS):
            yield
    except (TimeoutError, ConnectionError, asyncio.CancelledError):
        if transport:
            transport.abort()
        raise asyncio.CancelledError from None
