"""The HTTP server: its port and its options."""

import asyncio
import logging
import ssl
from collections.abc import Sequence
from contextlib import suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError

from turnwire.addresses import split_address, with_port
from turnwire.errors import SetupError
from turnwire.transports.gate import Gate
from turnwire.transports.http.guard import Guard
from turnwire.transports.http.origins import Origins
from turnwire.transports.http.pages import inspector_routes
from turnwire.transports.http.routes import Routes

# How long calls get to send their last frames.
_STOP_SECONDS = 1.0
# Room for the longest token that is accepted.
_HEADER_BYTES = 17 * 1024
_BACKLOG = 4096


def _is_a_fault(record: logging.LogRecord) -> bool:
    """aiohttp's record of a malformed request quotes it, and so could show a token."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


logger = logging.getLogger("turnwire.http")
logger.addFilter(_is_a_fault)


class HttpListener:
    def __init__(
        self,
        gate: Gate,
        listen: str,
        *,
        ssl_context: ssl.SSLContext | None = None,
        cors_origins: Sequence[str] = (),
        allowed_hosts: Sequence[str] = (),
    ) -> None:
        self.address = listen
        self._ssl_context = ssl_context
        self._routes = Routes(gate)
        guard = Guard(gate, Origins(cors_origins, [listen, *allowed_hosts]))
        app = web.Application(
            middlewares=[guard.handle], client_max_size=gate.limits.max_request_bytes
        )
        app.add_routes([*self._routes.table(), *inspector_routes()])
        app.on_response_prepare.append(guard.add_headers)
        app.on_shutdown.append(self._close_sockets)
        self._runner = web.AppRunner(
            app,
            # So that `on_disconnect` acts at once, and not at the next write.
            handler_cancellation=True,
            shutdown_timeout=_STOP_SECONDS,
            max_field_size=_HEADER_BYTES,
            logger=logger,
            access_log=None,
        )

    async def start(self) -> None:
        host, port = split_address(self.address)
        await self._runner.setup()
        site = web.TCPSite(
            self._runner, host, port, ssl_context=self._ssl_context, backlog=_BACKLOG
        )
        try:
            await site.start()
        except OSError as error:
            await self._runner.cleanup()
            raise SetupError(f"cannot listen on {self.address}: {error.strerror}") from None
        self.address = with_port(self.address, self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _close_sockets(self, app: web.Application) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._routes.close_sockets(), _STOP_SECONDS)
