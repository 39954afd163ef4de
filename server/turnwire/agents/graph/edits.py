"""Carries into the session's record what a graph changes in its messages.

Middleware redacts a message, or replaces a tool's failure with a retry's result, after the record
has it. Later prompts are made from the record, and would undo that.
"""

from collections.abc import Iterable
from itertools import islice, takewhile

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from msgspec.structs import replace

from turnwire.agents.graph.messages import value_of
from turnwire.agents.scope import Scope
from turnwire.models.messages import AssistantMessage, ToolResult, UserMessage
from turnwire.scrubbing import REDACTED, SummaryPolicy, present_error, present_result, well_formed

# A message's id or, until it has one, its `id()`. The observer keeps the messages alive.
_Key = str | int
Given = dict[_Key, tuple[BaseMessage, str]]
"""A node's messages in order, each with its text then, since the node can change it in place."""


class Edits:
    def __init__(self) -> None:
        self._recorded: dict[_Key, str] = {}

    def note(self, message: BaseMessage) -> None:
        """Takes it that the record has this text, unless it is known to have another."""
        self._recorded.setdefault(_key(message), self._recorded.get(id(message), _text(message)))

    def given(self, messages: Iterable[object]) -> Given:
        given = {_key(m): (m, _text(m)) for m in messages if isinstance(m, BaseMessage)}
        for key in given.keys() - self._recorded.keys():
            self.note(given[key][0])
        return given

    def carry(self, scope: Scope, message: BaseMessage, given: Given) -> None:
        """Takes a message that a node has returned."""
        key, text = _key(message), _text(message)
        before = self._recorded.get(key, self._recorded.get(id(message), text))
        # A branch that passes on its old copy of a message does not undo another's edit.
        if text == before or (key in given and text == given[key][1]):
            return
        self._recorded[key] = text
        later = list(takewhile(lambda other: other != key, reversed(given))) if key in given else []
        if isinstance(message, ToolMessage):
            ids = [getattr(given[other][0], "tool_call_id", None) for other in later]
            replace_result(scope, message, ids.count(message.tool_call_id))
        elif isinstance(message, HumanMessage | AIMessage) and before:
            texts = [self._recorded[k] for k in later if given[k][0].type == message.type]
            _replace_text(scope, before, message, texts.count(before))


def replace_result(scope: Scope, message: ToolMessage, later_twins: int = 0) -> None:
    """Makes it the result of its call, if that has one. Providers can repeat a call's id."""
    conversation, run = scope.conversation, scope.run
    latest_first = conversation.snapshot()[::-1]
    replies = (item for item in latest_first if isinstance(item, AssistantMessage))
    calls = (call for reply in replies for call in reversed(reply.calls))
    ids = (call.id for call in calls if message.tool_call_id in (call.provider_id, call.id))
    call_id = next(islice(ids, later_twins, None), None)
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


def _replace_text(
    scope: Scope, before: str, message: HumanMessage | AIMessage, later_twins: int
) -> None:
    kind = UserMessage if isinstance(message, HumanMessage) else AssistantMessage
    latest_first = reversed(scope.conversation.snapshot())
    alike = (item for item in latest_first if isinstance(item, kind) and item.text == before)
    if old := next(islice(alike, later_twins, None), None):
        # Providers refuse an empty message.
        scope.conversation.replace(old, replace(old, text=well_formed(_text(message)) or REDACTED))


def _key(message: BaseMessage) -> _Key:
    return message.id or id(message)


def _text(message: BaseMessage) -> str:
    return content if isinstance(content := message.content, str) else str(message.text)
