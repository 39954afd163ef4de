"""The three ways to show a stream of events: drawn, as its answer alone, and as JSON."""

import json
import sys
from collections import defaultdict
from typing import Protocol

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from turnwire import v1
from turnwire.cli.drawing import Screen
from turnwire.cli.text import printable, printable_json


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

    def __init__(self, screen: Screen, *, echo_user: bool = True) -> None:
        self._screen = screen
        self._echo_user = echo_user
        self._arguments: defaultdict[str, list[str]] = defaultdict(list)
        self._running: dict[str, v1.ToolCall] = {}

    def show(self, event: v1.StreamEvent) -> None:
        screen = self._screen
        match event.kind:
            case v1.STREAM_KIND_TEXT_DELTA:
                screen.text(event.delta)
                return
            case v1.STREAM_KIND_THINKING_DELTA:
                screen.thinking(event.delta)
                return
            case v1.STREAM_KIND_TOOL_CALL_DELTA:
                self._arguments[event.id].append(event.delta)
                return
            case v1.STREAM_KIND_TURN_END:
                screen.end_block()
                screen.outcome(event.outcome)
                return
            case v1.STREAM_KIND_USER_MESSAGE if self._echo_user:
                screen.user(event.user_message)
            case v1.STREAM_KIND_TOOL_EXECUTION_START:
                self._running[event.id] = self._call(event)
            case v1.STREAM_KIND_TOOL_EXECUTION_UPDATE:
                screen.note(f"{event.tool}: {event.delta}")
            case v1.STREAM_KIND_TOOL_EXECUTION_END:
                screen.tool(self._call(event))
                self._running.pop(event.id, None)
                del self._arguments[event.id]
            case v1.STREAM_KIND_CARD:
                screen.card(event.card)
            case v1.STREAM_KIND_MODEL_CALL_END if event.model_call.discarded:
                self._arguments.clear()
                screen.discarded(event.model_call)
        screen.busy(self._running.values())

    def note(self, text: str) -> None:
        self._screen.note(text)

    def close(self) -> None:
        self._screen.end_block()

    def _call(self, event: v1.StreamEvent) -> v1.ToolCall:
        return v1.ToolCall(
            tool=event.tool,
            arguments_json="".join(self._arguments[event.id]) or "{}",
            phase=event.phase,
            result_summary=event.result_summary,
            error_summary=event.error_summary,
        )


class AnswerView:
    """Prints the answer alone to stdout, and draws the rest of the turn on `screen`.

    A pipe cannot take text back, so the answer waits for the turn's end: until then a stream can
    be discarded, and validated output can take the text's place.
    """

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._rest = LiveView(screen, echo_user=False)
        self._streams: defaultdict[str, list[str]] = defaultdict(list)

    def show(self, event: v1.StreamEvent) -> None:
        if event.kind == v1.STREAM_KIND_TEXT_DELTA:
            self._streams[event.stream_id].append(event.delta)
            return
        if event.model_call.discarded:
            self._streams.pop(event.stream_id, None)
        elif event.kind == v1.STREAM_KIND_TURN_END:
            self._screen.end_block()
            text = "\n\n".join("".join(pieces) for pieces in self._streams.values())
            if answer := printable_json(event.outcome.output_json) or printable(text):
                print(answer.removesuffix("\n"), flush=True)
        self._rest.show(event)

    def note(self, text: str) -> None:
        self._rest.note(text)

    def close(self) -> None:
        self._rest.close()
