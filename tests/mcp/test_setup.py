import logging
import socket

import pytest

from tests.mcp.shops import Shop, call, is_running, obedient
from tests.support.turns import served
from turnwire import MCPServer, SetupError

KEY = "q7Zk2Lm9Xw4Rt6Yb1Vc8"


async def failure(*tools):
    with pytest.raises(SetupError) as raised:
        async with served(obedient(*tools)):
            pass
    return str(raised.value)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Shop(tmp_path_factory.mktemp("shop"), "http") as shop:
        yield shop


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a command"),
        ({"command": ["x"], "headers": {}}, "either a command"),
        ({"command": "npx x"}, "list of words"),
        ({"command": []}, "list of words"),
        ({"command": ["x"], "env": {"TOKEN": None}}, "variable TOKEN must be text, not NoneType"),
        ({"command": ["x"], "tools": "refund"}, "tools must be a list"),
        ({"command": ["x"], "aproval": True}, "unknown option: aproval"),
        ({"command": ["x"], "start_timeout": 0}, "more than 0"),
        ({"url": "localhost:80/mcp"}, "http:// or https://"),
        ({"url": "http://localhost", "headers": {"A": "b\r\nC: d"}}, "header 'A' has a character"),
    ],
)
def test_a_mistake_in_the_options_is_named(options, message):
    with pytest.raises(SetupError, match=message):
        MCPServer(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"command": ["x", "--api-key", KEY]},
        {"command": ["x", f"--token={KEY}"]},
        {"command": ["x", f"postgresql://me:{KEY}@db/shop"]},
        {"command": ["x"], "env": {"DATABASE_URL": f"postgresql://me:{KEY}@db/shop"}},
        {"command": ["x"], "env": {"SHOP_KEY": KEY, "TOKEN_FILE": "/etc/token", "A": "eu-west-1"}},
        {"url": f"http://localhost/s/{KEY}/mcp?profile=production"},
        {"url": f"http://localhost/mcp?k={KEY}"},
        {"url": f"http://me:{KEY}@localhost/mcp", "headers": {"Accept-Language": "en-GB,en;q=0.9"}},
    ],
)
def test_credentials_are_told_from_other_settings(options):
    assert MCPServer(**options).keys == (KEY,)


async def test_a_program_that_will_not_start_says_why(tmp_path, caplog):
    assert "cannot run /no/such: No such file" in await failure(MCPServer(command=["/no/such"]))
    assert "No such file" in await failure(MCPServer(command=["true"], cwd=tmp_path / "absent"))
    script = 'echo "not JSON $TOKEN"; echo "bad login $TOKEN" >&2; exit 2'
    message = await failure(MCPServer(command=["sh", "-c", script], env={"TOKEN": KEY}))
    assert message.endswith("stderr:\n  bad login [REDACTED]\n  the process exited with status 2")
    assert "Failed to parse" in caplog.text
    assert KEY[-6:] not in caplog.text


async def test_a_silent_program_is_given_up_and_ended(tmp_path):
    command = ["sh", "-c", "echo $$ > pid; exec sleep 100"]
    message = await failure(MCPServer(command=command, cwd=tmp_path, start_timeout=0.3))
    assert "did not list its tools within 0.3 s" in message
    assert not is_running(int((tmp_path / "pid").read_text()))


async def test_an_endless_tool_list_is_refused(tmp_path):
    server = Shop(tmp_path, "stdio").server(env={"SHOP_ENDLESS": "1"})
    assert "go round in a circle" in await failure(server)


async def test_an_endpoint_that_will_not_answer_says_why(shop, caplog):
    caplog.set_level(logging.INFO)
    assert "HTTP 401" in await failure(shop.server(headers={"Authorization": "Bearer wrong"}))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{unused.getsockname()[1]}"
        message = await failure(MCPServer(url=f"{origin}/{KEY}/mcp?token={KEY}"))
    assert message.startswith(f"the MCP server `{origin}/[REDACTED]/mcp` did not start")
    assert "connect" in message
    assert KEY not in message + caplog.text


async def test_names_that_clash_or_do_not_exist_stop_the_start(shop):
    def refund():
        return "local"

    assert "2 tools named refund" in await failure(refund, shop.server())
    assert "2 tools named find_order" in await failure(shop.server(), shop.server())
    assert "would both be named _1_mail_send" in await failure(shop.server(tools=None))
    for options in ({"tools": ["refnud"]}, {"tool_options": {"refnud": {"approval": True}}}):
        message = await failure(shop.server(**options))
        assert "no tool named 'refnud'. Its tools are: find_order, refund" in message

    servers = shop.server(prefix="eu_"), shop.server(tools=["find_order"])
    async with served(obedient(refund, *servers)) as caller:
        assert (await call(caller, "refund")).result_summary == "local"
        assert (await call(caller, "eu_refund")).result_summary == "Refunded 500."
        assert "no tool named 'photo'" in (await call(caller, "photo")).error_summary
