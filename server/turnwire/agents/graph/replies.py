"""Writes one LangChain message, chunk by chunk or whole, to a stream."""

from collections.abc import Container, Hashable

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, AIMessageChunk

from turnwire.agents.graph.messages import pieces
from turnwire.agents.stream import Stream
from turnwire.models.base import FailureReason, Finish, ModelError, Usage
from turnwire.scrubbing.serializing import to_json

_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety"), "refused"),
}
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_STATUSES: dict[int, FailureReason] = {401: "key", 402: "quota", 403: "key", 429: "rate"}


class ReplyWriter:
    def __init__(self, stream: Stream, *, as_thinking: bool) -> None:
        self.stream = stream
        self._text = stream.thinking if as_thinking else stream.text
        self._has_prose = False
        self._calls: dict[Hashable, int] = {}
        self._unnamed: dict[Hashable, tuple[str, str]] = {}

    def add_chunk(self, chunk: AIMessageChunk) -> None:
        content = chunk.content
        if type(content) is not str or chunk.additional_kwargs:
            self._write_prose(chunk)
        elif content:
            self._has_prose = True
            self._text(content)
        for part in chunk.tool_call_chunks:
            # Without an index, each part is a whole call.
            key = object() if part["index"] is None else part["index"]
            arguments = part["args"] or ""
            if key not in self._calls:
                call_id, earlier = self._unnamed.pop(key, ("", ""))
                call_id, arguments = part["id"] or call_id, earlier + arguments
                if not part["name"]:
                    self._unnamed[key] = call_id, arguments
                    continue
                self._calls[key] = self.stream.open_call(part["name"], call_id)
            self.stream.arguments(self._calls[key], arguments)
        if chunk.usage_metadata:
            self._count(chunk)

    def add_whole(
        self, message: AIMessage, *, prose: bool = True, but: Container[str] = ()
    ) -> None:
        """Writes what no chunk has brought, leaving out the calls whose ids are in `but`."""
        stream = self.stream
        if prose and not self._has_prose:
            self._write_prose(message)
        if not self._calls:
            calls = [(c["id"], c["name"], to_json(c["args"])) for c in message.tool_calls]
            calls += [
                (c["id"], c["name"] or "", c["args"] or "") for c in message.invalid_tool_calls
            ]
            for call_id, name, arguments in calls:
                if call_id not in but:
                    stream.arguments(stream.open_call(name, call_id or ""), arguments)
        self._count(message)

    def _write_prose(self, message: AIMessage) -> None:
        for is_thinking, piece in pieces(message):
            if piece:
                self._has_prose = True
                (self.stream.thinking if is_thinking else self._text)(piece)

    def _count(self, message: AIMessage) -> None:
        if counts := message.usage_metadata:
            inputs = counts.get("input_token_details") or {}
            self.stream.usage = Usage(
                input_tokens=counts.get("input_tokens"),
                output_tokens=counts.get("output_tokens"),
                cached_input_tokens=inputs.get("cache_read"),
                cache_write_tokens=inputs.get("cache_creation"),
                reasoning_tokens=(counts.get("output_token_details") or {}).get("reasoning"),
            )


def finish_of(message: AIMessage) -> Finish:
    about = message.response_metadata
    reasons = [about.get(key) for key in _FINISH_KEYS]
    reasons.append((about.get("incomplete_details") or {}).get("reason"))
    return next((_FINISHES[r] for r in map(str.lower, map(str, reasons)) if r in _FINISHES), "stop")


def as_model_error(error: BaseException) -> ModelError | None:
    """What a model's exception says of its provider, by the attributes that the SDKs share."""
    status = getattr(error, "status_code", None)
    reason: FailureReason
    if isinstance(error, ContextOverflowError):
        reason = "context"
    elif getattr(error, "code", None) == "insufficient_quota":
        reason = "quota"
    elif isinstance(status, int):
        reason = _STATUSES.get(status, "overload" if status >= 500 else "bad_request")
    elif any("Connect" in kind.__name__ for kind in type(error).__mro__):
        reason = "connection"
    else:
        return None
    return ModelError(reason, str(error), retryable=reason in ("rate", "overload", "connection"))
