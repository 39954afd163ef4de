"""Hands a reply's pieces on, joined, with a leading `<think>` section as thinking."""

from collections.abc import Callable

from turnwire.models.base import Reply

# Where a piece goes. A tool call's arguments go to its position, from 0.
TEXT = -1
THINKING = -2


class Output:
    __slots__ = ("_closing", "_held", "_opening", "_run", "_target", "_text", "reply")

    def __init__(self, reply: Reply, think_tag: str) -> None:
        self.reply = reply
        self._target = TEXT
        self._run: list[str] = []
        self._opening = f"<{think_tag}>"
        self._closing = f"</{think_tag}>"
        self._held = ""
        """Text that may turn out to be part of a tag."""
        self._text: Callable[[str], None] = self._before_tag

    def add(self, target: int, piece: str) -> None:
        if target != self._target:
            self.flush()
            self._target = target
        self._run.append(piece)

    def open_call(self, name: str, provider_id: str) -> int:
        self.settle()
        return self.reply.open_call(name, provider_id)

    def flush(self) -> None:
        """Call it after each read from the network."""
        piece = "".join(self._run)
        self._run.clear()
        if not piece:
            return
        if self._target == TEXT:
            self._text(piece)
        elif self._target == THINKING:
            self.reply.thinking(piece)
        else:
            self.reply.arguments(self._target, piece)

    def settle(self) -> None:
        """Also gives up waiting for the rest of a tag."""
        self.flush()
        held, self._held = self._held, ""
        if held and self._text == self._before_tag:
            self._text = self.reply.text
            self._text(held)
        elif held:
            self.reply.thinking(held)

    def _before_tag(self, piece: str) -> None:
        text, self._held = self._held + piece, ""
        start = text.lstrip()
        if start.startswith(self._opening):
            self._text = self._at_start_of_thinking
            self._text(start.removeprefix(self._opening))
        elif self._opening.startswith(start) and len(text) < 100:
            self._held = text
        else:
            self._text = self.reply.text
            self._text(text)

    def _at_start_of_thinking(self, piece: str) -> None:
        if piece := piece.lstrip():
            self._text = self._in_thinking
            self._text(piece)

    def _in_thinking(self, piece: str) -> None:
        thought, closed, rest = (self._held + piece).partition(self._closing)
        self._held = ""
        if not closed:
            last = thought.rfind("<")
            if last >= 0 and self._closing.startswith(thought[last:]):
                thought, self._held = thought[:last], thought[last:]
        if thought:
            self.reply.thinking(thought)
        if closed:
            self._text = self._after_thinking
            self._text(rest)

    def _after_thinking(self, piece: str) -> None:
        if piece := piece.lstrip():
            self._text = self.reply.text
            self._text(piece)
