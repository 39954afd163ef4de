"""What `turnwire serve` logs, and what it loads."""

import json
from dataclasses import fields
from pathlib import Path
from textwrap import dedent

from typer.main import get_command

from tests.auth.support import KEYS, with_headers
from tests.support.process import ServerProcess
from tests.support.turns import connect
from turnwire import Limits
from turnwire.cli import app

APP = '''
import logging, os, time
from tests.auth.support import obedient

log = logging.getLogger("shop")

def chatty():
    """Log from a thread."""
    log.warning("keys:\\n%s \\x1b[2J", os.environ["TURNWIRE_API_KEYS"])
    raise ValueError("out of stock")

async def sleepy():
    """Block the loop."""
    time.sleep(1.2)

agent = obedient(chatty, sleepy, instructions=lambda turn: log.warning("begun") or "")
'''
ROOT = Path(__file__).parents[2]


async def test_logs_are_json_with_ids_and_without_secrets_or_messages(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    env = {"TURNWIRE_API_KEYS": f"bob={KEYS['bob']}", "PYTHONPATH": str(ROOT)}
    with ServerProcess(tmp_path, "app.py", "--log-level", "debug", env=env) as server:
        async with connect(server.address) as plain:
            bob = with_headers(plain.channel, ("authorization", f"Bearer {KEYS['bob']}"))
            chatty, sleepy = await bob.chat("chatty"), await bob.chat("sleepy")
            await bob.chat("my private question")
        assert server.terminate() == 0
    records = [json.loads(line) for line in server.log.splitlines()]

    def first(words):
        return next(record for record in records if words in record["message"])

    assert first("begun").items() >= (chatty.ids | {"level": "WARNING", "logger": "shop"}).items()
    assert first("keys:\nbob=[REDACTED]").items() >= (chatty.ids | {"tool": "chatty"}).items()
    assert first("out of stock").items() >= chatty.ids.items()
    [blocked] = [item for item in records if "the tool sleepy is blocking" in item["message"]]
    assert blocked.items() >= sleepy.ids.items()
    assert "app.py:14" in blocked["message"]
    for hidden in (KEYS["bob"], "my private question", "Hello.", "\x1b"):
        assert hidden not in server.log


async def test_what_is_off_is_not_loaded(tmp_path):
    source = """
        import sys
        from turnwire import Agent
        from turnwire.testing import ScriptedModel
        optional = {"opentelemetry", "prometheus_client", "jwt", "aiohttp.web"}
        agent = Agent(model=ScriptedModel(respond=lambda _: str(optional & set(sys.modules))))
    """
    (tmp_path / "app.py").write_text(dedent(source))
    with ServerProcess(tmp_path, "app.py", "--log-level", "error") as server:
        async with connect(server.address) as caller:
            assert (await caller.chat()).text == "set()"


def test_the_operations_page_has_every_setting():
    page = (ROOT / "docs/operations.md").read_text()
    limits = {limit.name for limit in fields(Limits)}
    for option in get_command(app).commands["serve"].params:
        assert f"`{option.name}`" in page if option.name in limits else option.opts[0] in page
