"""The gRPC server: its port, its options, health and reflection."""

import re
import socket

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from turnwire.errors import SetupError
from turnwire.limits import Limits
from turnwire.transports.grpc.handlers import chat_service_handlers
from turnwire.turns.service import Service

_CHAT_SERVICE = "turnwire.v1.ChatService"
_ADDRESS = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+):(?P<port>[0-9]{1,5})")
# How long calls get to send their last frames.
_STOP_SECONDS = 1.0


def check_address(listen: str) -> None:
    """Raises `SetupError` unless it is free to listen on. gRPC would not say why it is not."""
    address = _ADDRESS.fullmatch(listen)
    if not address or int(address["port"]) > 65535:
        raise SetupError(f"the address to listen on must be HOST:PORT, not {listen!r}")
    family = socket.AF_INET6 if listen.startswith("[") else socket.AF_INET
    try:
        host = address["host"].strip("[]")
        socket.create_server((host, int(address["port"])), family=family).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise SetupError(f"cannot listen on {listen}: {cause}") from None


class Listener:
    def __init__(self, service: Service, listen: str) -> None:
        self._server = grpc.aio.server(options=_options(service.limits))
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        handlers = chat_service_handlers(service)
        self._server.add_generic_rpc_handlers(
            (grpc.method_handlers_generic_handler(_CHAT_SERVICE, handlers), *_reflection())
        )
        try:
            port = self._server.add_insecure_port(listen)
        except RuntimeError:
            raise SetupError(f"cannot listen on {listen}") from None
        self.address = f"{listen.rpartition(':')[0]}:{port}"

    async def start(self) -> None:
        await self._health.set(_CHAT_SERVICE, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()

    async def report_not_serving(self) -> None:
        await self._health.enter_graceful_shutdown()

    async def stop(self) -> None:
        await self._server.stop(_STOP_SECONDS)


def _options(limits: Limits) -> list[tuple[str, int]]:
    return [
        # By default a second server would silently share the port.
        ("grpc.so_reuseport", 0),
        ("grpc.max_receive_message_length", min(limits.max_request_bytes, 2**31 - 1)),
        # Notice peers that vanished, and let clients ping through a long, silent tool call.
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.keepalive_timeout_ms", 20_000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 500),
        # A burst should meet the limit on turns, which says when to retry, and not gRPC's own.
        ("grpc.server.max_pending_requests", 20_000),
        ("grpc.server.max_pending_requests_hard_limit", 30_000),
    ]


def _reflection() -> list[grpc.GenericRpcHandler]:
    # grpcio ships only v1alpha. The messages of v1 are the same on the wire.
    servicer = reflection.aio.ReflectionServicer(
        [_CHAT_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
    )
    handler: grpc.RpcMethodHandler[object, object] = grpc.stream_stream_rpc_method_handler(
        servicer.ServerReflectionInfo,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    return [
        grpc.method_handlers_generic_handler(name, {"ServerReflectionInfo": handler})
        for name in (reflection.SERVICE_NAME, "grpc.reflection.v1.ServerReflection")
    ]
