"""Finds what a compiled graph holds, down to the closures and globals of its nodes."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from pydantic import PydanticUserError, SecretStr

from turnwire.agents.graph.messages import AUTHORED
from turnwire.models.base import ToolSpec

Graph = Pregel[Any, Any, Any, Any]

# The search is breadth first, so what it gives up on is far from any node.
_MOST_OBJECTS = 200_000
_LONGEST_COLLECTION = 2000
# By name, because it is in `langchain`, which need not be installed.
_ANSWER_TOOL = "OutputToolBinding"
_LEAVES = (str, bytes, int, float, type, ModuleType, BaseCheckpointSaver, type(None))


@dataclass(frozen=True, slots=True)
class Parts:
    nodes: frozenset[str]
    """Its own and those of the graphs inside it."""
    tool_nodes: Sequence[ToolNode]
    tools: Sequence[ToolSpec]
    keys: tuple[str, ...]
    answer_tools: frozenset[str]
    """The names that LangChain's agents have a model call to give a structured response."""


_found: WeakKeyDictionary[Graph, Parts] = WeakKeyDictionary()


def parts_of(graph: Graph) -> Parts:
    if graph not in _found:
        held = list(_reachable(graph))
        keys = {item.get_secret_value() for item in held if issubclass(type(item), SecretStr)}
        # A model that a node makes as it runs takes its key from here.
        keys |= {value for name, value in os.environ.items() if name.endswith("_API_KEY")}
        AUTHORED.update({id(item): item for item in held if BaseMessage in type(item).__mro__})
        tool_nodes = [item for item in held if ToolNode in type(item).__mro__]
        _found[graph] = Parts(
            frozenset(name for item in held if Pregel in type(item).__mro__ for name in item.nodes),
            tool_nodes,
            [_spec(tool) for node in tool_nodes for tool in node.tools_by_name.values()],
            tuple(sorted(keys)),
            frozenset(item.tool.name for item in held if type(item).__name__ == _ANSWER_TOOL),
        )
    return _found[graph]


def _spec(tool: BaseTool) -> ToolSpec:
    try:
        parameters = convert_to_openai_tool(tool)["function"]["parameters"]
    except (KeyError, ValueError, PydanticUserError):
        # A tool that only code calls may take what JSON cannot describe.
        parameters = {"type": "object"}
    return ToolSpec(tool.name, tool.description, parameters)


def _reachable(root: object) -> Iterator[Any]:
    met, due = {id(root): root}, deque([root])
    while due and len(met) < _MOST_OBJECTS:
        yield (item := due.popleft())
        for inner in _held_by(item):
            if id(inner) not in met and not issubclass(type(inner), _LEAVES):
                met[id(inner)] = inner
                due.append(inner)


def _held_by(item: Any) -> Iterable[object]:
    """It goes by `type`, and asks no object for anything: a lazy proxy would answer by acting."""
    kind = type(item)
    if kind in (dict, list, tuple, set, frozenset):
        if len(item) > _LONGEST_COLLECTION:
            return ()
        return list(item.values() if kind is dict else item)
    if kind is FunctionType:
        return _held_by_function(item)
    if kind is MethodType:
        return item.__self__, item.__func__
    if kind is partial:
        return item.func, item.args, item.keywords
    try:
        return list(object.__getattribute__(item, "__dict__").values())
    except AttributeError:
        return ()


def _held_by_function(function: FunctionType) -> Iterator[object]:
    yield from (function.__defaults__, function.__kwdefaults__, vars(function))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
    names = set(_names(function.__code__))
    for name in names:
        yield (value := function.__globals__.get(name))
        if type(value) is ModuleType:
            yield from map(vars(value).get, names)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
