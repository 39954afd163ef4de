"""One agent's place in a turn: where its events go, and what binds it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from turnwire import v1
from turnwire.agents.context import ToolError
from turnwire.agents.conversation import Conversation
from turnwire.agents.endings import Interruption
from turnwire.agents.guardrails import Guardrails, objection
from turnwire.agents.output import OutputSchema
from turnwire.agents.producers import Producers
from turnwire.agents.run import Run
from turnwire.agents.tools.client import ClientTool
from turnwire.events import kinds
from turnwire.events.ids import CLIENT_ID
from turnwire.models.base import Thinking
from turnwire.scrubbing import SummaryPolicy

MOST_NESTED = 16
_NO_GUARDRAILS = Guardrails()
_WHOLE_RESULT = SummaryPolicy()


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Scope:
    run: Run
    conversation: Conversation
    producers: Producers
    parent_id: str = ""
    """The call that runs this agent as a sub-agent."""
    depth: int = 0
    guardrails: Guardrails = _NO_GUARDRAILS
    summaries: SummaryPolicy = _WHOLE_RESULT
    """For the tools that have no policy of their own."""
    # What the request asks of the agent. A sub-agent is asked none of it.
    thinking: Thinking | None = None
    output: OutputSchema | None = None
    client_tools: Mapping[str, ClientTool] = field(default_factory=dict)
    interruption: Interruption | None = None
    """Set if the agent is to go on with a turn that another server began."""

    def child(self, call_id: str, conversation: Conversation) -> "Scope":
        if self.depth >= MOST_NESTED:
            raise ToolError(f"Sub-agents may be nested {MOST_NESTED} deep at most.")
        return Scope(
            run=self.run,
            conversation=conversation,
            producers=self.producers.child(),
            parent_id=call_id,
            depth=self.depth + 1,
            guardrails=replace(self.guardrails, input=()),
            summaries=self.summaries,
        )

    def check_running(self) -> None:
        """Stops code that has ignored its cancel from writing."""
        if self.producers.stopped:
            raise asyncio.CancelledError

    async def guard(
        self,
        guardrails: Sequence[Callable[..., Any]],
        *arguments: object,
    ) -> None:
        """Ends the turn, and raises `CancelledError`, if one of the guardrails objects or fails."""
        run = self.run
        try:
            why = await objection(guardrails, *arguments, run.context)
        except Exception as error:
            run.log_exception("a guardrail failed", error)
            message = f"A guardrail raised {type(error).__name__}."
            run.fail(run.error(v1.TURN_ERROR_REASON_AGENT, message))
        else:
            if why is not None:
                blocked = run.error(v1.TURN_ERROR_REASON_GUARDRAIL, why)
                run.end(v1.TURN_END_REASON_GUARDRAIL, error=blocked)
        self.check_running()

    def make_card(self, name: str, data: object, *, reveal_secrets: bool = False) -> v1.Card:
        """Scrubs a card, in any thread. Raises `ToolError` if it is too large."""
        if not CLIENT_ID.fullmatch(name):
            raise ValueError(f"a card's name must match {CLIENT_ID.pattern}")
        secrets = self.run.secrets
        data_json = self.within_limit("A card", secrets.scrub_json(data, reveal=reveal_secrets))
        return v1.Card(name=secrets.scrub(name), data_json=data_json)

    def put_card(self, card: v1.Card) -> None:
        """Sends a card that belongs to no tool call."""
        self.check_running()
        self.run.queue.put(kinds.CARD, parent_id=self.parent_id, card=card)
        self.run.save_credentials()

    def within_limit(self, what: str, text: str) -> str:
        limit = self.run.limits.max_card_bytes
        if len(text) > limit or len(text.encode(errors="replace")) > limit:
            raise ToolError(f"{what} was larger than the limit of {limit} bytes.")
        return text
