"""Calls a server through the raw stub, and runs the checker on every stream that it records."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from turnwire import v1
from turnwire.events import kinds
from turnwire.testing import check_guarantees, serve

default_store = None


class Events(list):
    """A recorded stream."""

    def of(self, kind):
        return Events(event for event in self if event.kind == kind)

    @property
    def kinds(self):
        return [kinds.name_of(event.kind) for event in self]

    @property
    def text(self):
        return "".join(event.delta for event in self.of(kinds.TEXT_DELTA))

    @property
    def outcome(self):
        return self[-1].outcome

    @property
    def reason(self):
        return v1.TurnEndReason.Name(self.outcome.reason).removeprefix("TURN_END_REASON_")

    @property
    def tool_ends(self):
        return self.of(kinds.TOOL_EXECUTION_END)

    @property
    def model_calls(self):
        return [event.model_call for event in self.of(kinds.MODEL_CALL_END)]

    @property
    def requests(self):
        return [event.input_request for event in self.of(kinds.INPUT_REQUEST)]

    @property
    def ids(self):
        return {"session_id": self[0].session_id, "turn_id": self[0].turn_id}


class Stream:
    """A streaming call that a test reads bit by bit."""

    def __init__(self, call):
        self.call = call
        self.events = Events()
        self.frames = []

    async def read_frame(self):
        frame = await self.call.read()
        if frame is grpc.aio.EOF:
            return False
        self.frames.append(frame)
        self.events += frame.events
        return True

    async def until(self, kind, count=1):
        while len(self.events.of(kind)) < count:
            assert await self.read_frame(), f"it ended with {self.events.kinds}"
        return self.events

    async def to_end(self):
        while await self.read_frame():
            pass
        return self.events

    async def finish(self, **evidence):
        events = await self.to_end()
        check_guarantees(events, events[0].seq - 1, **evidence)
        return events


class Caller:
    def __init__(self, channel):
        self.channel = channel
        self.stub = v1.ChatServiceStub(channel)

    def start(self, message="hi", **fields):
        return Stream(self.stub.Chat(v1.ChatRequest(message=message, **fields)))

    def follow(self, **fields):
        return Stream(self.stub.Watch(v1.WatchRequest(**fields)))

    async def chat(self, message="hi", secrets=(), **fields):
        """Runs a turn, and checks it against its replay and its history."""
        return await self.finish(self.start(message, **fields), secrets=secrets)

    async def finish(self, stream, **evidence):
        events = await stream.to_end()
        after_seq = events[0].seq - 1
        replayed = await self.follow(**events.ids, after_seq=after_seq).to_end()
        history = [await self.turn(**events.ids)] if events[0].kind == kinds.TURN_START else []
        return await stream.finish(replayed=replayed, history=history, **evidence)

    async def replay(self, session_id, after_seq=0, **evidence):
        events = await self.follow(session_id=session_id, after_seq=after_seq).to_end()
        check_guarantees(events, after_seq, **evidence)
        return events

    async def turn(self, **ids):
        return (await self.stub.GetTurn(v1.GetTurnRequest(**ids))).turn

    async def turns(self, session_id, **fields):
        return await self.stub.ListTurns(v1.ListTurnsRequest(session_id=session_id, **fields))

    async def sessions(self, **fields):
        return await self.stub.ListSessions(v1.ListSessionsRequest(**fields))

    async def cancel(self, **ids):
        return (await self.stub.CancelTurn(v1.CancelTurnRequest(**ids))).outcome

    async def answer(self, events, *answers, **fields):
        """Answers the turn's input requests, in order, and runs the next turn."""
        pending = zip(events.requests, answers, strict=True)
        answers = [v1.Answer(id=request.id, **answer) for request, answer in pending]
        return await self.chat("", session_id=events[0].session_id, answers=answers, **fields)

    async def fork(self, **fields):
        return (await self.stub.ForkSession(v1.ForkSessionRequest(**fields))).session

    async def delete(self, session_id):
        await self.stub.DeleteSession(v1.DeleteSessionRequest(session_id=session_id))


@asynccontextmanager
async def connect(address, options=()):
    # A channel of its own: a shared one would remember that a restarted server was down.
    options = [("grpc.use_local_subchannel_pool", 1), *options]
    async with grpc.aio.insecure_channel(address, options) as channel:
        caller = Caller(channel)
        caller.address = address
        yield caller


@asynccontextmanager
async def served(agents, **options):
    async with (
        serve(agents, **{"store": default_store} | options) as address,
        connect(address) as caller,
    ):
        yield caller


class Refused:
    def __init__(self, error):
        self.code = error.code().name
        self.message = error.details()
        self.status = status_pb2.Status.FromString(
            error.trailing_metadata()["grpc-status-details-bin"]
        )
        info = error_details_pb2.ErrorInfo()
        assert self.status.details[0].Unpack(info)
        assert info.domain == "turnwire"
        self.reason = info.reason.removeprefix("ERROR_REASON_")
        self.metadata = dict(info.metadata)


async def refused(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    return Refused(raised.value)


async def eventually(condition, seconds=20):
    """Waits for what nothing announces. `condition` may be async."""
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.01)
