"""How a graph is declared as an agent, and what it takes from a request."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, fields, is_dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from pydantic import BaseModel, ValidationError

from turnwire import v1
from turnwire.agents.base import BaseAgent, ServedAgent
from turnwire.agents.context import TurnContext
from turnwire.agents.endings import Ending, Paused
from turnwire.agents.graph.messages import MESSAGES
from turnwire.agents.graph.parts import Graph, parts_of
from turnwire.agents.graph.running import GraphRun, Setup
from turnwire.agents.graph.savers import Saver
from turnwire.agents.graph.threads import OpenSaver, Threads
from turnwire.agents.graph.tool_nodes import separate_calls
from turnwire.agents.output import OutputSchema
from turnwire.agents.resources import Resources
from turnwire.agents.scope import Scope
from turnwire.agents.tools.signature import describe_problems
from turnwire.errors import SetupError
from turnwire.models.base import ModelError, Thinking, UnsupportedError
from turnwire.models.messages import UserMessage

MAX_STEPS = 100
# LangGraph and its prebuilt agents set a limit of about this to mean none.
_NO_LIMIT = 9_999
_UNKNOWN_CHECKPOINTER = (
    "this graph's checkpointer was not known at start-up, so DeleteSession could miss its threads:"
    " list the graph, or the agent that leads to it, in FunctionAgent(function, hands_off_to=[...])"
)


@dataclass(frozen=True, eq=False)
class GraphAgent(BaseAgent):
    """Needed only to give a graph options: a bare one is an agent too."""

    graph: Graph
    _: KW_ONLY
    thinking_nodes: Collection[str] = ()
    """Nodes whose text is shown as thinking, with all that runs inside them."""
    hidden_nodes: Collection[str] = ()
    """Nodes of which only the usage is shown."""
    max_steps: int | None = None
    """The recursion limit. By default it is the graph's own or, if it has none, 100."""
    batch_tokens: bool = True
    """Sends a reply's tokens, after its first, about 20 times a second, which saves much CPU."""
    input: Callable[[list[BaseMessage], TurnContext], object] | None = None
    """Makes the graph's input from the messages that it has not seen."""
    output: Callable[[Any], object] | None = None
    """Takes the answer from the final state: text to say, or a value for `output_json`."""
    context: Callable[[TurnContext], object] | None = None
    """Makes the graph's runtime context. By default that is the request's `context`."""
    checkpointer: OpenSaver | None = None
    """Opens a checkpointer that needs the server's event loop, in place of the graph's own."""
    thread_suffix: str = ""
    """Gives it a thread of its own in a checkpointer that other graphs use too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        graph = self.graph
        if not isinstance(graph, Pregel):
            raise SetupError(f"a graph must be compiled, and this is a {type(graph).__name__}")
        for option in ("thinking_nodes", "hidden_nodes"):
            names, nodes = getattr(self, option), parts_of(graph).nodes - {"__start__"}
            if isinstance(names, str):
                raise SetupError(f"{option} must be a list of names, such as [{names!r}]")
            if unknown := set(names) - nodes:
                known = ", ".join(sorted(nodes))
                raise SetupError(f"{option} has {min(unknown)}, but the nodes are: {known}")
        if self.max_steps is not None and self.max_steps < 1:
            raise SetupError("a graph's max_steps must be at least 1")
        if self.input is None and MESSAGES not in _input_keys(graph):
            raise SetupError(
                "the graph's input has no `messages`: say how to make it, as in"
                ' GraphAgent(graph, input=lambda messages, turn: {"question": messages[-1].text})'
            )
        if not (self.checkpointer is None or callable(self.checkpointer)):
            raise SetupError("checkpointer must be a function that gives an async context manager")
        if "/" in self.thread_suffix or "#" in self.thread_suffix:
            raise SetupError("a thread_suffix cannot hold / or #")

    def serve(self, resources: Resources) -> ServedAgent:
        return _ServedGraph(self, resources)


class _ServedGraph(ServedAgent):
    agent: GraphAgent

    def __init__(self, agent: GraphAgent, resources: Resources) -> None:
        super().__init__(agent)
        graph, parts = agent.graph, parts_of(agent.graph)
        resources.add_keys(parts.keys)
        for node in parts.tool_nodes:
            separate_calls(node)
        self.specs = parts.tools
        own = graph.checkpointer
        saver = agent.checkpointer or (own if isinstance(own, BaseCheckpointSaver) else None)
        threads = None if saver is None else _threads(agent, saver, resources)
        self._lacks_threads = saver is not None and threads is None
        own_limit = (graph.config or {}).get("recursion_limit", _NO_LIMIT)
        self._setup = Setup(
            # False would also turn down the stand-in that lets it pause.
            graph.copy({"checkpointer": None}) if own is False else graph,
            threads,
            frozenset(agent.thinking_nodes),
            frozenset(agent.hidden_nodes),
            parts.answer_tools,
            agent.max_steps or (own_limit if own_limit < _NO_LIMIT else MAX_STEPS),
            agent.batch_tokens,
            agent.input or (lambda messages, turn: {MESSAGES: messages}),
            agent.output,
        )

    def check(
        self, message: UserMessage | None, thinking: Thinking | None, output: OutputSchema | None
    ) -> None:
        if thinking is not None:
            raise UnsupportedError("thinking", "A graph sets its own models' thinking.")
        if output is not None:
            raise UnsupportedError("output_schema_json", "A graph takes no output_schema_json.")
        if message and message.attachments and MESSAGES not in self.agent.graph.channels:
            raise UnsupportedError("attachments", "A graph with no messages takes no attachments.")

    def takes_client_tools(self) -> bool:
        return False

    async def work(self, scope: Scope, state: bytes | None) -> Ending | Paused:
        # A sub-agent uses no checkpointer.
        if self._lacks_threads and not scope.parent_id:
            raise SetupError(_UNKNOWN_CHECKPOINTER)
        try:
            # A router admits what any of its routes can do.
            self.check(scope.conversation.request, scope.thinking, scope.output)
            if scope.client_tools:
                raise ModelError("bad_request", "A graph takes no client_tools.")
            context = (self.agent.context or self._runtime_context)(scope.run.context)
        except ModelError as error:
            return Ending(v1.TURN_END_REASON_ERROR, error=scope.run.model_error(error))
        return await GraphRun(self._setup, scope, state).run(context)

    def _runtime_context(self, turn: TurnContext) -> object:
        """A request's context also has keys for others, such as a router's hint."""
        schema: Any = self.agent.graph.context_schema
        if schema and issubclass(schema, BaseModel):
            names = {field.alias or name for name, field in schema.model_fields.items()}
        elif schema and is_dataclass(schema):
            names = {field.name for field in fields(schema) if field.init}
        else:
            return dict(turn.context)
        try:
            return schema(**{name: turn.context[name] for name in names & turn.context.keys()})
        except (TypeError, ValidationError) as error:
            problem = describe_problems(error) if isinstance(error, ValidationError) else error
            message = f"The request's context does not fit the graph: {problem}"
            raise ModelError("bad_request", message) from None


def _input_keys(graph: Graph) -> Collection[str]:
    builder = getattr(graph, "builder", None)
    return builder.schemas[builder.input_schema] if builder else graph.channels


def _threads(agent: GraphAgent, saver: Saver | OpenSaver, resources: Resources) -> Threads | None:
    """None if it is too late for the server to take the checkpointer on."""
    key = id(saver), agent.thread_suffix
    if resources.started and key not in resources.keepers:
        return None
    state_keys = frozenset(agent.graph.stream_channels_list)
    threads = resources.keepers.setdefault(key, Threads(saver, agent.thread_suffix, state_keys))
    assert isinstance(threads, Threads)
    if threads.state_keys != state_keys:
        raise SetupError(
            "two graphs with different state share a checkpointer, so each would erase the"
            " other's: give one a thread of its own, as in GraphAgent(graph, thread_suffix=NAME)"
        )
    resources.add(threads)
    return threads
