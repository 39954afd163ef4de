"""Connects the methods of `ChatService` to the service."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from turnwire import v1
from turnwire.caller import Caller
from turnwire.transports.grpc.status import abort
from turnwire.turns.reader import Send
from turnwire.turns.refusals import as_refusal, invalid
from turnwire.turns.service import Begin, Service

Request = TypeVar("Request", bound=Message)
Context = grpc.aio.ServicerContext[bytes, bytes]

_ANYBODY = Caller()


def chat_service_handlers(service: Service) -> dict[str, "grpc.RpcMethodHandler[Any, Any]"]:
    """The handlers take and give bytes, so that stored frames are sent as they are."""
    heartbeat_ms = str(max(1, round(service.limits.heartbeat_interval * 1000)))
    return {
        "Chat": _streaming(v1.ChatRequest, service.chat, heartbeat_ms),
        "Watch": _streaming(v1.WatchRequest, service.watch, heartbeat_ms),
        "CancelTurn": _unary(v1.CancelTurnRequest, service.cancel_turn),
        "GetTurn": _unary(v1.GetTurnRequest, service.get_turn),
        "ListTurns": _unary(v1.ListTurnsRequest, service.list_turns),
        "ListSessions": _unary(v1.ListSessionsRequest, service.list_sessions),
        "DeleteSession": _unary(v1.DeleteSessionRequest, service.delete_session),
        "ForkSession": _unary(v1.ForkSessionRequest, service.fork_session),
        "ListAgents": _unary(v1.ListAgentsRequest, service.list_agents),
    }


def _unary(
    request_type: type[Request], call: Callable[[Caller, Request], Awaitable[Message]]
) -> "grpc.RpcMethodHandler[Any, Any]":
    async def handle(data: bytes, context: Context) -> bytes | None:
        try:
            return (await call(_ANYBODY, _parse(request_type, data))).SerializeToString()
        except Exception as error:
            await abort(context, as_refusal(error))
            return None

    return grpc.unary_unary_rpc_method_handler(handle)


def _streaming(
    request_type: type[Request],
    call: Callable[[Caller, Request, Begin, Send], Awaitable[None]],
    heartbeat_ms: str,
) -> "grpc.RpcMethodHandler[Any, Any]":
    # Not a generator: gRPC would close one of those in another task.
    async def handle(data: bytes, context: Context) -> None:
        def begin(session_id: str, turn_id: str) -> Awaitable[None]:
            headers = [("turnwire-session-id", session_id), ("turnwire-heartbeat-ms", heartbeat_ms)]
            if turn_id:
                headers.append(("turnwire-turn-id", turn_id))
            return context.send_initial_metadata(tuple(headers))

        try:
            await call(_ANYBODY, _parse(request_type, data), begin, context.write)
        except grpc.aio.InternalError:
            # A write failed because the client has gone, which gRPC would log as a fault.
            raise asyncio.CancelledError from None
        except Exception as error:
            await abort(context, as_refusal(error))

    return grpc.unary_stream_rpc_method_handler(handle)


def _parse(request_type: type[Request], data: bytes) -> Request:
    try:
        return request_type.FromString(data)
    except DecodeError:
        problem = f"is not a {request_type.__name__}, or has text that is not UTF-8"
        raise invalid("request", problem) from None
