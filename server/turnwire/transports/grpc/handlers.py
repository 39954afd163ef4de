"""Connects the methods of `ChatService`, reflection and health to the gate."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from turnwire.transports.gate import Gate, Grant
from turnwire.transports.methods import METHODS, SERVICE_NAME, Method
from turnwire.transports.status import CODES, status_of
from turnwire.turns.refusals import invalid

Context = grpc.aio.ServicerContext[bytes, bytes]

_HEALTH_REQUEST_SECONDS = 5.0
_LONGEST_HEALTH_REQUEST = 1024


def add_guarded_handlers(server: grpc.aio.Server, gate: Gate) -> None:
    """The handlers give bytes, so that stored frames are sent as they are.

    They are declared as taking a stream, or gRPC would read the request before the token's check.
    """
    chat = {
        name: (_streaming if method.streams else _unary)(gate, method)
        for name, method in METHODS.items()
    }
    # grpcio ships only v1alpha. The messages of v1 are the same on the wire.
    describe = {"ServerReflectionInfo": _reflection(gate)}
    unregistered = {
        SERVICE_NAME: {"Chat": chat.pop("Chat")},
        reflection.SERVICE_NAME: describe,
        "grpc.reflection.v1.ServerReflection": describe,
    }
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(*item) for item in unregistered.items()]
    )
    # Each registered method has a queue of its own, so a flood of new turns delays no cancel.
    server.add_registered_method_handlers(SERVICE_NAME, chat)


def add_health_handlers(server: grpc.aio.Server, gate: Gate, servicer: Any) -> None:
    """Anybody may call these, so nobody may keep a large request half sent."""

    def prompt(answer: Callable[[Message, Context], Awaitable[Any]]) -> Any:
        async def handle(_: object, context: Context) -> Any:
            try:
                async with asyncio.timeout(_HEALTH_REQUEST_SECONDS):
                    request = await _read(health_pb2.HealthCheckRequest, context)
            except TimeoutError:
                return await _abort(gate, context, invalid("request", "took too long to arrive"))
            except Exception as error:
                return await _abort(gate, context, error)
            if request.ByteSize() > _LONGEST_HEALTH_REQUEST:
                return await _abort(gate, context, invalid("request", "is too long"))
            return await answer(request, context)

        return handle

    serialize = health_pb2.HealthCheckResponse.SerializeToString
    methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        "Check": grpc.stream_unary_rpc_method_handler(prompt(servicer.Check), None, serialize),
        "Watch": grpc.stream_stream_rpc_method_handler(prompt(servicer.Watch), None, serialize),
    }
    server.add_registered_method_handlers(health.SERVICE_NAME, methods)


def _unary(gate: Gate, method: Method) -> "grpc.RpcMethodHandler[Any, Any]":
    async def handle(_: object, context: Context) -> bytes | None:
        try:
            grant = await _authenticate(gate, context)
            request = await _read(method.request_type, context)
            return (await gate.call(grant, method, request)).SerializeToString()
        except Exception as error:
            await _abort(gate, context, error)
            return None

    return grpc.stream_unary_rpc_method_handler(handle)


def _streaming(gate: Gate, method: Method) -> "grpc.RpcMethodHandler[Any, Any]":
    # Not a generator: gRPC would close one of those in another task.
    async def handle(_: object, context: Context) -> None:
        def begin(session_id: str, turn_id: str) -> Awaitable[None]:
            return context.send_initial_metadata(tuple(gate.stream_headers(session_id, turn_id)))

        try:
            grant = await _authenticate(gate, context)
            request = await _read(method.request_type, context)
            await gate.stream(grant, method, request, begin, context.write)
        except Exception as error:
            await _abort(gate, context, error)

    return grpc.stream_stream_rpc_method_handler(handle)


def _reflection(gate: Gate) -> "grpc.RpcMethodHandler[Any, Any]":
    servicer = reflection.aio.ReflectionServicer(
        [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
    )

    async def handle(requests: AsyncIterator[Message], context: Context) -> None:
        async def answer() -> None:
            async for response in servicer.ServerReflectionInfo(requests, context):
                await context.write(response.SerializeToString())

        try:
            await gate.hold(await _authenticate(gate, context), "Reflection", answer)
        except DecodeError:
            await _abort(gate, context, invalid("request", "is not a ServerReflectionRequest"))
        except Exception as error:
            await _abort(gate, context, error)

    return grpc.stream_stream_rpc_method_handler(
        handle, reflection_pb2.ServerReflectionRequest.FromString
    )


def _authenticate(gate: Gate, context: Context) -> Awaitable[Grant]:
    headers: dict[str, Any] = dict(context.invocation_metadata() or ())
    certificate = None
    if gate.needs_certificate:
        [pem] = context.auth_context()["x509_pem_cert"]
        certificate = ssl.PEM_cert_to_DER_cert(pem.decode())
    return gate.authenticate(headers, certificate)


async def _read(request_type: type[Message], context: Context) -> Message:
    if not isinstance(data := await context.read(), bytes):
        raise invalid("request", "is missing")
    try:
        return request_type.FromString(data)
    except DecodeError:
        problem = f"is not a {request_type.__name__}, or has text that is not UTF-8"
        raise invalid("request", problem) from None


async def _abort(gate: Gate, context: Context, error: Exception) -> None:
    # A write fails if the client has gone, which gRPC would log as a fault.
    if not isinstance(error, grpc.aio.InternalError):
        refusal = gate.refusal(error)
        details = ("grpc-status-details-bin", status_of(refusal).SerializeToString())
        with suppress(grpc.aio.InternalError):
            await context.abort(CODES[refusal.reason], str(refusal), (details,))
    raise asyncio.CancelledError from None
