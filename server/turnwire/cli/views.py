"""The three ways to show a stream of events: drawn, as its answer alone, and as JSON."""

import json
import sys
from collections import defaultdict, deque
from typing import Protocol

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from turnwire import v1
from turnwire.cli.drawing import Screen
from turnwire.cli.text import printable, printable_json

_INPUT_REQUIRED = v1.TURN_END_REASON_INPUT_REQUIRED
_NESTED = {
    v1.STREAM_KIND_TEXT_DELTA,
    v1.STREAM_KIND_THINKING_DELTA,
    v1.STREAM_KIND_TOOL_EXECUTION_UPDATE,
    v1.STREAM_KIND_TOOL_EXECUTION_END,
    v1.STREAM_KIND_CARD,
    v1.STREAM_KIND_USER_MESSAGE,
    v1.STREAM_KIND_TURN_END,
}


class View(Protocol):
    def show(self, event: v1.StreamEvent) -> None: ...

    def note(self, text: str) -> None:
        """Says something that is no part of the turn."""

    def close(self) -> None: ...


def print_json(message: Message) -> None:
    print(json.dumps(MessageToDict(message, preserving_proto_field_name=True)), flush=True)


class JsonView:
    def show(self, event: v1.StreamEvent) -> None:
        print_json(event)

    def note(self, text: str) -> None:
        print(text, file=sys.stderr)

    def close(self) -> None:
        pass


class LiveView:
    """Draws events as they come. It can begin anywhere in a turn."""

    def __init__(self, screen: Screen, *, echo_user: bool = True, prompts: bool = False) -> None:
        """With `prompts`, input requests are left for a prompt to show."""
        self._screen = screen
        self._echo_user = echo_user
        self._prompts = prompts
        self._arguments: dict[str, list[str]] = {}
        self._running: dict[str, v1.ToolCall] = {}
        # Streams that overlap take turns, a block at a time. The first is being drawn.
        self._waiting: dict[str, deque[v1.StreamEvent]] = {}
        self._in_block = False

    def show(self, event: v1.StreamEvent) -> None:
        waiting = self._waiting
        waiting.setdefault(event.stream_id, deque()).append(event)
        while waiting:
            stream_id, events = next(iter(waiting.items()))
            while events:
                self._draw(events.popleft())
            if self._in_block:
                return
            del waiting[stream_id]

    def _draw(self, event: v1.StreamEvent) -> None:
        screen = self._screen
        if event.kind in _NESTED:
            screen.move_to(event.parent_id)
        match event.kind:
            case v1.STREAM_KIND_TEXT_DELTA | v1.STREAM_KIND_THINKING_DELTA:
                is_text = event.kind == v1.STREAM_KIND_TEXT_DELTA
                (screen.text if is_text else screen.thinking)(event.delta)
                self._in_block = True
                return
            case v1.STREAM_KIND_TEXT_END | v1.STREAM_KIND_THINKING_END:
                self._in_block = False
            case v1.STREAM_KIND_TOOL_CALL_START:
                self._arguments[event.id] = []
            case v1.STREAM_KIND_TOOL_CALL_DELTA:
                self._arguments.get(event.id, []).append(event.delta)
                return
            case v1.STREAM_KIND_TURN_END:
                screen.end_block()
                if not (self._prompts and event.outcome.reason == _INPUT_REQUIRED):
                    screen.outcome(event.outcome)
                return
            case v1.STREAM_KIND_USER_MESSAGE if self._echo_user:
                screen.user(event.user_message)
            case v1.STREAM_KIND_TOOL_EXECUTION_START:
                self._running[event.id] = self._call(event)
                screen.add_call(event.id, event.tool, event.parent_id)
            case v1.STREAM_KIND_TOOL_EXECUTION_UPDATE:
                screen.note(f"{event.tool}: {event.delta}")
            case v1.STREAM_KIND_TOOL_EXECUTION_END:
                screen.tool(self._call(event))
                self._running.pop(event.id, None)
                self._arguments.pop(event.id, None)
            case v1.STREAM_KIND_CARD:
                screen.card(event.card)
            case v1.STREAM_KIND_INPUT_REQUEST if not self._prompts:
                screen.move_to(event.parent_id)
                screen.request(event.input_request)
            case v1.STREAM_KIND_MODEL_CALL_END if event.model_call.discarded:
                screen.move_to(event.parent_id)
                screen.discarded(event.model_call)
        screen.busy(self._running.values())

    def note(self, text: str) -> None:
        self._screen.note(text)

    def close(self) -> None:
        # A replay can end inside a block.
        while self._waiting:
            self._screen.end_block()
            for event in self._waiting.pop(next(iter(self._waiting))):
                self._draw(event)
        self._screen.end_block()

    def _call(self, event: v1.StreamEvent) -> v1.ToolCall:
        pieces = self._arguments.get(event.id)
        return v1.ToolCall(
            tool=event.tool,
            arguments_json="" if pieces is None else "".join(pieces) or "{}",
            phase=event.phase,
            result_summary=event.result_summary,
            error_summary=event.error_summary,
        )


class AnswerView:
    """Prints the answer alone to stdout, and draws the rest of the turn on `screen`.

    A pipe cannot take text back, so the answer waits for the turn's end: until then a stream can
    be discarded, and validated output can take the text's place.
    """

    def __init__(self, screen: Screen, *, prompts: bool) -> None:
        self._rest = LiveView(screen, echo_user=False, prompts=prompts)
        self._streams: defaultdict[str, list[str]] = defaultdict(list)
        self._outcome: v1.Outcome | None = None

    def show(self, event: v1.StreamEvent) -> None:
        self._outcome = event.outcome if event.kind == v1.STREAM_KIND_TURN_END else None
        if event.kind == v1.STREAM_KIND_TEXT_DELTA and not event.parent_id:
            self._streams[event.stream_id].append(event.delta)
            return
        if event.model_call.discarded:
            self._streams.pop(event.stream_id, None)
        self._rest.show(event)

    def note(self, text: str) -> None:
        self._rest.note(text)

    def close(self) -> None:
        self._rest.close()
        if self._outcome is not None:
            text = "\n\n".join("".join(pieces) for pieces in self._streams.values())
            if answer := printable_json(self._outcome.output_json) or printable(text):
                print(answer.removesuffix("\n"), flush=True)
