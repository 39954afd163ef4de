"""The servers that are compared. Each peer's source and pinned versions are in peers/."""

from dataclasses import dataclass, replace
from pathlib import Path

HERE = Path(__file__).parent
# In the checkout, because the system's temporary folder may be in memory, where fsync is free.
BUILD = HERE / ".build"


@dataclass(frozen=True)
class Contender:
    name: str
    protocol: str
    """A key of `protocols` in load/clients.go."""
    command: str
    """Split at spaces. {env} and {source} are the contender's folders, and {port} is free."""
    rough_capacity: int
    """Where the search for its most streams starts. One far below a row's load sits it out."""
    variables: tuple[tuple[str, str], ...] = ()
    warm_up: float = 0.5
    """Seconds of load before it is measured. A JIT compiler needs several."""

    @property
    def is_peer(self) -> bool:
        return is_peer(self.name)

    @property
    def source(self) -> Path:
        return HERE / "peers" / self.name

    @property
    def environment(self) -> Path:
        return BUILD / self.name


def is_peer(name: str) -> bool:
    return not name.startswith("turnwire")


def on_store(turnwire: Contender, url: str) -> Contender:
    return replace(turnwire, name="turnwire-postgres", variables=(("TURNWIRE_STORE", url),))


_SERVE = "{python} -m turnwire serve"
_UVICORN = (
    "{env}/bin/python -m uvicorn --app-dir {source} --host 127.0.0.1 --port {port}"
    " --loop uvloop --http httptools --no-access-log --no-proxy-headers"
    " --backlog 4096 --timeout-keep-alive 60"
)
_PYTHON_PEER = (
    ("PYTHONPATH", str(HERE / "peers")),
    ("LANGSMITH_TRACING", "false"),
    ("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false"),
)

TURNWIRE = Contender(
    "turnwire", "turnwire", _SERVE + " --model openai-chat:mock --listen 127.0.0.1:{port}", 600
)
TURNWIRE_SSE = Contender(
    "turnwire-sse",
    "turnwire-sse",
    _SERVE + " --model openai-chat:mock --listen 127.0.0.1:0 --http 127.0.0.1:{port}",
    600,
)
PYDANTIC_AI = Contender("pydantic-ai", "ag-ui", _UVICORN + " app:app", 70, _PYTHON_PEER)
PEERS = [
    Contender("relay", "sse", _UVICORN + " app:app", 200, _PYTHON_PEER),
    Contender(
        "vercel-ai",
        "sse",
        "{env}/bin/node {env}/app.js {port}",
        200,
        (("NODE_ENV", "production"),),
        warm_up=4,
    ),
    Contender("fastapi-langgraph", "sse", _UVICORN + " app:app", 70, _PYTHON_PEER),
    Contender(
        "a2a-sdk", "a2a", "{env}/bin/python {source}/app.py 127.0.0.1:{port}", 80, _PYTHON_PEER
    ),
    PYDANTIC_AI,
]

TURNWIRE_WITH_TOOLS = replace(
    TURNWIRE, command=_SERVE + " {here}/width_app.py --listen 127.0.0.1:{port}"
)
PYDANTIC_AI_WITH_TOOLS = replace(PYDANTIC_AI, command=_UVICORN + " app:with_tools")
