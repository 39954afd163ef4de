"""The private record: what the model has been sent and has said, as JSON lines.

These are stored as they are declared here: add fields with defaults, and rename none.
"""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from turnwire.events.queue import EventQueue
from turnwire.models.messages import AssistantMessage, Message, ToolResult, UserMessage

_UNKNOWN_OUTCOME = (
    "The call was interrupted before it returned, so its outcome is unknown:"
    " it may or may not have taken effect."
)


class ModelCallBegan(Struct, frozen=True, tag="began"):
    """Lets a call that had written nothing be closed after a crash."""

    stream_id: str
    model: str


class Compacted(Struct, frozen=True, tag="compacted"):
    """Stands for all the messages before it."""

    messages: list[Message]


class Withdrawn(Struct, frozen=True, tag="withdrawn"):
    """Takes back the last message, which would make every later call fail too."""


Note = Message | ModelCallBegan | Compacted | Withdrawn

_encode = msgspec.json.Encoder().encode
_decoder: msgspec.json.Decoder[Note] = msgspec.json.Decoder(Note)


def write_note(queue: EventQueue, note: Note) -> None:
    queue.put_record(_encode(note) + b"\n")


def read_notes(record: bytes) -> list[Note]:
    return _decoder.decode_lines(record)


class Conversation:
    """A session's messages during one turn. Each change is written to the turn's queue."""

    def __init__(self, queue: EventQueue, history: Iterable[Message], request: UserMessage) -> None:
        self.request = request
        self.compacted = False
        """The record from before this turn is no longer needed."""
        self._queue = queue
        self._messages: list[Message] = []
        self._compaction_unsaved = False
        for message in (*history, request):
            self.add(message)

    def load_earlier(self, record: bytes) -> None:
        earlier: list[Message] = []
        for note in read_notes(record):
            if isinstance(note, Compacted):
                earlier = note.messages
            elif isinstance(note, Withdrawn):
                del earlier[-1:]
            elif not isinstance(note, ModelCallBegan):
                earlier.append(note)
        self._messages[:0] = earlier

    def add(self, message: Message) -> None:
        if self._compaction_unsaved:
            write_note(self._queue, Compacted(self._messages))
            self._compaction_unsaved, self.compacted = False, True
        self._messages.append(message)
        write_note(self._queue, message)

    def compact(self, messages: list[Message]) -> None:
        """Replaces the messages. It lasts only if it helps, that is, if the model then replies."""
        self._messages = messages
        self._compaction_unsaved = True

    def withdraw_request(self) -> None:
        write_note(self._queue, Withdrawn())

    def prompt(self) -> list[Message]:
        """The messages, with each call directly followed by one result, in the calls' order."""
        results = {item.call_id: item for item in self._messages if isinstance(item, ToolResult)}
        prompt: list[Message] = []
        for message in self._messages:
            if isinstance(message, ToolResult):
                continue
            prompt.append(message)
            if isinstance(message, AssistantMessage):
                for call in message.calls:
                    prompt.append(
                        results.get(call.id) or ToolResult(call.id, _UNKNOWN_OUTCOME, True)
                    )
        return prompt
