"""Reads a Chat Completions stream."""

from collections.abc import Iterable
from typing import Any

import msgspec

from turnwire.models.base import Completion, Finish, ModelError
from turnwire.models.chat_completions.calls import Calls
from turnwire.models.chat_completions.chunks import CallDelta, Chunk, ChunkUsage, Delta
from turnwire.models.chat_completions.reasoning import ReasoningDetails
from turnwire.models.output import TEXT, THINKING, Output
from turnwire.models.replay import Author
from turnwire.models.wire.failures import stream_failure

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refused",
    "refusal": "refused",
}
_FAILURES = {"error", "abort", "insufficient_system_resource", "function_call_filter"}
_NO_USAGE = ChunkUsage()


class ChunkReader:
    decoder = msgspec.json.Decoder(Chunk)
    done_suffices = True
    over = False

    def __init__(self, output: Output) -> None:
        self.whole = False
        self._output = output
        self._finish: Finish = "stop"
        self._failure = ""
        self._calls = Calls(output)
        self._details = ReasoningDetails()
        self._reasoning_content: list[str] = []
        self._thinking_part: list[str] = []

    def read(self, events: Iterable[Chunk]) -> None:
        add = self._output.add
        try:
            for chunk in events:
                for choice in chunk.choices or ():
                    if delta := choice.delta:
                        if delta.reasoning_content or delta.reasoning or delta.reasoning_details:
                            self._read_reasoning(delta)
                        if content := delta.content:
                            if isinstance(content, str):
                                add(TEXT, content)
                            else:
                                self._read_parts(content)
                        if delta.refusal:
                            self._finish = "refused"
                            add(TEXT, delta.refusal)
                        if delta.tool_calls:
                            for call in delta.tool_calls:
                                self._calls.add(call)
                        elif delta.function_call:
                            self._calls.add(CallDelta(function=delta.function_call))
                    if choice.finish_reason:
                        self._read_finish(choice.finish_reason)
                        chunk.error = chunk.error or choice.error
                if chunk.usage or chunk.x_groq or chunk.error or chunk.message:
                    self._read_usage_and_error(chunk)
        finally:
            self._output.flush()

    def mend(self, event: dict[str, Any]) -> dict[str, Any]:
        choices = event.get("choices")
        for choice in choices if isinstance(choices, list) else ():
            if isinstance(choice, dict) and isinstance(delta := choice.get("delta"), dict):
                choice["delta"] = {name: value for name, value in delta.items() if value != ""}
        return event

    def completion(self, author: Author) -> Completion:
        calls = self._calls.close()
        self._output.settle()
        if self._failure:
            raise ModelError("overload", f"stopped with {self._failure!r}", retryable=True)
        fields = {
            "reasoning_content": "".join(self._reasoning_content),
            "reasoning_details": self._details.whole(),
        }
        state = {
            "fields": {name: value for name, value in fields.items() if value},
            "thinking_part": "".join(self._thinking_part),
            # An entry for each call, so that any reply with calls is marked as this author's.
            "extra_content": [call.extra_content for call in calls],
        }
        return Completion(self._finish, author.state(state) if any(state.values()) else None)

    def _read_reasoning(self, delta: Delta) -> None:
        """The same text can come in several fields."""
        piece = self._details.add(delta.reasoning_details) if delta.reasoning_details else ""
        if delta.reasoning_content:
            piece = delta.reasoning_content
            self._reasoning_content.append(piece)
        elif delta.reasoning and isinstance(delta.reasoning, str):
            piece = delta.reasoning
        self._output.add(THINKING, piece)

    def _read_parts(self, parts: list[dict[str, Any]]) -> None:
        for part in parts:
            if part.get("type") == "thinking":
                piece = _text_of(part.get("thinking"))
                self._thinking_part.append(piece)
                self._output.add(THINKING, piece)
            else:
                self._output.add(TEXT, _text_of(part))

    def _read_finish(self, reason: str) -> None:
        self.whole = True
        # Gemini adds its own reason after a colon.
        kind = reason.partition(":")[0].lower()
        self._finish = _FINISHES.get(kind, self._finish)
        if kind in _FAILURES:
            self._failure = reason

    def _read_usage_and_error(self, chunk: Chunk) -> None:
        groq = chunk.x_groq
        usage = chunk.usage or (groq and groq.usage)
        if usage and usage != _NO_USAGE:
            self._output.reply.usage = usage.uniform()
        if error := chunk.error or (groq and groq.error):
            raise stream_failure(error)
        if chunk.message and chunk.choices is None:
            raise stream_failure({"message": chunk.message, "code": chunk.code})


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text_of, content))
    text = content.get("text") if isinstance(content, dict) else content
    return text if isinstance(text, str) else ""
