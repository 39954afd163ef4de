"""The port for Prometheus, and for probes that cannot speak gRPC or TLS."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from turnwire.addresses import split_address, with_port
from turnwire.errors import SetupError

logger = logging.getLogger(__name__)
# aiohttp's record of a malformed request quotes it, and so could show a scraper's token.
logger.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


@asynccontextmanager
async def serve_metrics(
    registry: CollectorRegistry, is_serving: Callable[[], bool], listen: str
) -> AsyncIterator[str]:
    """Gives the address. It answers on the event loop, so a blocked server fails its probe."""

    async def metrics(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    async def health(request: web.Request) -> web.Response:
        if is_serving():
            return web.Response(text="SERVING\n")
        return web.Response(text="NOT_SERVING\n", status=503)

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", health)])
    runner = web.AppRunner(app, logger=logger, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *split_address(listen)).start()
        except OSError as error:
            raise SetupError(f"cannot listen on {listen}: {error.strerror}") from None
        yield with_port(listen, runner.addresses[0][1])
    finally:
        await runner.cleanup()
