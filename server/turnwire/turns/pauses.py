"""A session that waits for input, and the answers that let it go on."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
from msgspec import Struct

from turnwire import v1
from turnwire.events.ids import SERVER_ID
from turnwire.events.order import Unfinished
from turnwire.events.pending import PAUSE, SetState
from turnwire.turns.refusals import invalid

_ANSWERS: dict[int, tuple[str, ...]] = {
    v1.INPUT_KIND_APPROVAL: ("approved", "error"),
    v1.INPUT_KIND_CLIENT_TOOL: ("result_json", "error"),
    v1.INPUT_KIND_INTERRUPT: ("result_json", "approved"),
}


class Pause(Struct):
    """It is stored until the next turn begins: add fields with defaults, and rename none."""

    calls: list[Unfinished]
    questions: dict[str, int] = {}
    """The `InputKind` of each id."""
    settings: bytes = b""
    """A `ChatRequest` with what the answering turn inherits."""
    state: bytes = b""
    """The agent's own."""
    takes_message: bool = True
    """Whether the agent can read a message that comes with the answers."""

    @classmethod
    def load(cls, stored: bytes) -> Self:
        return msgspec.msgpack.decode(stored, type=cls)

    def save(self) -> SetState:
        return SetState(PAUSE, msgspec.msgpack.encode(self))

    def inherit(self, request: v1.ChatRequest) -> v1.ChatRequest:
        """The answering request, with what it leaves unset taken from the one that paused."""
        merged = v1.ChatRequest.FromString(self.settings)
        if request.agent not in ("", merged.agent):
            raise invalid("agent", f"must be {merged.agent}, which asked for the answers")
        if not self.takes_message and (request.message.strip() or request.attachments):
            raise invalid("message", "cannot come with answers for this agent: send it afterwards")
        if request.client_tools:
            merged.ClearField("client_tools")
        merged.MergeFrom(request)
        return merged

    def is_not_meant_by(self, answers: Sequence[v1.Answer]) -> bool:
        """Whether the answers are to another pause's requests, and not merely wrong."""
        return all(
            answer.id not in self.questions and SERVER_ID.fullmatch(answer.id) for answer in answers
        )

    def check(self, answers: Sequence[v1.Answer]) -> dict[str, v1.Answer]:
        by_id: dict[str, v1.Answer] = {}
        for position, answer in enumerate(answers):
            field = f"answers[{position}]"
            if answer.id not in self.questions or answer.id in by_id:
                raise invalid(f"{field}.id", "is not pending, or is answered twice")
            allowed = _ANSWERS[self.questions[answer.id]]
            if answer.WhichOneof("answer") not in allowed:
                raise invalid(field, f"must have {' or '.join(allowed)}")
            if answer.HasField("result_json"):
                try:
                    msgspec.json.decode(answer.result_json, type=Any)
                except (ValueError, RecursionError) as error:
                    raise invalid(f"{field}.result_json", f"is not JSON: {error}") from None
            by_id[answer.id] = answer
        if missing := [name for name in self.questions if name not in by_id]:
            raise invalid("answers", f"has none for {', '.join(missing[:20])}")
        return by_id


def inheritable(request: v1.ChatRequest, agent: str) -> v1.ChatRequest:
    return v1.ChatRequest(
        agent=agent,
        context=request.context,
        client_tools=request.client_tools,
        thinking=request.thinking,
        output_schema_json=request.output_schema_json,
    )
