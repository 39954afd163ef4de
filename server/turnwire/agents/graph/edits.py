"""Carries into the session's record what a graph changes in its messages.

Middleware redacts a message, or replaces a tool's failure with a retry's result, after the record
has it. Later prompts are made from the record, and would undo that.
"""

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from msgspec.structs import replace

from turnwire.agents.graph.messages import value_of
from turnwire.agents.scope import Scope
from turnwire.models.messages import AssistantMessage, ToolResult, UserMessage
from turnwire.scrubbing import REDACTED, SummaryPolicy, present_error, present_result, well_formed


class Contents:
    """What each message held when it was last seen, since a node can change one in place."""

    def __init__(self) -> None:
        # By `id()` too, because a message may get its id later. The observer keeps them alive.
        self._last: dict[int | str, str | list[str | dict[str, object]]] = {}

    def note(self, message: BaseMessage) -> None:
        self._last[id(message)] = self._last[message.id or id(message)] = message.content

    def carry_edit(self, scope: Scope, message: BaseMessage) -> None:
        before = self._last.get(message.id or "", self._last.get(id(message)))
        if before is None or before == message.content:
            return
        self._last[message.id or id(message)] = message.content
        if isinstance(message, ToolMessage):
            replace_result(scope, message)
        elif isinstance(message, HumanMessage | AIMessage):
            _replace_text(scope, AIMessage(before).text, message)


def replace_result(scope: Scope, message: ToolMessage) -> None:
    """Makes it the result of the latest call with its id, if that has one already."""
    conversation, run = scope.conversation, scope.run
    latest_first = conversation.snapshot()[::-1]
    calls = (c for item in latest_first if isinstance(item, AssistantMessage) for c in item.calls)
    call_id = next((c.id for c in calls if message.tool_call_id in (c.provider_id, c.id)), None)
    results = (item for item in latest_first if isinstance(item, ToolResult))
    if old := next((item for item in results if item.call_id == call_id), None):
        limit, failed = run.limits.max_tool_result_chars, message.status == "error"
        presented = (
            present_error(message.text, run.secrets, limit)
            if failed
            else present_result(value_of(message), run.secrets, SummaryPolicy(), limit)
        )
        run.save_credentials()
        conversation.replace(old, ToolResult(old.call_id, presented.for_model, failed))


def _replace_text(scope: Scope, before: str, message: HumanMessage | AIMessage) -> None:
    kind = UserMessage if isinstance(message, HumanMessage) else AssistantMessage
    # Providers refuse an empty message.
    text = well_formed(str(message.text)) or REDACTED
    for item in reversed(scope.conversation.snapshot()) if before else ():
        if isinstance(item, kind) and item.text == before:
            scope.conversation.replace(item, replace(item, text=text))
            return
