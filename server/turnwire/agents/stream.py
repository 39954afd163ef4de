"""Turns one reply, a model's or an agent's own code's, into events, and keeps what it said."""

import time
from collections.abc import Callable

import msgspec

from turnwire import v1
from turnwire.agents.blocks import CALL, TEXT, THINKING, BlockKinds, BlockWriter, HeldEvents
from turnwire.agents.record import ModelCallBegan, write_note
from turnwire.agents.scope import Scope
from turnwire.events import kinds
from turnwire.events.ids import new_id, new_stream_id
from turnwire.events.queue import Block, EventQueue
from turnwire.models.base import Usage
from turnwire.models.messages import AssistantMessage, ToolCall
from turnwire.scrubbing import well_formed

_LONGEST_TOOL_NAME = 256


def shown_name(scope: Scope, call: ToolCall) -> str:
    return scope.run.secrets.redact(call.name)[:_LONGEST_TOOL_NAME]


class Stream:
    """The `Reply` that an adapter writes to. Write, `await complete()`, then `end`; or `cut`."""

    def __init__(
        self, scope: Scope, model: str | None, *, shown: bool = True, lazy: bool = False
    ) -> None:
        """With no `model` it is code's own. If it is not `shown`, its blocks make no events."""
        scope.check_running()
        self.id = new_stream_id(model_call=model is not None)
        self.usage: Usage | None = None
        self.blocks = 0
        self.ended = False
        self.whole = False
        self.parent_id = scope.parent_id
        self.began = time.monotonic()
        self.first_block: float | None = None
        self._scope = scope
        self._queue = queue = scope.run.queue
        self._model: str | None = None
        self._shown = shown
        self._lazy = lazy
        self._held = HeldEvents(queue) if scope.guardrails.output or not shown else None
        self._sink: EventQueue | HeldEvents = self._held or queue
        self._text = bytearray()
        self._thinking = bytearray() if self._held else None
        self._prose: BlockWriter | None = None
        self._ended_prose: dict[BlockKinds, BlockWriter] = {}
        self._kept_back: set[BlockKinds] = set()
        self._calls: list[tuple[ToolCall, bytearray, BlockWriter]] = []
        self._writing = True
        scope.producers.streams.append(self)
        if model is not None:
            queue.order.open_model_call(self.id, scope.parent_id)
            self.set_model(model)

    def set_model(self, model: str) -> None:
        if model != self._model:
            self._model = model
            write_note(self._queue, ModelCallBegan(self.id, model, self._scope.parent_id))

    def text(self, piece: str) -> None:
        if piece and self._writing:
            writer = self._prose
            if writer is None or writer.kinds is not TEXT:
                writer = self._prose = self._begin(TEXT, self._text)
            writer.write(piece)

    def thinking(self, piece: str) -> None:
        if piece and self._writing:
            writer = self._prose
            if writer is None or writer.kinds is not THINKING:
                writer = self._prose = self._begin(THINKING, self._thinking)
            writer.write(piece)

    def open_call(self, name: str, provider_id: str = "") -> int:
        if self._writing:
            call, arguments = (
                ToolCall(new_id("call"), well_formed(name), "", well_formed(provider_id)),
                bytearray(),
            )
            writer = self._begin(CALL, arguments, call.id, shown_name(self._scope, call))
            self._calls.append((call, arguments, writer))
        return len(self._calls) - 1

    def arguments(self, call: int, piece: str) -> None:
        if piece and self._writing:
            self._calls[call][2].write(piece)

    @property
    def full(self) -> bool:
        return self._queue.full or self._queue.closed or self._scope.run.wrote_too_much

    async def drain(self) -> None:
        if self.full:
            await self._scope.run.room()

    def when_wanted(self, write: Callable[[], None]) -> None:
        if self.blocks and self._held is None:
            self._queue.put_later(write)
        else:
            write()

    def said(self) -> str:
        return self._text.decode()

    @property
    def public(self) -> bool:
        """Whether clients have been given its blocks."""
        return self._held is None

    def calls(self) -> list[ToolCall]:
        """The calls, with their arguments as the model wrote them."""
        return [
            msgspec.structs.replace(call, arguments=arguments.decode())
            for call, arguments, _ in self._calls
        ]

    async def complete(self, *, whole: bool = True) -> None:
        """Ends the blocks. If they were held, the output guardrails pass them or end the turn."""
        scope = self._scope
        self._end_blocks(whole=whole)
        if self._held is not None and self._shown:
            for content in (self._text, self._thinking):
                if content:
                    await scope.guard(scope.guardrails.output, content.decode())
            self._held.release()
            self._held = None
        await scope.run.room()
        scope.check_running()

    def end(
        self,
        finish: v1.FinishReason.ValueType = v1.FINISH_REASON_STOP,
        error: v1.TurnError | None = None,
        *,
        discarded: bool = False,
    ) -> None:
        if self.ended:
            return
        self.ended = True
        self._end_blocks(whole=False)
        self._scope.producers.streams.remove(self)
        call = None
        if self._model is not None:
            if (usage := self._usage_message()) is not None:
                self._scope.run.usages.append(usage)
            call = v1.ModelCall(
                model=self._model,
                finish_reason=finish,
                usage=usage,
                discarded=discarded,
                error=error,
            )
            self._queue.put(
                kinds.MODEL_CALL_END, stream_id=self.id, parent_id=self.parent_id, model_call=call
            )
        for observer in self._scope.run.observers:
            observer.stream_ended(self, call)

    def cut(self, error: v1.TurnError | None) -> None:
        """Ends it early. The conversation keeps the text that the user has seen."""
        if not self.ended:
            self.end(v1.FINISH_REASON_ERROR if error else v1.FINISH_REASON_CANCELLED, error)
            if self._held is None and self._text:
                self._scope.conversation.add(AssistantMessage(self.said()))

    def _end_blocks(self, *, whole: bool) -> None:
        if self._writing:
            self._writing, self.whole = False, whole
            for _, _, writer in self._calls:
                writer.end(whole=whole)
            if self._prose is not None:
                self._prose.end(whole=whole)
                self._prose = None
            # What an earlier block kept back has turned out to be no credential.
            for block_kinds in list(self._kept_back) if whole else ():
                self._begin(block_kinds, None).end(whole=True)

    def _usage_message(self) -> v1.Usage | None:
        counts = msgspec.structs.asdict(self.usage) if self.usage else {}
        known = {name: n for name, n in counts.items() if n is not None and 0 <= n < 2**32}
        return v1.Usage(**known) if known else None

    def _begin(
        self, block_kinds: BlockKinds, kept: bytearray | None, call_id: str = "", tool: str = ""
    ) -> BlockWriter:
        if self._prose is not None:
            if self._prose.end(whole=False):
                self._kept_back.add(self._prose.kinds)
            self._ended_prose[self._prose.kinds], self._prose = self._prose, None
        self._kept_back.discard(block_kinds)
        before = self._ended_prose.get(block_kinds)
        block = Block(block_kinds[1], self.id, self.blocks, call_id, self.parent_id, self._lazy)
        writer = BlockWriter(self._sink, self._scope.run.secrets, block_kinds, block, kept, before)
        writer.put_boundary(block_kinds[0], tool)
        if self.blocks == 0:
            self.first_block = time.monotonic()
            if self._held is None:
                # Somebody is waiting for the first token.
                self._queue.hurry()
        self.blocks += 1
        return writer
