"""Decides what a request's turn is to be: its agent, its settings, and where it goes on from."""

from msgspec import Struct

from turnwire import v1
from turnwire.agents.base import ServedAgent
from turnwire.agents.roster import Roster
from turnwire.limits import Limits
from turnwire.models.base import UnsupportedError
from turnwire.turns.pauses import Pause
from turnwire.turns.refusals import Refusal, invalid
from turnwire.turns.validation import Ask, check_chat, read_settings

# The memo by which a fork knows the agent that its session had.
AGENT = "agent"


class Plan(Struct):
    request: v1.ChatRequest
    """With what it inherits."""
    ask: Ask
    agent: str
    served: ServedAgent
    answers: dict[str, v1.Answer] = {}

    @property
    def has_settings(self) -> bool:
        ask = self.ask
        wants = self.request.context or ask.client_tools or ask.thinking or ask.output
        return bool(wants or self.answers)

    def may_be_joined_by(self, steer: v1.ChatRequest) -> bool:
        """Whether the turn can honour all that a steering request asks for."""
        ours = self.request
        return (
            not steer.history
            and steer.agent in ("", self.agent)
            and steer.thinking in (v1.THINKING_UNSPECIFIED, ours.thinking)
            and steer.output_schema_json in ("", ours.output_schema_json)
            and list(steer.client_tools) in ([], list(ours.client_tools))
        )


def make_plan(
    request: v1.ChatRequest,
    ask: Ask,
    last_agent: str,
    pause: Pause | None,
    roster: Roster,
    limits: Limits,
) -> Plan:
    answers = {}
    if request.answers:
        if pause is None or not pause.questions or pause.is_not_meant_by(request.answers):
            message = "the session does not wait for these answers: they were given or declined"
            raise Refusal(v1.ERROR_REASON_NOTHING_PENDING, message, session_id=request.session_id)
        answers = pause.check(request.answers)
        request = pause.inherit(request)
        ask = check_chat(request, limits)
    agents = roster.agents
    name = request.agent or (last_agent if last_agent in agents else roster.default_name)
    if name not in agents:
        message = f"there is no agent {name}; the agents are: {', '.join(agents)[:1000]}"
        raise Refusal(v1.ERROR_REASON_UNKNOWN_AGENT, message, agent=name)
    _check_agent_can(agents[name], ask)
    return Plan(request, ask, name, agents[name], answers)


def resumed_plan(settings: bytes, agent: str, served: ServedAgent) -> Plan:
    """The plan of a turn that another server began. Its messages are in its record."""
    request = v1.ChatRequest.FromString(settings)
    answers = {answer.id: answer for answer in request.answers}
    return Plan(request, read_settings(request), agent, served, answers)


def _check_agent_can(served: ServedAgent, ask: Ask) -> None:
    if ask.client_tools:
        if not served.takes_client_tools():
            raise invalid("client_tools", "cannot be given to this agent")
        if clashes := ask.client_tools.keys() & served.tools().keys():
            raise invalid("client_tools", f"has {min(clashes)}, which is one of the agent's tools")
    # The agent's own settings were checked at start-up.
    if ask.thinking or ask.output or (ask.message and ask.message.attachments):
        try:
            served.check(ask.message, ask.thinking, ask.output)
        except UnsupportedError as error:
            reason = v1.ERROR_REASON_UNSUPPORTED_BY_MODEL
            raise Refusal(reason, str(error), field=error.field, model=error.model) from None
