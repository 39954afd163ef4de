"""Servers that ask who is calling, and callers that say."""

import time
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import jwt

from tests.support.turns import Caller, connect
from turnwire import Agent, Auth, Server, ToolContext
from turnwire.models.messages import ToolResult
from turnwire.testing import Call, ScriptedModel, Wait

SECRET = "a-secret-of-well-over-thirty-two-bytes-0123456789-0123456789-0123"
ISSUER, AUDIENCE = "https://id.example", "turnwire-test"
KEYS = {"alice": "alice-0123456789abcdef", "bob": "bob-0123456789abcdef"}
CHECKS = {"jwt_issuer": ISSUER, "jwt_audience": AUDIENCE}
AUTH = Auth(api_keys=KEYS, jwt_secret=SECRET, **CHECKS)


def token(key=SECRET, algorithm="HS256", kid=None, **changes):
    """A claim that is None is left out."""
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 600} | changes
    present = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(present, key, algorithm, {"kid": kid} if kid else None)


async def who(ctx: ToolContext):
    """Say who is calling."""
    return ctx.caller.owner


def obedient(*tools, **options):
    """Waits for good if told to, calls a tool if told its name, or else says hello."""
    names = [item.__name__ for item in (who, *tools)]

    def respond(request):
        last = request.messages[-1]
        if isinstance(last, ToolResult):
            return "Done."
        return (
            Wait() if last.text == "wait" else Call(last.text) if last.text in names else "Hello."
        )

    return Agent(model=ScriptedModel(respond=respond), tools=[who, *tools], **options)


def with_headers(channel, *headers):
    caller = Caller(channel)
    calls = vars(caller.stub).items()
    caller.stub = SimpleNamespace(**{name: partial(call, metadata=headers) for name, call in calls})
    return caller


@asynccontextmanager
async def running(agents, listen="127.0.0.1:0", **options):
    with TemporaryDirectory() as folder:
        async with Server(agents, listen=listen, store=Path(folder, "db"), **options) as server:
            try:
                yield server
            finally:
                server.interrupt_turns()


@asynccontextmanager
async def guarded(agents, auth=AUTH, **options):
    """Gives a function from a bearer token to a caller that sends it."""
    async with running(agents, auth=auth, **options) as server, connect(server.address) as plain:

        def bearing(bearer):
            return with_headers(plain.channel, ("authorization", f"Bearer {bearer}"))

        bearing.server, bearing.nothing = server, plain
        yield bearing
