"""The messages that an agent works with during one turn."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from itertools import count, takewhile

from turnwire.agents.record import (
    Compacted,
    Memo,
    Note,
    Restored,
    Withdrawn,
    read_notes,
    write_note,
)
from turnwire.events.order import Unfinished
from turnwire.events.queue import EventQueue
from turnwire.models.messages import AssistantMessage, Message, ToolResult, UserMessage

CHECKING = "checking input in"
GO_ON = UserMessage("Go on, and answer my last message.")
"""Follows another agent's reply, since providers refuse a prompt that ends with one."""

_MESSAGES = (UserMessage, AssistantMessage, ToolResult)
_UNKNOWN_OUTCOME = (
    "The call was interrupted before it returned, so its outcome is unknown:"
    " it may or may not have taken effect."
)


class Conversation:
    """With a queue, it is the session's, and each change is stored. A sub-agent's has none."""

    def __init__(self, queue: EventQueue | None, incoming: Iterable[Message] = ()) -> None:
        self.incoming = list(incoming)
        """What the request brought: its history, then its message."""
        self.confirmed = False
        self.position = 0
        """How many messages the session has had, summarised and withdrawn ones included."""
        self.memos: dict[str, str] = {}
        self.compacted = False
        """The record from before this turn is no longer needed."""
        self._queue = queue
        self._messages: list[Message] = []
        self._gaps: list[int] = []
        self._remarks: dict[int, Message] = {}
        self._set_aside: list[Restored] = []
        self._rejected: list[Restored] = []
        self._summarised: list[Message] | None = None

    @property
    def request(self) -> UserMessage | None:
        """The message that the turn is about."""
        latest_first = reversed(self.incoming or self._messages)
        return next((item for item in latest_first if isinstance(item, UserMessage)), None)

    def begin_check(self) -> None:
        """Notes that a message is in the log but not yet here, so no other server could go on."""
        if self._queue is not None:
            self.remember(CHECKING, self._queue.turn_id)

    def end_check(self) -> None:
        if self._queue is not None and self.memos.get(CHECKING) == self._queue.turn_id:
            self.remember(CHECKING, "")

    def confirm(self) -> None:
        """Takes in what the request brought, once no guardrail can object to it."""
        if not self.confirmed:
            self.confirmed = True
            for message in () if self._set_aside else self.incoming:
                self.add(message)
            while self._set_aside:
                self._change(self._set_aside.pop())
            self.end_check()

    def unconfirm(self) -> None:
        """Takes it out again, for the guardrails of an agent that was not known in advance."""
        self.begin_check()
        self.confirmed = False
        self._set_aside += self._withdraw([*self.incoming, *self._remarks.values()])

    def read(self, record: bytes) -> None:
        for note in read_notes(record):
            self._apply(note)

    def continue_from(self, earlier: "Conversation") -> None:
        self.position = earlier.position + len(self._messages)
        self._messages = earlier._messages + self._messages
        self._gaps = earlier._gaps.copy()
        self.memos = earlier.memos | self.memos

    def add(self, message: Message) -> None:
        if self._summarised is not None:
            self._change(Compacted(self._summarised, self.position, self.memos, self._gaps))
            self._summarised, self.compacted = None, True
        self._change(message)

    def add_remark(self, text: str) -> None:
        """Adds an agent's own words, which do not show that a provider takes what came before."""
        self.add(remark := AssistantMessage(text))
        self._remarks[id(remark)] = remark

    def add_failures(self, failures: Iterable[tuple[Unfinished, str]]) -> None:
        """Tells the model why calls were closed without it."""
        for call, error in failures:
            if not call.parent_id:
                self.add(ToolResult(call.id, error, True))

    def replace(self, old: Message, new: Message) -> None:
        if new != old:
            for place in self._withdraw([old]):
                self._change(Restored(place.position, new))
            self.incoming = [new if item is old else item for item in self.incoming]
            if self._remarks.pop(id(old), None):
                self._remarks[id(new)] = new

    def move_to_end(self, messages: list[Message]) -> None:
        for place in reversed(self._withdraw(messages)):
            self.add(place.message)

    def remember(self, name: str, value: str) -> None:
        if self.memos.get(name) != value:
            self._change(Memo(name, value))

    def compact(self, messages: list[Message]) -> None:
        """Replaces the messages. It lasts only if it helps, that is, if the model then replies."""
        self._summarised = messages

    def unanswered(self) -> list[Message]:
        """The messages since a model's last reply or a tool's result, the latest first."""

        def is_unanswered(item: Message) -> bool:
            return isinstance(item, UserMessage) or id(item) in self._remarks

        return list(takewhile(is_unanswered, reversed(self._messages)))

    def withdraw_unanswered(self) -> None:
        """What a provider will not take would make every later turn fail too."""
        unanswered = self.unanswered()
        is_new = any(item is self.request for item in unanswered)
        self._rejected += self._withdraw(unanswered + self.incoming if is_new else unanswered)

    def offer_again(self) -> None:
        """Puts back what was withdrawn in this turn, for an agent whose provider may take it."""
        while self._rejected:
            self._change(self._rejected.pop())

    def prompt(self) -> list[Message]:
        """The messages, with each call directly followed by one result, in the calls' order."""
        return _paired(self._messages if self._summarised is None else self._summarised)

    def since(self, position: int) -> list[Message]:
        """The part of the prompt that came after an earlier `position`."""
        return _paired(self._messages[self._index_at(position) :])

    @property
    def last(self) -> Message | None:
        return self._messages[-1] if self._messages else None

    def snapshot(self) -> list[Message]:
        """The messages as they are, with waiting calls unanswered."""
        return list(self._messages)

    def _index_at(self, position: int) -> int:
        """Where the messages from that position on begin. It counts back, past any summary."""
        later_gaps = len(self._gaps) - bisect_left(self._gaps, position)
        return max(len(self._messages) - (self.position - position - later_gaps), 0)

    def _withdraw(self, messages: list[Message]) -> list[Restored]:
        """Gives what would undo it."""
        wanted, gaps = set(map(id, messages)), set(self._gaps)
        positions = (at for at in count(self.position - 1, -1) if at not in gaps)
        found = [
            Restored(position, message)
            for message, position in zip(reversed(self._messages), positions, strict=False)
            if id(message) in wanted
        ]
        for place in found:
            self._change(Withdrawn(place.position))
        return found

    def _change(self, note: Note) -> None:
        if self._queue is not None:
            write_note(self._queue, note)
        self._apply(note)

    def _apply(self, note: Note) -> None:
        if isinstance(note, _MESSAGES):
            self._messages.append(note)
            self.position += 1
        elif isinstance(note, Memo):
            self.memos[note.name] = note.value
        # A record is read from the start of its summary's turn, so these two can be about
        # messages that are missing. The summary then replaces all that they did.
        elif isinstance(note, Withdrawn):
            index = self._index_at(note.position)
            del self._messages[index : index + 1]
            insort(self._gaps, note.position)
        elif isinstance(note, Restored):
            self._messages.insert(self._index_at(note.position), note.message)
            self._gaps.remove(note.position)
        elif isinstance(note, Compacted):
            self._messages, self.position, self.memos = note.messages, note.position, note.memos
            self._gaps = note.gaps


def _paired(messages: list[Message]) -> list[Message]:
    # A session can have thousands, and `isinstance` is slow to say no to a Struct.
    results = {item.call_id: item for item in messages if type(item) is ToolResult}
    prompt: list[Message] = []
    for message in messages:
        if type(message) is ToolResult:
            continue
        prompt.append(message)
        if type(message) is AssistantMessage:
            for call in message.calls:
                prompt.append(results.get(call.id) or ToolResult(call.id, _UNKNOWN_OUTCOME, True))
    return prompt
