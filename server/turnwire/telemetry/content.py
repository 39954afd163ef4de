"""The text on spans, when it is asked for: never more than a client of the session can read."""

import msgspec

from turnwire import v1
from turnwire.agents.run import Run
from turnwire.agents.stream import Stream
from turnwire.agents.tools.execution import Execution
from turnwire.telemetry.names import FINISHES, TURN_ENDS

# Spans wait in a queue, and a collector refuses a batch that is too large.
_LONGEST_TEXT = 16 * 1024


class Content:
    def __init__(self, run: Run) -> None:
        self._conversation = run.conversation
        self._secrets = run.secrets
        self._answer: list[str] = []

    def of_stream(self, stream: Stream, call: v1.ModelCall | None) -> dict[str, str]:
        if not stream.public or not (text := self._redact(stream.said(), whole=stream.whole)):
            return {}
        if not (stream.parent_id or (call and call.discarded)):
            self._answer.append(text)
        finish = FINISHES[call.finish_reason] if call else "stop"
        return {"gen_ai.output.messages": self._message("assistant", text, finish_reason=finish)}

    def of_tool(self, execution: Execution) -> dict[str, str]:
        arguments = self._redact(execution.call.arguments, whole=False)
        content = {"gen_ai.tool.call.arguments": _cut(arguments)}
        if execution.summary is not None:
            content["gen_ai.tool.call.result"] = execution.summary
        return content

    def of_turn(self, outcome: v1.Outcome) -> dict[str, str]:
        text, finish = "\n\n".join(self._answer), TURN_ENDS[outcome.reason]
        content = {"gen_ai.output.messages": self._message("assistant", text, finish_reason=finish)}
        if self._conversation.incoming and (request := self._conversation.request):
            content["gen_ai.input.messages"] = self._message(
                "user", self._secrets.redact(request.text)
            )
        return content

    def _redact(self, text: str, *, whole: bool) -> str:
        """Text that was cut off may end in half a credential, which is left out."""
        if (redactor := self._secrets.redactor()) is None:
            return text
        return redactor.feed(text) + (redactor.flush() if whole else "")

    def _message(self, role: str, text: str, **more: str) -> str:
        parts = [{"type": "text", "content": _cut(text)}]
        return msgspec.json.encode([{"role": role, "parts": parts, **more}]).decode()


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
