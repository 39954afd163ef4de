"""The server and the script that the three formats' mocks share."""

import asyncio
import itertools
import json
import secrets
from dataclasses import dataclass, field

from aiohttp import web

from turnwire import models
from turnwire.models.presets import PRESETS
from turnwire.testing import Call, Fail, Say, Stop, Think, Usage, Wait

KEY = "mock-key-5f1c9a7e3b2d4c68"

STATUSES = {
    "key": 401,
    "quota": 429,
    "rate": 429,
    "overload": 503,
    "context": 400,
    "bad_request": 400,
}


@dataclass
class Http:
    """A whole reply that is not a stream."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


class Raw:
    """Bytes to send as they are, each piece as a read of its own. Nothing is added to them."""

    def __init__(self, *pieces):
        self.pieces = pieces


class Drop:
    """Breaks the connection."""


class RuleBrokenError(Exception):
    pass


def require(condition, message):
    if not condition:
        raise RuleBrokenError(message)


def sse(*events):
    """Events in their wire form. A string is sent as it is, such as `[DONE]`."""
    blocks = []
    for event in events:
        if isinstance(event, dict) and "type" in event:
            blocks.append(f"event: {event['type']}\n")
        blocks.append(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n")
    return "".join(blocks).encode(errors="replace")


def opaque():
    """Stands for a signature or an encrypted block."""
    return f"{secrets.token_urlsafe(24)}+/=="


def objects_in(schema):
    if isinstance(schema, dict):
        if schema.get("type") == "object":
            yield schema
        schema = list(schema.values())
    for child in schema if isinstance(schema, list) else ():
        yield from objects_in(child)


def check_openai_schema(form):
    require(form.get("name"), "the format needs a name")
    require(form["schema"].get("type") == "object", "the schema must be of type object")
    for node in objects_in(form["schema"]) if form.get("strict") else ():
        require(node.get("additionalProperties") is False, "additionalProperties must be false")
        missing = set(node.get("properties", ())) - set(node.get("required", ()))
        require(not missing, f"strict mode needs these required: {missing}")


class Provider:
    """A subclass gives `path`, `check`, `error_body` and `writer`."""

    preset = ""
    model_name = "mock-model"

    def __init__(self, *replies, respond=None, preset=None, model_name=None, window=None):
        """`respond(body)` gives replies instead. `window` is the most bytes in a request."""
        self.preset = preset or self.preset
        self.model_name = model_name or self.model_name
        self.window = window
        self.requests = []
        """The bodies that it was sent."""
        self.headers = []
        self.refusals = []
        self.connections = set()
        self.hung_up = asyncio.Event()
        """Set when a client goes away in mid-reply."""
        self.issued = []
        """The reasoning state that it gave out, in order."""
        self._replies = iter(replies)
        self._respond = respond or (lambda _: next(self._replies, None))
        self._numbers = itertools.count(1)
        self._models = []

    async def __aenter__(self):
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True, access_log=None),
            shutdown_timeout=0.01,
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.address = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"http://{self.address}/v1"
        return self

    async def __aexit__(self, *exception):
        for model in self._models:
            await model.aclose()
        await self._runner.cleanup()
        assert not self.refusals, self.refusals

    @property
    def spec(self):
        return f"{self.preset}:{self.model_name}"

    @property
    def env(self):
        """The variables that point `spec` here."""
        preset = PRESETS[self.preset]
        return {preset.url_variable: self.url, preset.key_variable: KEY}

    def model(self, name=None, **options):
        adapter = getattr(models, PRESETS[self.preset].adapter)
        options = {"provider": self.preset, "base_url": self.url, "api_key": KEY, **options}
        self._models.append(adapter(name or self.model_name, **options))
        return self._models[-1]

    def new_id(self, prefix):
        return f"{prefix}{next(self._numbers):03}"

    def issue(self, state):
        # The trip through JSON joins an emoji that was written in two halves.
        self.issued.append(json.loads(json.dumps(state)))

    def key_in(self, headers):
        return headers.get("Authorization", "").removeprefix("Bearer ")

    async def _handle(self, request):
        self.connections.add(request.transport)
        data = await request.content.read()
        body = json.loads(data.decode())
        self.requests.append(body)
        self.headers.append(request.headers)
        if (key := self.key_in(request.headers)) != KEY:
            return self._failure(Fail("key", f"Incorrect API key provided: {key}"))
        try:
            require(request.path == self.path, f"there is no {request.path}")
            require(body["stream"] is True, "this mock only streams")
            json.dumps(body, ensure_ascii=False).encode()  # Refuses half of a surrogate pair.
            self.check(body, request.headers)
            if self.window and len(data) > self.window:
                return self._failure(Fail("context"))
            script = self._respond(body)
            require(script is not None, "the script has no reply left")
        except (RuleBrokenError, KeyError, TypeError, ValueError) as error:
            self.refusals.append(repr(error))
            return self._failure(Fail("bad_request", repr(error)))
        steps = list(script) if isinstance(script, list | tuple) else [script]
        try:
            return await self._play(request, body, steps)
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up.set()
            raise asyncio.CancelledError from None

    def _failure(self, fail):
        wait = {} if fail.retry_after is None else {"Retry-After": str(fail.retry_after)}
        return web.json_response(self.error_body(fail), status=STATUSES[fail.reason], headers=wait)

    async def _play(self, request, body, steps):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        writer = self.writer(body)
        finish, usage = "stop", Usage(input_tokens=10, output_tokens=5)
        is_raw = any(isinstance(step, Raw) for step in steps)

        async def send(events):
            if not response.prepared:
                await response.prepare(request)
                events = [*writer.start(), *events]
            await response.write(sse(*events))

        for step, following in itertools.zip_longest(steps, steps[1:]):
            match Say(step) if isinstance(step, str) else step:
                case Http(status, content, headers):
                    text = content if isinstance(content, str) else json.dumps(content)
                    return web.Response(status=status, text=text, headers=headers)
                case Drop() | Fail("connection"):
                    await _let_it_be_read()
                    request.transport.close()
                    return response
                case Fail() if not response.prepared:
                    return self._failure(step)
                case Fail():
                    await send(writer.error(self.error_body(step)))
                    return response
                case Raw(pieces=pieces):
                    await response.prepare(request)
                    for piece in pieces:
                        await response.write(piece)
                        await _let_it_be_read()
                case Say(pieces=pieces):
                    await send(writer.text(pieces))
                case Think(pieces=pieces):
                    cut_off = isinstance(following, Stop | Drop | Fail | Wait)
                    await send(writer.thinking(pieces, signed=not cut_off))
                case Call(name, arguments):
                    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
                    await send(writer.call(name, [text[i : i + 7] for i in range(0, len(text), 7)]))
                case Wait(float() | int() as seconds):
                    await asyncio.sleep(seconds)
                case Wait(event):
                    await (event or asyncio.Event()).wait()
                case Stop():
                    finish = step.finish
                case Usage():
                    usage = step
                case _:
                    raise TypeError(f"{step!r} is not a step")
        if not is_raw:
            await send(writer.end(finish, usage))
        await response.write_eof()
        return response


async def _let_it_be_read():
    """A client in the same loop needs one pass to receive a write, and one to take it."""
    for _ in range(3):
        await asyncio.sleep(0)
