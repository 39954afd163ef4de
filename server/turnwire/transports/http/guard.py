"""What every request passes through: the checks on its origin, CORS, and refusals as JSON."""

import asyncio

from aiohttp import web
from aiohttp.typedefs import Handler

from turnwire.transports.gate import Gate
from turnwire.transports.http import refusals
from turnwire.transports.http.origins import Origins
from turnwire.turns.refusals import invalid

_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, POST, DELETE",
    "Access-Control-Allow-Headers": (
        "Authorization, Content-Type, Last-Event-ID, Traceparent, Tracestate"
    ),
    "Access-Control-Max-Age": "600",
}
_SHARED = {
    "Access-Control-Allow-Credentials": "true",
    "Access-Control-Expose-Headers": (
        "Turnwire-Session-Id, Turnwire-Turn-Id, Turnwire-Heartbeat-Ms, Retry-After"
    ),
}
_MISTAKES = {
    404: ("path", "is not one that the server has"),
    405: ("method", "is not one that this path takes"),
    415: ("Content-Type", "must be application/json"),
}


class Guard:
    def __init__(self, gate: Gate, origins: Origins) -> None:
        self._gate = gate
        self._origins = origins

    @web.middleware
    async def handle(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._origins.check_host(request.headers)
            # A link from anywhere may open the inspector.
            if request.path != "/":
                self._origins.check_page(request.headers)
            if request.method == "OPTIONS":
                return web.Response(status=204, headers=_PREFLIGHT)
            return await handler(request)
        except ConnectionError:
            # The client has gone, which aiohttp would log as a fault.
            raise asyncio.CancelledError from None
        except web.HTTPClientError as mistake:
            refusal = self._gate.refusal(invalid(*_MISTAKES[mistake.status]))
            response = refusals.respond(refusal, mistake.status)
            if allowed := mistake.headers.get("Allow"):
                response.headers["Allow"] = allowed
            return response
        except Exception as error:
            return refusals.respond(self._gate.refusal(error))

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        headers = response.headers
        headers["Server"] = "turnwire"
        headers["X-Content-Type-Options"] = "nosniff"
        headers.setdefault("Cache-Control", "no-store")
        if (origin := request.headers.get("Origin", "")) in self._origins.listed:
            headers["Access-Control-Allow-Origin"] = origin
            headers.update(_SHARED)
