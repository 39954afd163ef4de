"""What only the TypeScript client has, or can get wrong."""

import json

import pytest

from tests.clients.toolchains import TYPESCRIPT, prepare, run

pytestmark = pytest.mark.timeout(600)

ANSWER = "Let me look.\n\nIt has shipped."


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


def test_a_second_reader_is_refused_and_the_first_reads_on(scripted_server):
    body = """
        const turn = await client.chat({ message: "hi" });
        let answer = "";
        const reading = (async () => {
          for await (const { text } of turn.text()) answer += text;
        })();
        const refusal = await turn.result().catch(({ name }) => name);
        await reading;
        return [refusal, answer, (await turn.result()).text];
    """
    assert evaluate(scripted_server, body) == ["TypeError", ANSWER, ANSWER]


def test_a_watch_gives_nothing_after_an_abort(scripted_server):
    body = """
        const { sessionId } = await client.ask({ message: "hi" });
        const leaving = new AbortController();
        const events = client.watch({ sessionId }, { signal: leaving.signal });
        await events.next();
        leaving.abort("left");
        return events.next().catch((reason) => reason);
    """
    assert evaluate(scripted_server, body) == "left"


def test_many_calls_share_a_signal_and_wait_without_limit(scripted_server):
    body = """
        const patient = new Client(address, { answerTimeoutMs: Infinity, token: async () => "" });
        const { signal } = new AbortController();
        const asks = Array.from({ length: 12 }, () => patient.ask({ message: "hi" }, { signal }));
        return (await Promise.all(asks)).map(({ text }) => text);
    """
    assert evaluate(scripted_server, body) == [ANSWER] * 12
