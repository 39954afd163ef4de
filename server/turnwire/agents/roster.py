"""The agents that one server runs, by name."""

from collections import Counter
from collections.abc import Iterator, Mapping

from turnwire.agents.adopt import AnyAgent, as_agent
from turnwire.agents.base import ServedAgent
from turnwire.agents.resources import Resources
from turnwire.agents.router import Shortcut
from turnwire.errors import SetupError
from turnwire.events.ids import CLIENT_ID


class Roster:
    def __init__(self, agents: AnyAgent | Mapping[str, AnyAgent]) -> None:
        if not isinstance(agents, Mapping):
            agents = {"agent": agents}
        if not agents:
            raise SetupError("there is no agent to serve")
        self.resources = Resources()
        self.agents: dict[str, ServedAgent] = {}
        for name, agent in agents.items():
            if not (isinstance(name, str) and CLIENT_ID.fullmatch(name)):
                raise SetupError(f"an agent's name must match {CLIENT_ID.pattern}, not {name!r}")
            self.agents[name] = as_agent(agent, name).serve(self.resources)
        self.default_name = next(iter(self.agents))
        routes = [found for item in self.agents.items() for found in _routes(*item)]
        # A route is asked for by its own name, or by its dotted path if that name is not its alone.
        uses = Counter([*self.agents, *(name for name, _, _ in routes)])
        for name, path, shortcut in routes:
            self.agents.setdefault(name if uses[name] == 1 else path, shortcut)


def _routes(path: str, router: ServedAgent) -> Iterator[tuple[str, str, ServedAgent]]:
    for name, route in router.routes.items():
        for found in ((name, f"{path}.{name}", route), *_routes(f"{path}.{name}", route)):
            yield found[0], found[1], Shortcut(router, found[2])
