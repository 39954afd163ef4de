"""Makes a function a tool."""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, overload

from turnwire.agents.tools.base import BaseTool
from turnwire.agents.tools.execution import Execution
from turnwire.agents.tools.options import ToolOptions
from turnwire.errors import SetupError
from turnwire.models.base import ToolSpec

P = ParamSpec("P")
R = TypeVar("R")


class Tool(BaseTool, Generic[P, R]):
    """A function with what a model needs to call it. It can still be called directly."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        # pydantic is slow to import, and an agent without tools does not need it.
        from turnwire.agents.tools.signature import Signature

        if not callable(function):
            raise SetupError(f"a tool must be a function, not {type(function).__name__}")
        update_wrapper(self, function, updated=())
        name = options.get("name", getattr(function, "__name__", ""))
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise SetupError(f"the tool {name} yields: return a result, and use ctx.progress")
        self._function: Callable[..., Any] = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._signature = Signature(function, name)
        description = options.get("description", self._signature.description)
        super().__init__(ToolSpec(name, description, self._signature.schema), options)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    def parse(self, arguments_json: str) -> dict[str, Any]:
        return self._signature.parse(arguments_json)

    async def invoke(self, arguments: dict[str, Any], execution: Execution) -> object:
        for name in self._signature.context_parameters:
            arguments[name] = execution.context()
        call = partial(self._function, **arguments)
        if self._is_async:
            return await call()
        run = execution.scope.run
        value = await run.resources.tool_threads.run(
            (run.agent_name, execution.name), run.limits.max_threads_per_tool, call
        )
        return await value if inspect.isawaitable(value) else value


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Makes a tool of a function, sync or async. Its schema is its signature and docstring."""
    if function is None:
        return lambda function: Tool(function, **options)
    return Tool(function, **options)
