"""A real server and a cheap provider for it, with ways to weigh the server. Needs Linux."""

import asyncio
import json
import resource
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.support.process import ServerProcess
from tests.support.providers import KEY

APP = """
import asyncio, time
from turnwire import Agent

async def count_tasks(turn):
    await turn.say(str(len(asyncio.all_tasks())))

async def heavy(turn):
    "Takes a twentieth of a second of the event loop, in small steps."
    for _ in range(50):
        time.sleep(0.001)
        await turn.say("word ")
        await asyncio.sleep(0.02)

def look_up():
    "Look something up."
    return "found"

chat = Agent(model="openai-chat:mock", tools=[look_up])
agent = {"chat": chat, "count_tasks": count_tasks, "heavy": heavy}
"""


def _chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


WORD = "word "
_TOKEN = _chunk({"content": WORD})
_CALL = _chunk({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "look_up"}}]})
_END = _chunk({}, "stop") + b"data: [DONE]\n\n"


async def _provide(request):
    """A message is `TOKENS SECONDS_BETWEEN`, and then `tool` if one is to be called first."""
    body = await request.read()
    if request.path == "/v1/traces":
        return web.Response(content_type="application/x-protobuf")
    messages = json.loads(body)["messages"]
    asked = next(message for message in reversed(messages) if message["role"] == "user")
    tokens, gap, *tool = asked["content"].split()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    try:
        await response.prepare(request)
        if tool and asked is messages[-1]:
            await response.write(_CALL)
        elif float(gap):
            for _ in range(int(tokens)):
                await response.write(_TOKEN)
                await asyncio.sleep(float(gap))
        else:
            await response.write(_TOKEN * int(tokens))
        await response.write_eof(_END)
    except ConnectionError:
        pass
    return response


@asynccontextmanager
async def loaded(folder, *flags, traces=False):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    (folder / "app.py").write_text(APP)
    async with RawTestServer(_provide) as provider:
        env = {"OPENAI_BASE_URL": str(provider.make_url("/v1")), "OPENAI_API_KEY": KEY}
        if traces:
            env["OTEL_EXPORTER_OTLP_ENDPOINT"] = str(provider.make_url(""))
            env["OTEL_BSP_SCHEDULE_DELAY"] = "500"
        with ServerProcess(folder, "app.py", *flags, env=env) as server:
            yield server


def memory_mib(server):
    """Without the store's mapped pages, which the system takes back when it needs them."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) / 1024


def descriptors(server):
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def cpu_seconds(server):
    threads = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9
