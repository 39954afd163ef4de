"""Keeps a run's writes from its checkpointer until the output guardrails have passed its answer.

A checkpointer can erase only whole threads, so what may yet be blocked must not reach it.
"""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, get_checkpoint_metadata

from turnwire.agents.graph.savers import RelaySaver, Saver, ScratchSaver, address, ask


class HoldingSaver(RelaySaver):
    """The run reads the thread as if the writes had been made."""

    def __init__(self, saver: Saver, held: dict[str, list[Sequence[Any]]]) -> None:
        super().__init__(saver)
        self._held = held
        """By namespace, each write's method and arguments. A pause stores them."""

    async def release(self) -> None:
        # The root's namespace is empty, and its checkpoint must not come before a subgraph's.
        for namespace in sorted(self._held, reverse=True):
            for write in self._held.pop(namespace):
                await ask(self.saver, *write)

    def put(
        self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> RunnableConfig:
        metadata = get_checkpoint_metadata(config, metadata)
        self._hold("put", config, checkpoint, metadata, new_versions)
        return address(*_place(config)[:2], checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        self._hold("put_writes", config, list(writes), task_id, task_path)

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return self.put(*args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        self.put_writes(*args, **kwargs)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        held = self._replay(config)
        return held.get_tuple(config) or _with_writes(self.saver.get_tuple(config), held)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        held = self._replay(config)
        return held.get_tuple(config) or _with_writes(await self.saver.aget_tuple(config), held)

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Any) -> Any:
        kind = self._history_reader(config)
        return kind.get_delta_channel_history(self, config=config, channels=channels)

    async def aget_delta_channel_history(self, *, config: RunnableConfig, channels: Any) -> Any:
        kind = self._history_reader(config)
        return await kind.aget_delta_channel_history(self, config=config, channels=channels)

    def _history_reader(self, config: RunnableConfig) -> Any:
        """The base class's slow walk goes through `get_tuple`, and so sees what is held."""
        return BaseCheckpointSaver if _place(config)[1] in self._held else RelaySaver

    def _hold(self, method: str, config: RunnableConfig, *args: object) -> None:
        place = _place(config)
        self._held.setdefault(place[1], []).append((method, address(*place), *args))

    def _replay(self, config: RunnableConfig) -> ScratchSaver:
        scratch = ScratchSaver({})
        for method, *args in self._held.get(_place(config)[1], ()):
            getattr(scratch, method)(*args)
        return scratch


def _place(config: RunnableConfig) -> tuple[str, str, str]:
    where = config["configurable"]
    return where["thread_id"], where.get("checkpoint_ns", ""), where.get("checkpoint_id") or ""


def _with_writes(stored: CheckpointTuple | None, held: ScratchSaver) -> CheckpointTuple | None:
    if stored is None:
        return None
    writes = held.writes_on(*_place(stored.config)[1:])
    return stored._replace(pending_writes=[*(stored.pending_writes or ()), *writes])
