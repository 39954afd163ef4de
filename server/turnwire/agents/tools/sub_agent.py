"""Makes an agent a tool of another."""

import copy
from typing import Any, Unpack

import msgspec
from msgspec import Struct

from turnwire import v1
from turnwire.agents.adopt import AnyAgent, as_agent
from turnwire.agents.context import ToolError
from turnwire.agents.conversation import Conversation
from turnwire.agents.endings import Paused
from turnwire.agents.resources import Resources
from turnwire.agents.tools.base import BaseTool
from turnwire.agents.tools.execution import Execution
from turnwire.agents.tools.options import ToolOptions
from turnwire.errors import SetupError
from turnwire.events.closing import why_for
from turnwire.models.base import ToolSpec
from turnwire.models.messages import Message, UserMessage

_TASK = "All that it needs to know: it sees nothing else of the conversation."
_PARAMETERS = {
    "type": "object",
    "properties": {"task": {"type": "string", "description": _TASK}},
    "required": ["task"],
    "additionalProperties": False,
}
_SUCCESSES = (v1.TURN_END_REASON_COMPLETED, v1.TURN_END_REASON_TOOL_TERMINATED)


class _Arguments(Struct, forbid_unknown_fields=True):
    task: str


class _State(Struct):
    messages: list[Message]
    memos: dict[str, str]
    inner: bytes


class SubAgent(BaseTool):
    """Its events stream live under the call's id, and its last words are the call's result."""

    def __init__(self, agent: AnyAgent, **options: Unpack[ToolOptions]) -> None:
        if "name" not in options:
            raise SetupError("a sub-agent needs a name")
        if options.get("idempotent"):
            raise SetupError("a sub-agent cannot be idempotent: its own tools would run again")
        self._agent = as_agent(agent, f"the sub-agent {options['name']}")
        description = options.get("description", self._agent.description)
        super().__init__(ToolSpec(options["name"], description, _PARAMETERS), options)

    def serve(self, resources: Resources) -> BaseTool:
        served = copy.copy(self)
        served.sub_agent = self._agent.serve(resources)
        return served

    def parse(self, arguments_json: str) -> dict[str, Any]:
        try:
            task = msgspec.json.decode(arguments_json, type=_Arguments).task
        except (ValueError, RecursionError) as error:
            raise ToolError(f"Invalid arguments: {error}") from None
        if not task.strip():
            raise ToolError("Invalid arguments: the task is empty")
        return {"task": task}

    async def invoke(self, arguments: dict[str, Any], execution: Execution) -> object:
        assert self.sub_agent is not None, "it runs only once it is served"
        conversation, inner = Conversation(None, [UserMessage(arguments["task"])]), None
        if execution.state is not None:
            state = msgspec.msgpack.decode(execution.state, type=_State)
            conversation, inner = Conversation(None), state.inner
            conversation.memos = state.memos
            for message in state.messages:
                conversation.add(message)
        ending = await self.sub_agent.run(execution.open_child(conversation), inner)
        if isinstance(ending, Paused):
            state = _State(conversation.snapshot(), conversation.memos, ending.state)
            return Paused(ending.questions, msgspec.msgpack.encode(state))
        execution.close_child(why_for(ending.reason))
        if ending.reason not in _SUCCESSES:
            reason = v1.TurnEndReason.Name(ending.reason).removeprefix("TURN_END_REASON_")
            cause = ending.error.message if ending.error else ""
            raise ToolError(f"The sub-agent ended with {reason}. {cause}".strip())
        return msgspec.json.decode(ending.output_json) if ending.output_json else ending.text
