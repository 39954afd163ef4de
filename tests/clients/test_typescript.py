"""What only the TypeScript client has, or can get wrong."""

import json

import pytest

from tests.clients.toolchains import TYPESCRIPT, prepare, run

pytestmark = pytest.mark.timeout(600)


def evaluate(address, body):
    """What a function's body returns. Its process must end by itself, and warn of nothing."""
    prepare("typescript")
    program = f"""
        import {{ Client, Code }} from "turnwire";
        process.on("warning", (warning) => {{ throw warning; }});
        const address = "{address}";
        const client = new Client(address, {{ answerTimeoutMs: 5000, reconnectTimeoutMs: 0 }});
        console.log(JSON.stringify(await (async () => {{ {body} }})()));
    """
    command = ["node", "--expose-gc", "--input-type=module", "-e", program]
    return json.loads(run(*command, cwd=TYPESCRIPT, timeout=30))


def test_requests_that_are_refused_early_leave_nothing_behind(scripted_server):
    body = """
        const message = "x".repeat(22e6);
        const codes = [];
        for (let i = 0; i < 4; i++) {
          codes.push(await client.ask({ message }).catch(({ code }) => Code[code]));
        }
        await client.ask({ message: "hi" });
        gc();
        gc();
        return [codes, process.memoryUsage().arrayBuffers];
    """
    codes, held = evaluate(scripted_server, body)
    assert codes == ["ResourceExhausted"] * 4
    assert held < 50e6


def test_invalid_headers_fail_at_once(scripted_server):
    body = """
        const calls = [{ user: "José" }, { "a b": "c" }, { Connection: "close" }].flatMap(
          (headers) => [client.ask({}, { headers }), client.listAgents({}, { headers })]
        );
        return (await Promise.allSettled(calls)).map(({ reason }) => reason?.name);
    """
    assert evaluate(scripted_server, body) == ["TypeError"] * 6
