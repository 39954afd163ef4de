"""Decides which web pages may use the server.

A browser lets any page send requests to loopback. It does say where each one comes from, and a
page that points its own host name at the server (DNS rebinding) still sends that name.
"""

import re
from collections.abc import Iterable, Mapping

from turnwire import v1
from turnwire.errors import SetupError
from turnwire.turns.refusals import Refusal

_NAME = r"[a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:.]+\]"
_HOST = re.compile(rf"(?P<name>{_NAME})(?::[0-9]{{1,5}})?")
_ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://{_HOST.pattern}")
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")
# An address is not looked up, so it cannot be rebound.
_IP_ADDRESS = re.compile(r"[0-9.]+|\[.*\]")
_QUOTED_CHARS = 200


class Origins:
    def __init__(self, cors_origins: Iterable[str], allowed_hosts: Iterable[str]) -> None:
        self.listed = frozenset(map(_origin, cors_origins))
        self._hosts = frozenset(map(_host_name, ["localhost", *allowed_hosts]))

    def check_host(self, headers: Mapping[str, str]) -> None:
        host = headers.get("Host", "localhost")
        name = parsed["name"] if (parsed := _HOST.fullmatch(host.lower())) else ""
        if name not in self._hosts and not _IP_ADDRESS.fullmatch(name):
            raise _forbidden(f"the host {host[:_QUOTED_CHARS]!a}", "--allowed-host")

    def check_page(self, headers: Mapping[str, str]) -> None:
        """Refuses what another origin's page sends. A program sends neither of these headers."""
        origin, site = headers.get("Origin"), headers.get("Sec-Fetch-Site")
        if origin in self.listed or site == "same-origin":
            return
        own = origin is None or origin.partition("://")[2] == headers.get("Host")
        if not own or site not in (None, "none"):
            page = f"the origin {origin[:_QUOTED_CHARS]!a}" if origin else "another origin's page"
            raise _forbidden(page, "--cors-origin")


def _forbidden(what: str, flag: str) -> Refusal:
    return Refusal(v1.ERROR_REASON_FORBIDDEN_ORIGIN, f"{what} is not allowed: see {flag}")


def _origin(text: str) -> str:
    """As a browser would write it."""
    origin = text.strip().lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise SetupError(f"a CORS origin must look like https://app.example.com, not {text!r}")
    return _DEFAULT_PORT.sub(r"\1\2", origin)


def _host_name(text: str) -> str:
    if not (host := _HOST.fullmatch(text.strip().lower())):
        raise SetupError(f"an allowed host must look like agents.example.com, not {text!r}")
    return host["name"]
