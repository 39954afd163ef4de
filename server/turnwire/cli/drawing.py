"""How the parts of a turn look.

Rich reads markup in a plain string, and lets escape codes through. So all text reaches it as a
`Text` or a `Segment`, by way of `printable` or `one_line`.
"""

import errno
import re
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
    v1.TURN_END_REASON_COMPLETED: "The turn completed",
    v1.TURN_END_REASON_TOOL_TERMINATED: "A tool ended the turn",
    v1.TURN_END_REASON_MAX_ROUNDS: "The agent ran out of rounds",
    v1.TURN_END_REASON_TRUNCATED: "The model reached its token limit",
    v1.TURN_END_REASON_CANCELLED: "The turn was cancelled",
    v1.TURN_END_REASON_TIMED_OUT: "The turn timed out",
    v1.TURN_END_REASON_INTERRUPTED: "The server stopped during the turn",
    v1.TURN_END_REASON_ERROR: "The turn failed",
    v1.TURN_END_REASON_REFUSED: "The model refused",
    v1.TURN_END_REASON_GUARDRAIL: "A guardrail stopped the turn",
    v1.TURN_END_REASON_INPUT_REQUIRED: "The turn asked for answers",
}
_ASKED_FOR = {
    v1.INPUT_KIND_APPROVAL: "approval",
    v1.INPUT_KIND_CLIENT_TOOL: "client tool",
    v1.INPUT_KIND_INTERRUPT: "interrupt",
}
_DIM = Style(dim=True)
_SHOWN_ARGUMENTS = 300
_SHOWN_CARD = 2000
_SHOWN_RUNNING = 4


def ending(outcome: v1.Outcome) -> str:
    words = _ENDINGS.get(outcome.reason, f"The turn ended for reason {outcome.reason}")
    return f"{words}: {one_line(outcome.error.message)}" if outcome.error.message else f"{words}."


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
        self._calls: dict[str, tuple[str, int]] = {"": ("", 0)}
        self._parent_id = ""
        self._depth = 0

    def add_call(self, call_id: str, tool: str, parent_id: str) -> None:
        """Notes a call, which may turn out to run a sub-agent."""
        self._calls[call_id] = tool, self._place(parent_id)[1] + 1

    def move_to(self, parent_id: str) -> None:
        """Nests what follows under the sub-agent that this call runs, if any."""
        if parent_id != self._parent_id:
            self.end_block()
            self._parent_id = parent_id
            name, depth = self._place(parent_id)
            if depth:
                self._depth = depth - 1
                self.note(f"┌ {name}")
            self._depth = depth

    def _place(self, parent_id: str) -> tuple[str, int]:
        # A stream can begin after the call's start.
        return self._calls.get(parent_id, ("sub-agent", 1))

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
        if not (message.text or message.attachments):  # It only brought answers.
            return
        gap = "" if self._is_blank else "\n"
        self._line(gap + "> " + message.text.replace("\n", "\n> "), Style(bold=True))
        for attachment in message.attachments:
            self.note(f"Attached: {attachment.name or attachment.media_type}")

    def tool(self, call: v1.ToolCall) -> None:
        self._panel(_tool_card(call))

    def card(self, card: v1.Card) -> None:
        body = Text(printable(_cut(card.data_json, _SHOWN_CARD)))
        self._panel(_box(f"card: {card.name}", [body], "magenta"))

    def request(self, request: v1.InputRequest) -> None:
        # Never cut: whoever approves must see all of it.
        body = Text(printable(request.arguments_json or request.value_json))
        title = ": ".join(filter(None, [_ASKED_FOR.get(request.kind, "input"), request.tool]))
        self._panel(_box(title, [body, Text(one_line(request.id), "dim")], "cyan"))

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
        is_fine = outcome.reason in {*ANSWERED, v1.TURN_END_REASON_INPUT_REQUIRED}
        self._line(ending(outcome), _DIM if is_fine else Style(color="red"))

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
        width = max(self._console.width - 2 * self._depth, 20)
        options = self._console.options.update_width(width)
        lines = self._console.render_lines(panel, options, pad=False)
        segments = [part for line in lines for part in (*self._margin(), *line, Segment.line())]
        self._console.print(Segments(segments), end="", crop=False)
        self._is_blank = False

    def _line(self, text: str, style: Style) -> None:
        self.end_block()
        self._write(text, style)
        self.end_block()

    def _write(self, text: str, style: Style | None) -> None:
        if text := printable(text):
            self.clear_foot()
            segments = []
            for line in re.findall(r".*\n|.+", text) if self._depth else [text]:
                segments += [*(() if self._in_line else self._margin()), Segment(line, style)]
                self._in_line = not line.endswith("\n")
            self._console.print(Segments(segments), end="", crop=False)
            self._is_blank = False

    def _margin(self) -> list[Segment]:
        return [Segment("┆ ", _DIM)] * self._depth


def _tool_card(call: v1.ToolCall) -> Panel:
    lines = [Text(printable(_cut(call.arguments_json, _SHOWN_ARGUMENTS)), "dim")]
    if call.phase == v1.TOOL_PHASE_DONE:
        colour, result = "green", f"→ {call.result_summary or 'done'}"
    elif call.phase == v1.TOOL_PHASE_ERROR:
        colour, result = "red", f"failed: {call.error_summary}"
    else:
        colour, result = "yellow", "running" if call.phase else "waiting"
    lines.append(Text(printable(result)))
    return _box(call.tool, [line for line in lines if line], colour)


def _box(title: str, lines: list[Text], colour: str) -> Panel:
    heading = Text(one_line(title), "bold")
    return Panel.fit(Group(*lines), title=heading, title_align="left", border_style=colour)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}… ({len(text):,} characters)"
