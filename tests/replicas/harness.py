"""Records what clients see while replicas and their database are abused, then judges the record.

For a long run: python -m tests.replicas.harness --faults 500 --seed 1
"""

import argparse
import asyncio
import random
import signal
import tempfile
import uuid
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

import grpc

from tests.conftest import BUSY_APP
from tests.support.postgres import Postgres
from tests.support.process import ServerProcess
from tests.support.turns import connect
from turnwire import v1
from turnwire.events import kinds

LEASE = 1.0
SILENCE = 2.0
FAULTS = ("kill", "freeze", "drain", "cut", "database")
# gRPC itself answers CANCELLED to a call that arrives just as its server stops.
PASSING = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)
OVERLOADED = grpc.StatusCode.RESOURCE_EXHAUSTED


class Cluster:
    def __init__(self, postgres, replicas, rng):
        self.postgres, self.replicas, self.rng = postgres, replicas, rng

    def any_address(self):
        return self.rng.choice(self.replicas).address

    async def inflict(self, fault):
        replica = self.rng.choice(self.replicas)
        if fault == "freeze":
            replica.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(LEASE * self.rng.uniform(1.2, 1.8))
            replica.process.send_signal(signal.SIGCONT)
        elif fault == "cut":
            await self.postgres.cut_connections()
        elif fault == "database":
            await asyncio.to_thread(self.postgres.crash)
            await asyncio.sleep(self.rng.choice([0, 0, LEASE * 1.5]))
            await asyncio.to_thread(self.postgres.start)
        else:
            await asyncio.to_thread(replica.kill if fault == "kill" else replica.terminate)
            await asyncio.to_thread(replica.start)


class Traffic:
    """Clients that do as the docs say: they send a request id, and resume on any replica."""

    def __init__(self, cluster, rng):
        self.cluster, self.rng = cluster, rng
        self.stopping = False
        self.seen = defaultdict(list)
        self.requests = defaultdict(list)

    async def frames(self, call):
        while (frame := await asyncio.wait_for(call.read(), SILENCE)) is not grpc.aio.EOF:
            yield frame

    async def persist(self, attempt):
        async with asyncio.timeout(90):
            while True:
                try:
                    async with connect(self.cluster.any_address()) as caller:
                        return await attempt(caller)
                except grpc.aio.AioRpcError as error:
                    if error.code() not in (*PASSING, OVERLOADED):
                        raise
                except TimeoutError:
                    pass
                await asyncio.sleep(0.05)

    async def chat(self, session_id, **fields):
        request = v1.ChatRequest(session_id=session_id, request_id=uuid.uuid4().hex, **fields)
        events, cancel = [], self.rng.random() < 0.1

        async def attempt(caller):
            nonlocal cancel
            request.after_seq = events[-1].seq if events else 0
            async for frame in self.frames(caller.stub.Chat(request)):
                events.extend(frame.events)
                self.seen[session_id] += frame.events
                if cancel and events:
                    ids = v1.CancelTurnRequest(session_id=session_id, turn_id=events[0].turn_id)
                    await caller.stub.CancelTurn(ids, timeout=SILENCE)
                    cancel = False

        await self.persist(attempt)
        assert [event.seq for event in events] == [*range(events[0].seq, events[-1].seq + 1)]
        assert events[-1].kind == kinds.TURN_END
        self.requests[session_id].append(request.request_id)
        return events

    async def approver(self, session_id):
        """Alone in its session, it answers all that it is asked."""
        answers = []
        for _ in range(8):
            message = "" if answers else "busy pay"
            context = {"user": session_id}
            events = await self.chat(session_id, message=message, answers=answers, context=context)
            asked = (event.input_request for event in events if event.kind == kinds.INPUT_REQUEST)
            answers = [v1.Answer(id=request.id, approved=True) for request in asked]

    async def rivals(self, session_id):
        """Two clients that queue, interrupt and steer each other's turns, and one that follows."""

        async def rival():
            for _ in range(4):
                on_busy = self.rng.choice(
                    [v1.ON_BUSY_QUEUE, v1.ON_BUSY_INTERRUPT, v1.ON_BUSY_STEER]
                )
                await self.chat(session_id, message="busy", on_busy=on_busy)

        followed = []

        async def follow(caller):
            request = v1.WatchRequest(session_id=session_id, after_seq=len(followed), follow=True)
            async for frame in self.frames(caller.stub.Watch(request)):
                followed.extend(frame.events)
                if done.done() and len(followed) >= max(e.seq for e in self.seen[session_id]):
                    return

        await self.chat(session_id, message="hi")
        done = asyncio.gather(rival(), rival())
        await asyncio.gather(done, self.persist(follow))
        assert [event.seq for event in followed] == [*range(1, len(followed) + 1)]
        self.seen[session_id] += followed

    async def keep_up(self, scenario):
        while not self.stopping:
            await scenario(uuid.uuid4().hex)


async def judge(traffic, folder):
    counts, started = Counter(), set()
    async with connect(traffic.cluster.any_address()) as caller:
        for session_id, seen in traffic.seen.items():
            history = (await caller.turns(session_id, page_size=1000)).turns
            stored = await caller.replay(session_id, seen_before_crash=seen, history=history)
            messages = [event.user_message.request_id for event in stored.of(kinds.USER_MESSAGE)]
            assert sorted(messages) == sorted(traffic.requests[session_id])
            assert v1.TURN_ERROR_REASON_AGENT not in {
                event.outcome.error.reason for event in stored
            }
            started.update(event.id for event in stored.of(kinds.TOOL_EXECUTION_START))
            counts.update(v1.TurnEndReason.Name(turn.outcome.reason) for turn in history)
            counts["events"] += len(stored)
            counts["model calls made again after a takeover"] += sum(
                call.discarded and not call.error.reason for call in stored.model_calls
            )
    ran = Counter(tuple(line.split()) for line in (folder / "ran.txt").read_text().splitlines())
    for (tool, call_id, user), times in ran.items():
        assert call_id in started, f"{call_id} ran before its start was stored"
        assert times == 1 or tool == "look", f"{call_id} ran {times} times"
        assert tool != "pay" or user != "-", f"{call_id} ran without its context"
        counts["tool runs"] += times
    return counts


async def run(postgres, folder, faults, seed, before_faults=None):
    rng = random.Random(seed)
    flags = ["--store", postgres.url, "--lease-seconds", LEASE, "--heartbeat-interval", SILENCE / 5]
    with ExitStack() as stack:
        replicas = [stack.enter_context(ServerProcess(folder, BUSY_APP, *flags)) for _ in range(3)]
        if before_faults:
            await before_faults()
        traffic = Traffic(Cluster(postgres, replicas, rng), random.Random(seed + 1))
        clients = [traffic.keep_up(scenario) for scenario in [traffic.approver, traffic.rivals] * 3]
        load = asyncio.gather(*clients)
        try:
            for number, fault in enumerate(faults, 1):
                print(f"fault {number}: {fault}", flush=True)
                await asyncio.wait([load], timeout=rng.uniform(0.1, 0.5))
                if not load.done():
                    await traffic.cluster.inflict(fault)
            traffic.stopping = True
            await load
        finally:
            load.cancel()
        counts = await judge(traffic, folder)
        for replica in replicas:
            assert "Traceback" not in replica.log, replica.log[replica.log.index("Traceback") :]
        return counts


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    faults = random.Random(options.seed).choices(FAULTS, k=options.faults)
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        print(Counter(faults), await run(postgres, Path(folder), faults, options.seed), sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
