"""The calls of ChatService, as methods."""

import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, Self, TypedDict, Unpack

import grpc

from turnwire import v1
from turnwire.client.connection import Connection, Retries, Token
from turnwire.client.errors import TurnwireError
from turnwire.client.handlers import Approver, Handler, Handlers, Tool
from turnwire.client.metadata import Metadata, checked
from turnwire.client.reader import Reader
from turnwire.client.streams import EventStream, TurnStream


class ChatOptions(TypedDict, total=False):
    """The fields of ChatRequest that a caller may set, and the handlers that answer for it."""

    session_id: str
    request_id: str
    after_seq: int
    agent: str
    context: Mapping[str, str]
    labels: Mapping[str, str]
    history: Iterable[v1.HistoryMessage]
    attachments: Iterable[v1.Attachment]
    thinking: v1.Thinking.ValueType
    output_schema_json: str
    answers: Iterable[v1.Answer]
    client_tools: Iterable[v1.ClientTool]
    on_busy: v1.OnBusy.ValueType

    metadata: Metadata
    """Sent with every call that is made for the turn."""
    tools: Iterable[Tool | Callable[..., object]]
    """Declared to the model, and run here."""
    approve: Approver
    """Says whether one of the server's tools may run."""
    on_interrupt: Handler
    """Gives the value with which a graph goes on."""


class Client:
    """One server's client, for any number of tasks on one event loop.

    A `token` that is a function is called for every attempt, so a stream outlasts its expiry.
    `tls` is True for the default roots, or channel credentials. Left unset, it is on when a token
    would otherwise leave this machine in the clear. A broken call is made again for up to
    `reconnect_timeout` seconds, and counts as broken after `answer_timeout` without an answer.
    Every method takes gRPC `metadata`, such as a `traceparent`.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        token: Token | None = None,
        tls: bool | grpc.ChannelCredentials | None = None,
        reconnect_timeout: float = 60.0,
        answer_timeout: float = 30.0,
    ) -> None:
        self._connection = Connection(address, token, tls, reconnect_timeout, answer_timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    def chat(
        self, message: str = "", *, detach: bool = False, **options: Unpack[ChatOptions]
    ) -> TurnStream:
        """Starts a turn when entered. With `detach`, the turn goes on if the caller leaves."""
        fields: dict[str, Any] = dict(options)
        handlers = Handlers(
            fields.pop("tools", ()), fields.pop("approve", None), fields.pop("on_interrupt", None)
        )
        metadata = checked(fields.pop("metadata", None))
        request = v1.ChatRequest(message=message, **fields)
        handlers.declare(request)
        if request.on_disconnect == v1.ON_DISCONNECT_CANCEL:
            raise ValueError("on_disconnect would cancel a turn that this client can resume")
        request.request_id = request.request_id or str(uuid.uuid4())
        return TurnStream(self._connection, metadata, request, detach, handlers)

    async def ask(
        self, message: str = "", *, detach: bool = False, **options: Unpack[ChatOptions]
    ) -> v1.Turn:
        """Runs a turn and returns it, or raises InputRequired or TurnFailed."""
        async with self.chat(message, detach=detach, **options) as turn:
            return await turn.result()

    def watch(
        self,
        session_id: str,
        *,
        after_seq: int = 0,
        after_turn_id: str = "",
        turn_id: str = "",
        follow: bool = False,
        metadata: Metadata | None = None,
    ) -> EventStream:
        """Reads a session's stored events, one turn to its end, or all that follows."""
        request = v1.WatchRequest(
            session_id=session_id,
            after_seq=after_seq,
            after_turn_id=after_turn_id,
            turn_id=turn_id,
            follow=follow,
        )
        return EventStream(self._connection, Reader(self._connection, checked(metadata), request))

    async def get_turn(
        self, session_id: str, turn_id: str, *, metadata: Metadata | None = None
    ) -> v1.Turn:
        request = v1.GetTurnRequest(session_id=session_id, turn_id=turn_id)
        return (await self._connection.call("GetTurn", request, v1.GetTurnResponse, metadata)).turn

    async def list_turns(
        self,
        session_id: str,
        *,
        newest_first: bool = False,
        page_size: int = 0,
        metadata: Metadata | None = None,
    ) -> AsyncIterator[v1.Turn]:
        """Gives all of a session's turns, fetching pages as they are needed."""
        request = v1.ListTurnsRequest(
            session_id=session_id, newest_first=newest_first, page_size=page_size
        )
        while True:
            page = await self._connection.call("ListTurns", request, v1.ListTurnsResponse, metadata)
            for turn in page.turns:
                yield turn
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def list_sessions(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        page_size: int = 0,
        metadata: Metadata | None = None,
    ) -> AsyncIterator[v1.Session]:
        """Gives the sessions that have all of `labels`, last active first."""
        request = v1.ListSessionsRequest(labels=labels, page_size=page_size)
        while True:
            page = await self._connection.call(
                "ListSessions", request, v1.ListSessionsResponse, metadata
            )
            for session in page.sessions:
                yield session
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def cancel_turn(
        self, session_id: str, turn_id: str = "", *, metadata: Metadata | None = None
    ) -> v1.Outcome:
        """Stops a turn, by default the running one, and says how it ended."""
        request = v1.CancelTurnRequest(session_id=session_id, turn_id=turn_id)
        # Without an id, a second attempt could hit the session's next turn.
        retries = Retries(self._connection, timeout=None if turn_id else 0)
        reply = await self._connection.call(
            "CancelTurn", request, v1.CancelTurnResponse, metadata, retries
        )
        return reply.outcome

    async def delete_session(self, session_id: str, *, metadata: Metadata | None = None) -> None:
        request = v1.DeleteSessionRequest(session_id=session_id)
        retries = Retries(self._connection)
        try:
            await self._connection.call(
                "DeleteSession", request, v1.DeleteSessionResponse, metadata, retries
            )
        except TurnwireError as error:
            # An attempt whose answer was lost has done the work already.
            if not (retries.failures and error.reason == v1.ERROR_REASON_SESSION_NOT_FOUND):
                raise

    async def fork_session(
        self,
        session_id: str,
        *,
        turn_id: str = "",
        new_session_id: str = "",
        metadata: Metadata | None = None,
    ) -> v1.Session:
        """Copies a session up to the end of a turn, by default the last that has ended."""
        # With an id made here, a second attempt cannot make a second copy.
        copy_id = new_session_id or str(uuid.uuid4())
        request = v1.ForkSessionRequest(
            session_id=session_id, turn_id=turn_id, new_session_id=copy_id
        )
        try:
            reply = await self._connection.call(
                "ForkSession", request, v1.ForkSessionResponse, metadata
            )
        except TurnwireError as error:
            if error.reason == v1.ERROR_REASON_SESSION_EXISTS and not new_session_id:
                async for session in self.list_sessions(metadata=metadata):
                    if session.session_id == copy_id:
                        return session
            raise
        return reply.session

    async def list_agents(self, *, metadata: Metadata | None = None) -> list[v1.AgentInfo]:
        request = v1.ListAgentsRequest()
        reply = await self._connection.call("ListAgents", request, v1.ListAgentsResponse, metadata)
        return list(reply.agents)
