"""How the parts of a turn look.

Rich reads markup in a plain string, and lets escape codes through. So all text reaches it as a
`Text` or a `Segment`, by way of `printable` or `one_line`.
"""

import errno
from collections.abc import Iterable
from itertools import islice

from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.style import Style
from rich.text import Text

from turnwire import v1
from turnwire.cli.text import one_line, printable

ANSWERED = {v1.TURN_END_REASON_COMPLETED, v1.TURN_END_REASON_TOOL_TERMINATED}

_ENDINGS = {
    v1.TURN_END_REASON_TOOL_TERMINATED: "A tool ended the turn",
    v1.TURN_END_REASON_MAX_ROUNDS: "The agent ran out of rounds",
    v1.TURN_END_REASON_TRUNCATED: "The model reached its token limit",
    v1.TURN_END_REASON_CANCELLED: "The turn was cancelled",
    v1.TURN_END_REASON_TIMED_OUT: "The turn timed out",
    v1.TURN_END_REASON_INTERRUPTED: "The server stopped during the turn",
    v1.TURN_END_REASON_ERROR: "The turn failed",
    v1.TURN_END_REASON_REFUSED: "The model refused",
}
_DIM = Style(dim=True)
_SHOWN_ARGUMENTS = 300
_SHOWN_CARD = 2000
_SHOWN_RUNNING = 4


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # Rich would exit on the spot, and leave the turn running.
        raise BrokenPipeError(errno.EPIPE, "the reader has gone")


class Screen:
    """Only ever appends, but for a spinner and the running tools at the foot of a terminal."""

    def __init__(self, *, stderr: bool = False) -> None:
        self._console = _Console(stderr=stderr)
        self._foot: Live | None = None
        self._in_line = False
        self._in_thought = False
        self._is_blank = True

    def text(self, piece: str) -> None:
        self._write(piece, None)

    def thinking(self, piece: str) -> None:
        # The label is for where there is no colour.
        self._write(piece if self._in_thought else f"Thinking: {piece}", _DIM)
        self._in_thought = True

    def end_block(self) -> None:
        self.clear_foot()
        self._in_thought = False
        if self._in_line:
            self._write("\n", None)

    def user(self, message: v1.UserMessage) -> None:
        gap = "" if self._is_blank else "\n"
        self._line(gap + "> " + message.text.replace("\n", "\n> "), Style(bold=True))
        for attachment in message.attachments:
            self.note(f"Attached: {attachment.name or attachment.media_type}")

    def tool(self, call: v1.ToolCall) -> None:
        self._panel(_tool_card(call))

    def card(self, card: v1.Card) -> None:
        body = Text(printable(_cut(card.data_json, _SHOWN_CARD)))
        self._panel(_box(f"card: {card.name}", [body], "magenta"))

    def note(self, text: str) -> None:
        self._line(one_line(text), _DIM)

    def discarded(self, call: v1.ModelCall) -> None:
        cause = one_line(call.error.message) or "no cause given"
        self._line(
            f"That reply is discarded and will be made again: {cause}", Style(color="yellow")
        )

    def outcome(self, outcome: v1.Outcome) -> None:
        if outcome.reason == v1.TURN_END_REASON_COMPLETED:
            return
        ending = _ENDINGS.get(outcome.reason, f"The turn ended for reason {outcome.reason}")
        ending += f": {one_line(outcome.error.message)}" if outcome.error.message else "."
        self._line(ending, _DIM if outcome.reason in ANSWERED else Style(color="red"))

    def busy(self, running: Iterable[v1.ToolCall] = ()) -> None:
        """Shows that more is coming, until anything else is drawn."""
        self.end_block()
        if self._console.is_interactive:
            cards = map(_tool_card, islice(running, _SHOWN_RUNNING))
            self._foot = Live(
                Group(*cards, Spinner("dots", style="dim")),
                console=self._console,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._foot.start()

    def clear_foot(self) -> None:
        if self._foot:
            self._foot.stop()
            self._foot = None

    def _panel(self, panel: Panel) -> None:
        self.end_block()
        self._console.print(panel)
        self._is_blank = False

    def _line(self, text: str, style: Style) -> None:
        self.end_block()
        self._write(text, style)
        self.end_block()

    def _write(self, text: str, style: Style | None) -> None:
        if text := printable(text):
            self.clear_foot()
            self._console.print(Segments([Segment(text, style)]), end="", crop=False)
            self._in_line = not text.endswith("\n")
            self._is_blank = False


def _tool_card(call: v1.ToolCall) -> Panel:
    lines = [Text(printable(_cut(call.arguments_json, _SHOWN_ARGUMENTS)), "dim")]
    if call.phase == v1.TOOL_PHASE_DONE:
        colour, result = "green", f"→ {call.result_summary or 'done'}"
    elif call.phase == v1.TOOL_PHASE_ERROR:
        colour, result = "red", f"failed: {call.error_summary}"
    else:
        colour, result = "yellow", "running"
    lines.append(Text(printable(result)))
    return _box(call.tool, [line for line in lines if line], colour)


def _box(title: str, lines: list[Text], colour: str) -> Panel:
    heading = Text(one_line(title), "bold")
    return Panel.fit(Group(*lines), title=heading, title_align="left", border_style=colour)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}… ({len(text):,} characters)"
