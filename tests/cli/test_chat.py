"""`turnwire chat` in a pipe."""

import json
import signal
import socket
import subprocess

import pytest

from tests.cli.running import TURNWIRE, environment, events_in, run
from turnwire import v1


async def outcomes(client, session_id):
    return [turn.outcome.reason async for turn in client.list_turns(session_id)]


def test_stdout_is_the_answer_and_stderr_the_rest(turnwire):
    result = turnwire("chat", "Where is A1?")

    assert result.returncode == 0
    assert result.stdout == "Looking.\n\nIt has shipped.\n"
    for shown in ("Which order?", "searching the warehouse", "Posten", "A1", "shipped"):
        assert shown in result.stderr
    assert "\x1b" not in result.stderr


def test_the_printed_session_continues_and_stdin_is_a_message(turnwire):
    first = turnwire("chat", "one", "--agent", "mirror")
    session_id = first.stderr.split("--session ")[1].strip()

    second = turnwire("chat", "--session", session_id, stdin="\ufefftvå\r\ntre\r\n".encode())

    assert json.loads(second.stdout)["said"] == ["one", "två\ntre"]


def test_flags_reach_the_agent(turnwire, tmp_path):
    (tmp_path / "a=b.PNG").write_bytes(b"\x89PNG\r\n\x1a\n")

    result = turnwire(
        *("chat", "Look", "--context", "user=ada", "--context", "query=a=b"),
        *("--attach", "a=b.PNG", "--attach", "https://example.com/my%20file.pdf?v=1"),
        *("--attach", "image/webp=https://example.com/image"),
        env={"TURNWIRE_AGENT": "mirror", "TURNWIRE_THINKING": "high"},
        cwd=tmp_path,
    )

    seen = json.loads(result.stdout)
    assert json.loads(seen["instructions"]) == {"user": "ada", "query": "a=b"}
    assert seen["thinking"] == "high"
    assert seen["attachments"] == [
        ["image/png", "a=b.PNG", "89504e470d0a1a0a", ""],
        ["application/pdf", "my file.pdf", "", "https://example.com/my%20file.pdf?v=1"],
        ["image/webp", "image", "", "https://example.com/image"],
    ]


@pytest.mark.parametrize(("field", "status"), [("city", 0), ("country", 1)])
def test_an_output_schema_decides_the_status(turnwire, tmp_path, field, status):
    schema = tmp_path / "schema.json"
    schema.write_bytes(f'\ufeff{{"type": "object",\r\n"required": ["{field}"]}}\r\n'.encode())

    result = turnwire("chat", "Where?", "--agent", "structured", "--output-schema", str(schema))

    assert result.returncode == status
    assert json.loads(result.stdout) == {"city": "Oslo"}


def test_a_repeated_request_id_gives_the_same_events(turnwire):
    first, second = (turnwire("chat", "Hi", "--json", "--request-id", "once") for _ in range(2))

    assert events_in(first.stdout)[-1].outcome.reason == v1.TURN_END_REASON_COMPLETED
    assert second.stdout == first.stdout
    assert first.stderr == ""


def test_a_discarded_stream_never_reaches_the_pipe(turnwire):
    result = turnwire("chat", "in a pipe", "--agent", "flaky")

    assert result.stdout == "The second try.\n"
    assert "hiccup" in result.stderr


@pytest.mark.parametrize(("agent", "cause"), [("broken", "no credit left"), ("cut", "token limit")])
def test_a_failed_turn_exits_1_and_says_why(turnwire, agent, cause):
    result = turnwire("chat", "Hi", "--agent", agent)

    assert result.returncode == 1
    assert cause in result.stderr


def test_a_failed_turn_exits_1_with_json_too(turnwire):
    result = turnwire("chat", "Hi", "--agent", "broken", "--json")

    assert result.returncode == 1
    assert events_in(result.stdout)[-1].outcome.error.reason == v1.TURN_ERROR_REASON_QUOTA


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "message"),
        (["Hi", "--agent", "nobody"], "nobody"),
        (["Hi", "--context", "hunter2"], "KEY=VALUE"),
        (["Hi", "--attach", "missing.png"], "cannot read missing.png"),
        (["Hi", "--attach", "notes.txt"], "'notes.txt' ends in none of"),
        (["caf\udce9"], "not UTF-8"),
    ],
)
def test_bad_input_is_one_line_that_names_the_cause(turnwire, arguments, cause):
    result = turnwire("chat", *arguments)

    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert cause in line
    assert "hunter2" not in line


def test_an_address_with_no_server_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = run("chat", "Hi", env={"TURNWIRE_ADDRESS": address})

    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: no answer from {address}")


def start_chat(address, *arguments):
    return subprocess.Popen(
        [*TURNWIRE, "chat", "--address", address, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment(),
        text=True,
    )


def test_sigint_cancels_the_turn_and_keeps_what_was_said(address, call):
    with start_chat(address, "wait", "--agent", "slow", "--session", "sigint") as chat:
        assert "hanging on" in chat.stderr.readline()
        chat.send_signal(signal.SIGINT)

        assert chat.stdout.read() == "so far\n"
        assert "The turn was cancelled." in chat.stderr.read()
    assert chat.returncode == 130
    assert call(lambda client: outcomes(client, "sigint")) == [v1.TURN_END_REASON_CANCELLED]


@pytest.mark.parametrize(("stream", "flags"), [("stdout", ["--json"]), ("stderr", [])])
def test_a_reader_that_leaves_cancels_the_turn(address, call, stream, flags):
    with start_chat(address, "Hi", "--agent", "chatty", "--session", stream, *flags) as chat:
        getattr(chat, stream).read(1)
        getattr(chat, stream).close()

        assert (chat.stdout if stream == "stderr" else chat.stderr).read() == ""
    assert chat.returncode == 1
    assert call(lambda client: outcomes(client, stream)) == [v1.TURN_END_REASON_CANCELLED]
