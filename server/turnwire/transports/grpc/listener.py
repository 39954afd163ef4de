"""The gRPC server: its port, its options and health."""

import asyncio

import grpc
from grpc_health.v1 import health, health_pb2

from turnwire.addresses import with_port
from turnwire.auth.settings import Tls
from turnwire.auth.tls import read_pem
from turnwire.errors import SetupError
from turnwire.limits import Limits
from turnwire.transports.gate import Gate
from turnwire.transports.grpc.backlog import private_channel, time_backlog
from turnwire.transports.grpc.handlers import add_guarded_handlers, add_health_handlers
from turnwire.transports.methods import SERVICE_NAME

# How long calls get to send their last frames.
_STOP_SECONDS = 1.0


class Listener:
    def __init__(self, gate: Gate, listen: str, tls: Tls | None) -> None:
        self._gate = gate
        self._server = grpc.aio.server(options=_options(gate.limits))
        self._health = health.aio.HealthServicer()
        add_health_handlers(self._server, gate, self._health)
        add_guarded_handlers(self._server, gate)
        try:
            if tls:
                port = self._server.add_secure_port(listen, _credentials(tls))
            else:
                port = self._server.add_insecure_port(listen)
        except RuntimeError:
            raise SetupError(f"cannot listen on {listen}") from None
        self.address = with_port(listen, port)

    async def start(self) -> None:
        # A restart cannot mend a store that is down, so this one asks only that the server answers.
        await self._health.set("liveness", health_pb2.HealthCheckResponse.SERVING)
        async with private_channel(self._server) as channel:
            await self._server.start()
        self._reporter = asyncio.create_task(self._report_health())
        self._prober = asyncio.create_task(time_backlog(channel, self._gate.overload))

    async def stop(self) -> None:
        self._prober.cancel()
        await asyncio.wait([self._prober])
        await self._server.stop(_STOP_SECONDS)
        self._reporter.cancel()

    async def _report_health(self) -> None:
        states = health_pb2.HealthCheckResponse
        async for serving in self._gate.health.changes():
            for name in (health.OVERALL_HEALTH, SERVICE_NAME):
                await self._health.set(name, states.SERVING if serving else states.NOT_SERVING)


def _credentials(tls: Tls) -> grpc.ServerCredentials:
    client_ca = read_pem(tls.client_ca) if tls.client_ca else None
    pair = read_pem(tls.key), read_pem(tls.cert)
    return grpc.ssl_server_credentials([pair], client_ca, require_client_auth=bool(client_ca))


def _options(limits: Limits) -> list[tuple[str, int]]:
    return [
        # By default a second server would silently share the port.
        ("grpc.so_reuseport", 0),
        ("grpc.max_receive_message_length", min(limits.max_request_bytes, 2**31 - 1)),
        # Past its default of 8 KiB, gRPC would refuse a JWT with many groups at random.
        ("grpc.max_metadata_size", 24 * 1024),
        ("grpc.absolute_max_metadata_size", 32 * 1024),
        # Notice peers that vanished, and let clients ping through a long, silent tool call.
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.keepalive_timeout_ms", 20_000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 500),
        # A small, fixed window bounds what a stream can send unasked, and needs no pings.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", 64 * 1024),
        ("grpc.enable_channelz", 0),
        # A burst should meet the limit on turns, which says when to retry, and not gRPC's own.
        ("grpc.server.max_pending_requests", 20_000),
        ("grpc.server.max_pending_requests_hard_limit", 30_000),
    ]
