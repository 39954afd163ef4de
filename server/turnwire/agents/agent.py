"""An agent, as its author declares it."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

from turnwire.agents.context import TurnContext
from turnwire.agents.tools import Summarizer, Tool, check_summary_options
from turnwire.errors import SetupError
from turnwire.models.base import Model, Thinking


@dataclass(frozen=True)
class Agent:
    model: str | Model
    """A spec such as `anthropic:NAME`, or a model."""
    _: KW_ONLY
    instructions: str | Callable[[TurnContext], str | Awaitable[str]] = ""
    """The system prompt, or a function that is called for it once in each turn."""
    tools: Sequence[Callable[..., Any]] = ()
    description: str = ""
    """What it is for, as `ListAgents` gives it."""
    max_rounds: int = 25
    """The most replies from the model in one turn."""
    fallback_models: Sequence[str | Model] = ()
    """Take over in order, for the rest of a turn, when the model before them stays down."""
    max_retries: int = 2
    """How often a failed model call is made again, for each model."""
    retry_delay: float = 0.5
    """Seconds before the first retry. Each further one waits twice as long."""
    thinking: Thinking | None = None
    """How much the model should reason, unless the request says."""
    output_type: Any = None
    """A type that pydantic can validate. The answer is given as `output_json`."""
    summary_fields: Sequence[str] | None = None
    """As on a tool, for the tools that set neither this nor `summarizer`."""
    summarizer: Summarizer | None = None

    def __post_init__(self) -> None:
        for name in ("tools", "fallback_models"):
            if isinstance(getattr(self, name), str) or callable(getattr(self, name)):
                raise SetupError(f"an agent's {name} must be a list")
        for model in (self.model, *self.fallback_models):
            if not isinstance(model, str | Model):
                raise SetupError(f"a model must be a spec or a Model, not {type(model).__name__}")
        if not (isinstance(self.instructions, str) or callable(self.instructions)):
            raise SetupError("an agent's instructions must be text or a function")
        for name, least in (("max_rounds", 1), ("max_retries", 0), ("retry_delay", 0)):
            if not getattr(self, name) >= least:
                raise SetupError(f"an agent's {name} must be at least {least}")
        if self.thinking not in (None, *get_args(Thinking)):
            raise SetupError(f"thinking must be one of {', '.join(get_args(Thinking))}")
        check_summary_options(self.summary_fields, self.summarizer)
        tools = tuple(item if isinstance(item, Tool) else Tool(item) for item in self.tools)
        for name, count in Counter(item.spec.name for item in tools).items():
            if count > 1:
                raise SetupError(f"an agent has {count} tools named {name}")
        object.__setattr__(self, "tools", tools)
