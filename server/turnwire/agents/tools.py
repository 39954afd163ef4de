"""Makes a function a tool."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from turnwire.errors import SetupError
from turnwire.models.base import ToolSpec

P = ParamSpec("P")
R = TypeVar("R")
Summarizer = Callable[[Any], object]

# What every provider accepts.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class ToolOptions(TypedDict, total=False):
    name: str
    """The function's name by default."""
    description: str
    """Its docstring by default."""
    timeout: float
    """Seconds. The server's `tool_timeout` by default."""
    summary_fields: Sequence[str]
    """The only fields of its result that `result_summary` may show."""
    summarizer: Summarizer
    """Makes `result_summary` from its result."""
    reveal_secrets: bool
    """Leaves credentials in `result_summary`, to hand them out on purpose."""


class Tool(Generic[P, R]):
    """A function with what a model needs to call it. It can still be called directly."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        # pydantic is slow to import, and an agent without tools does not need it.
        from turnwire.agents.signature import Signature

        if not callable(function):
            raise SetupError(f"a tool must be a function, not {type(function).__name__}")
        update_wrapper(self, function, updated=())
        name = options.get("name", getattr(function, "__name__", ""))
        if not _NAME.fullmatch(name):
            raise SetupError(f"a tool's name must match {_NAME.pattern}, and {name!r} does not")
        if unknown := options.keys() - ToolOptions.__optional_keys__:
            raise SetupError(f"the tool {name} has an unknown option: {', '.join(unknown)}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise SetupError(f"the tool {name} yields: return a result, and use ctx.progress")
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.timeout = options.get("timeout")
        if self.timeout is not None and not self.timeout > 0:
            raise SetupError(f"the timeout of the tool {name} must be more than 0")
        self.summary_fields = options.get("summary_fields")
        self.summarizer = options.get("summarizer")
        check_summary_options(self.summary_fields, self.summarizer)
        self.reveal_secrets = options.get("reveal_secrets", False)
        self.signature = Signature(function, name)
        description = options.get("description", self.signature.description)
        self.spec = ToolSpec(name, description, self.signature.schema)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Makes a tool of a function, sync or async. Its schema is its signature and docstring."""
    if function is None:
        return lambda function: Tool(function, **options)
    return Tool(function, **options)


def check_summary_options(fields: Sequence[str] | None, summarizer: Summarizer | None) -> None:
    if isinstance(fields, str):
        raise SetupError(f"summary_fields must be a list of names, such as [{fields!r}]")
    if summarizer is not None and inspect.iscoroutinefunction(summarizer):
        raise SetupError("a summarizer must be a plain function, not an async one")
    if fields is not None and summarizer is not None:
        raise SetupError("give summary_fields or a summarizer, not both")
