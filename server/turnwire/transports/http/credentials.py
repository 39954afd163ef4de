"""Finds a request's credential. It is never read from the URL.

A browser's `EventSource` and `WebSocket` cannot set a header, so each has one other way.
"""

from collections.abc import Awaitable
from urllib.parse import quote, unquote

from aiohttp import web

from turnwire.transports.gate import Gate, Grant
from turnwire.turns.refusals import invalid, too_large

_COOKIE = "turnwire"
# Browsers silently drop a cookie whose name and value are longer.
_COOKIE_BYTES = 4096 - len(_COOKIE)
_BEARER = "bearer."
SUBPROTOCOL = "turnwire.v1"


def authenticate(gate: Gate, request: web.Request, token: str = "") -> Awaitable[Grant]:
    """`token` stands in for an absent `Authorization` header."""
    headers = request.headers
    if token and "Authorization" not in headers:
        merged = headers.copy()
        merged["Authorization"] = f"Bearer {token}"
        return gate.authenticate(merged, _certificate(gate, request))
    return gate.authenticate(headers, _certificate(gate, request))


def cookie_token(request: web.Request) -> str:
    return unquote(request.cookies.get(_COOKIE, ""))


def cookie_header(request: web.Request) -> str:
    """Keeps a POST's token in the browser, and drops it on a DELETE.

    With no `Path`, the browser sends it only to the folder of this request: one session's.
    """
    attributes = "; HttpOnly; SameSite=Strict"
    if request.secure or request.headers.get("Origin", "").startswith("https:"):
        attributes += "; Secure"
    if request.method == "DELETE":
        return f"{_COOKIE}=; Max-Age=0{attributes}"
    token = request.headers.get("Authorization", "").strip().partition(" ")[2].strip()
    value = quote(token, safe="", errors="replace")
    if len(value) > _COOKIE_BYTES:
        raise too_large("token", len(value), _COOKIE_BYTES)
    return f"{_COOKIE}={value}{attributes}"


def subprotocol_token(request: web.Request) -> str:
    header = request.headers.get("Sec-WebSocket-Protocol")
    offered = [] if header is None else [name.strip() for name in header.split(",")]
    # Otherwise aiohttp would log all that was offered, the token too.
    if offered and SUBPROTOCOL not in offered:
        raise invalid("Sec-WebSocket-Protocol", f"must include {SUBPROTOCOL}")
    tokens = (name.removeprefix(_BEARER) for name in offered if name.startswith(_BEARER))
    return unquote(next(tokens, ""))


def _certificate(gate: Gate, request: web.Request) -> bytes | None:
    if gate.needs_certificate and (connection := request.get_extra_info("ssl_object")):
        certificate: bytes | None = connection.getpeercert(binary_form=True)
        return certificate
    return None
