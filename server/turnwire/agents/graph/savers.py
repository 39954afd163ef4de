"""The checkpointers that a graph runs with: a guard around its own, or a stand-in for none."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    CheckpointTuple,
    copy_checkpoint,
)

Saver = BaseCheckpointSaver[Any]


def address(thread_id: str, namespace: str = "", checkpoint_id: str = "") -> RunnableConfig:
    where = {"thread_id": thread_id, "checkpoint_ns": namespace}
    return {"configurable": where | {"checkpoint_id": checkpoint_id} if checkpoint_id else where}


async def ask(saver: Saver, method: str, *args: Any, **kwargs: Any) -> Any:
    """Calls a checkpointer's async method or, if it has none, the sync one in a thread."""
    try:
        return await getattr(saver, f"a{method}")(*args, **kwargs)
    except NotImplementedError:
        return await asyncio.to_thread(getattr(saver, method), *args, **kwargs)


async def list_checkpoints(
    saver: Saver, config: RunnableConfig | None, **options: Any
) -> list[CheckpointTuple]:
    try:
        return [item async for item in saver.alist(config, **options)]
    except NotImplementedError:
        return await asyncio.to_thread(lambda: list(saver.list(config, **options)))


def _reads(method: str) -> tuple[Any, Any]:
    def read(self: "RelaySaver", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.saver, method)(*args, **kwargs)

    async def aread(self: "RelaySaver", *args: Any, **kwargs: Any) -> Any:
        return await ask(self.saver, method, *args, **kwargs)

    return read, aread


class RelaySaver(BaseCheckpointSaver[Any]):
    """Reads from another checkpointer, sync or async. What it does with writes is a subclass's."""

    def __init__(self, saver: Saver) -> None:
        self.saver = saver
        self.serde = saver.serde

    get_tuple, aget_tuple = _reads("get_tuple")
    get_transcript, aget_transcript = _reads("get_transcript")
    get_delta_channel_history, aget_delta_channel_history = _reads("get_delta_channel_history")

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        clone = copy.copy(self)
        clone.saver = self.saver.with_allowlist(extra_allowlist)
        clone.serde = clone.saver.serde
        return clone

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[Any]:
        for item in await list_checkpoints(self.saver, config, **options):
            yield item

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return self.saver.list(config, **options)


class FencedSaver(RelaySaver):
    """One run's way to a checkpointer. It starts no write once the run is over."""

    def __init__(
        self, saver: Saver, is_over: Callable[[], bool], writing: set[Future[None]]
    ) -> None:
        """`writing` gets the writes that are under way, for whoever must wait them out."""
        super().__init__(saver)
        self.latest: list[CheckpointTuple | None] = []
        """The thread's latest checkpoint, if it was just read. It answers the next read."""
        self._is_over = is_over
        self._writing = writing

    async def aget_tuple(self, config: RunnableConfig) -> Any:
        return self.latest.pop() if self.latest else await super().aget_tuple(config)

    def put(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        with self._write() as allowed:
            return self.saver.put(config, *args, **kwargs) if allowed else config

    def put_writes(
        self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        with self._write() as allowed:
            if allowed:
                self.saver.put_writes(config, writes, task_id, task_path)

    async def aput(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> Any:
        with self._write() as allowed:
            return await ask(self.saver, "put", config, *args, **kwargs) if allowed else config

    async def aput_writes(
        self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        with self._write() as allowed:
            if allowed:
                await ask(self.saver, "put_writes", config, writes, task_id, task_path)

    @contextmanager
    def _write(self) -> Iterator[bool]:
        # Listed before the check, so that a thread cannot slip a write past one who waits.
        done: Future[None] = Future()
        self._writing.add(done)
        done.set_running_or_notify_cancel()
        try:
            yield not self._is_over()
        finally:
            self._writing.discard(done)
            done.set_result(None)


class ScratchSaver(BaseCheckpointSaver[int]):
    """Holds one run's checkpoints as they are, so that only a run that pauses serializes them."""

    def __init__(self, kept: dict[str, dict[str, dict[str, Any]]]) -> None:
        super().__init__()
        self.kept = kept
        """By namespace, then by checkpoint id."""

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        where = config["configurable"]
        thread_id, namespace = where["thread_id"], where.get("checkpoint_ns", "")
        entries = self.kept.get(namespace, {})
        checkpoint_id = where.get("checkpoint_id") or max(entries, default="")
        if "checkpoint" not in (entry := entries.get(checkpoint_id, {})):
            return None
        return CheckpointTuple(
            address(thread_id, namespace, checkpoint_id),
            copy_checkpoint(entry["checkpoint"]),
            entry["metadata"],
            address(thread_id, namespace, entry["parent"]) if entry["parent"] else None,
            self.writes_on(namespace, checkpoint_id),
        )

    def writes_on(self, namespace: str, checkpoint_id: str) -> list[Any]:
        entry = self.kept.get(namespace, {}).get(checkpoint_id, {})
        return [tuple(write) for write in entry.get("writes", {}).values()]

    def put(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> RunnableConfig:
        where = config["configurable"]
        entry = self._entry(config, checkpoint["id"])
        parent = where.get("checkpoint_id")
        entry.setdefault("parent", None if parent == checkpoint["id"] else parent)
        entry.update(checkpoint=checkpoint, metadata=metadata)
        return address(where["thread_id"], where.get("checkpoint_ns", ""), checkpoint["id"])

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        kept = self._entry(config, config["configurable"]["checkpoint_id"])["writes"]
        for position, (channel, value) in enumerate(writes):
            kept[f"{task_id} {WRITES_IDX_MAP.get(channel, position)}"] = task_id, channel, value

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return self.put(*args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        self.put_writes(*args, **kwargs)

    def _entry(self, config: RunnableConfig, checkpoint_id: str) -> dict[str, Any]:
        entries = self.kept.setdefault(config["configurable"].get("checkpoint_ns", ""), {})
        return entries.setdefault(checkpoint_id, {"writes": {}})
