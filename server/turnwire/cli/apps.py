"""Finds the agents to serve, from `app.py[:name]` or `module[:name]` and the flags."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from turnwire import Agent
from turnwire.agents.adopt import as_agent, is_graph
from turnwire.agents.base import BaseAgent
from turnwire.errors import SetupError
from turnwire.models.specs import keys_in_environment
from turnwire.scrubbing import Secrets

DEFAULT_NAME = "agent"


def load_agents(
    app: str | None, model: str | None, instructions: str | None
) -> dict[str, BaseAgent]:
    if app:
        agents = _agents_in(app)
    elif model:
        agents = {DEFAULT_NAME: Agent(model=model)}
    else:
        raise SetupError(
            "nothing to serve: give an app, as in `turnwire serve app.py`, or a model, as in "
            "`turnwire serve --model local`"
        )
    flags = {"model": model, "instructions": instructions}
    overrides: dict[str, Any] = {name: value for name, value in flags.items() if value}
    return {name: _override(name, agent, overrides) for name, agent in agents.items()}


def _override(name: str, agent: BaseAgent, overrides: dict[str, Any]) -> BaseAgent:
    if not overrides:
        return agent
    if not isinstance(agent, Agent):
        flag = next(iter(overrides))
        raise SetupError(f"--{flag} replaces the {flag} of an Agent, and {name} is not one")
    return replace(agent, **overrides)


def _agents_in(app: str) -> dict[str, BaseAgent]:
    source, _, name = app.rpartition(":")
    if not source or name.endswith(".py"):
        source, name = app, DEFAULT_NAME
    module = _load(source)
    if not hasattr(module, name):
        found = [key for key, value in vars(module).items() if _holds_agents(value)]
        hint = f": try {source}:{found[0]}" if found else ", and defines no Agent"
        raise SetupError(f"{source} has nothing named {name!r}{hint}")
    value = getattr(module, name)
    if not isinstance(value, Mapping):
        return {DEFAULT_NAME: as_agent(value, f"{source}:{name}")}
    if not value:
        raise SetupError(f"{source}:{name} is an empty dict: it needs at least one Agent")
    return {key: as_agent(agent, f"{source}:{name}[{key!r}]") for key, agent in value.items()}


def _holds_agents(value: object) -> bool:
    values = value.values() if isinstance(value, dict) else [value]
    return any(isinstance(each, BaseAgent) or is_graph(each) for each in values)


def _load(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise SetupError(f"there is no file {source}")
    if not is_file and not all(part.isidentifier() for part in source.split(".")):
        raise SetupError(f"{source} is neither a .py file nor the name of a module")
    try:
        return _run_file(Path(source).resolve()) if is_file else _import(source)
    except (Exception, SystemExit) as error:
        raise SetupError(f"cannot load {source}: {_describe(error)}") from None


def _import(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)


def _run_file(path: Path) -> ModuleType:
    # Under its own name, a neighbour that imports the file gets this module and not a second copy.
    name = "turnwire_app" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    sys.path.insert(0, str(path.parent))
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _describe(error: BaseException) -> str:
    """The error, and where it was raised, without the frames of turnwire and of the importer."""
    ours = (str(Path(__file__).parents[1]), str(Path(importlib.__file__).parent), "<")
    frames = traceback.extract_tb(error.__traceback__)
    places = [(f.filename, f.lineno) for f in frames if not f.filename.startswith(ours)]
    cause = str(error) if isinstance(error, SetupError) else f"{type(error).__name__}: {error}"
    cause = Secrets(keys_in_environment()).scrub(cause)
    return cause + "".join(f"\n  at {file}, line {line}" for file, line in reversed(places))
