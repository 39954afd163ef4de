"""A checkpointer's threads as sessions: naming, erasing and copying them."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from itertools import groupby
from operator import itemgetter
from weakref import WeakValueDictionary

import msgspec
from langgraph.checkpoint.base import CheckpointTuple
from msgspec import Struct

from turnwire.agents.graph.savers import FencedSaver, Saver, address, ask, list_checkpoints
from turnwire.errors import SetupError

OpenSaver = Callable[[], AbstractAsyncContextManager[Saver]]

# In the metadata of each checkpoint that a turn writes.
MEMO_KEY = "turnwire_memo"
TURN_KEY = "turnwire_turn"


class Mark(Struct):
    """A session's memo of the last run on a thread. It is stored: add fields, and rename none."""

    turn_id: str
    base: str
    """The thread's latest checkpoint when that turn began."""
    start: int
    """The conversation's position up to which the thread had it before the run."""
    fed: int
    """Its position after the run's input."""
    input_base: str = ""
    """The latest checkpoint before that input."""
    end: int | None = None
    """Its position when the run finished, if it did and left no call open."""
    notes: int = 0
    """How many user messages after `fed` came with answers, and wait for the run to end."""
    follow_up: tuple[str, int] | None = None
    """The latest checkpoint and the position when those became the input of a second run."""
    undo: "tuple[str, Mark | None] | None" = None
    """The checkpoint and the mark from before the messages that no model has answered."""


def read_mark(memos: Mapping[str, str], name: str) -> Mark | None:
    return msgspec.json.decode(memos[name], type=Mark) if name in memos else None


class Threads:
    keys = ()

    def __init__(self, saver: Saver | OpenSaver, suffix: str, state_keys: frozenset[str]) -> None:
        self.state_keys = state_keys
        self._source = saver
        self._suffix = f"#{suffix}" if suffix else ""
        self._cleanup = AsyncExitStack()
        # Each set lives as long as a run that could still write.
        self._writing: WeakValueDictionary[str, set[Future[None]]] = WeakValueDictionary()

    async def start(self) -> None:
        if not callable(self._source):
            self._saver = self._source
            return
        try:
            self._saver = await self._cleanup.enter_async_context(self._source())
        except Exception as error:
            kind = type(error).__name__
            raise SetupError(f"a graph's checkpointer could not be opened: {kind}") from error

    async def aclose(self) -> None:
        for thread_id in list(self._writing):
            await self._settle(thread_id)
        await self._cleanup.aclose()

    def name(self, owner: str, session_id: str) -> str:
        # A session's id holds neither "/" nor "#", so no two sessions get one name.
        return (session_id if owner == "local" else f"{owner}/{session_id}") + self._suffix

    async def open(self, thread_id: str, is_over: Callable[[], bool]) -> FencedSaver:
        await self._settle(thread_id)
        return FencedSaver(self._saver, is_over, self._writing.setdefault(thread_id, set()))

    async def memo_name(self, thread_id: str, latest: CheckpointTuple | None) -> str:
        """The thread names its own memo, so that the graph's code can change between turns."""
        if latest is None:
            return ""
        found = [latest]
        if MEMO_KEY not in latest.metadata:
            found = await list_checkpoints(self._saver, address(thread_id))
        return next(filter(None, (str(item.metadata.get(MEMO_KEY, "")) for item in found)), "")

    async def forget(self, owner: str, session_id: str) -> None:
        await self._settle(thread_id := self.name(owner, session_id))
        await ask(self._saver, "delete_thread", thread_id)

    async def fork(
        self, owner: str, session_id: str, new_session_id: str, memos: Mapping[str, str]
    ) -> None:
        await self._settle(source := self.name(owner, session_id))
        found = await list_checkpoints(self._saver, {"configurable": {"thread_id": source}})
        names = {str(item.metadata.get(MEMO_KEY)) for item in found}
        mark = next(filter(None, (read_mark(memos, name) for name in names)), None)
        if mark is None:
            return
        # Checkpoint ids grow with time.
        own = [_id(item) for item in found if item.metadata.get(TURN_KEY) == mark.turn_id]
        last = max([mark.base, *own])
        kept = sorted((item for item in found if _id(item) <= last), key=_namespace_and_id)
        for _, checkpoints in groupby(kept, lambda item: _namespace_and_id(item)[0]):
            await self._copy(list(checkpoints), self.name(owner, new_session_id))

    async def _copy(self, checkpoints: list[CheckpointTuple], thread_id: str) -> None:
        copied: set[tuple[str, object]] = set()
        for item in checkpoints:
            parent = item.parent_config["configurable"] if item.parent_config else {}
            where = address(thread_id, _namespace_and_id(item)[0], parent.get("checkpoint_id", ""))
            versions = dict(item.checkpoint["channel_versions"].items() - copied)
            copied.update(versions.items())
            where = await ask(self._saver, "put", where, item.checkpoint, item.metadata, versions)
            # What was written on top of the last one belongs to a later turn.
            writes = item.pending_writes if item is not checkpoints[-1] else None
            for task_id, group in groupby(writes or (), itemgetter(0)):
                await ask(self._saver, "put_writes", where, [w[1:] for w in group], task_id)
            await asyncio.sleep(0)

    async def _settle(self, thread_id: str) -> None:
        """Waits for the writes that a stopped run had begun."""
        for write in list(self._writing.get(thread_id, ())):
            await asyncio.wrap_future(write)


def _id(item: CheckpointTuple) -> str:
    return item.checkpoint["id"]


def _namespace_and_id(item: CheckpointTuple) -> tuple[str, str]:
    return item.config["configurable"].get("checkpoint_ns", ""), _id(item)
