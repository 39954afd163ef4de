"""Approvals, interrupts, sub-agents and busy sessions on the command line."""

import shlex
import signal
import subprocess

import pytest

from tests.cli.running import TURNWIRE, Terminal, environment
from tests.cli.test_terminal import OUR_CODES, controls_in, on_terminal
from tests.clients.harness import serving
from turnwire import v1


async def turns(client, session_id):
    return [turn async for turn in client.list_turns(session_id)]


def test_a_terminal_is_asked_for_each_approval(address, call):
    with on_terminal(address, "chat", "Pay", "--agent", "spender", "-s", "asked") as terminal:
        terminal.type("y\n")  # Too early to count.
        terminal.expect('Allow pay {"to": "Ada"}? [y/N]')
        terminal.type("\n")
        terminal.expect("[y/N]")
        terminal.type("Yes\n")
        terminal.expect("Done.")

        assert terminal.wait() == 0
    assert controls_in(OUR_CODES.sub("", terminal.output)) == set()
    calls = call(lambda client: turns(client, "asked"))[1].tool_calls
    assert [item.phase for item in calls] == [v1.TOOL_PHASE_ERROR, v1.TOOL_PHASE_DONE]


def test_ctrl_c_at_a_prompt_answers_nothing(address, call):
    with on_terminal(address, "chat", "Pay", "--agent", "spender", "-s", "left") as terminal:
        terminal.expect("[y/N]")
        terminal.type("\x03")
        terminal.expect("--approve")

        assert terminal.wait() == 130
    assert len(call(lambda client: turns(client, "left"))) == 1


def test_an_interrupt_is_answered_at_the_prompt_or_by_a_flag(tmp_path):
    with serving(tmp_path) as server:
        chat = [*TURNWIRE, "chat", "--agent", "interrupting", "--address", server.address]
        with Terminal(*chat, "Book", "--json") as terminal:
            terminal.expect('asks "Seat?"')
            terminal.type("by the window\n")
            terminal.expect(r'"output_json": "\"by the window\""')
            assert terminal.wait() == 0
        with Terminal(*chat, "Book", "-s", "s") as terminal:
            terminal.expect("Your answer")
            terminal.type("\x04")
            terminal.expect("--answer seat=VALUE")
            assert terminal.wait() == 3
        answering = [*chat, "-s", "s", "--answer", "seat=[1, 2]"]
        assert subprocess.check_output(answering, env=environment()) == b"[1, 2]\n"


def test_a_pipe_is_told_how_to_answer_and_gets_no_sub_agents_words(turnwire):
    asked = turnwire("chat", "--agent", "manager", "-s", "piped", stdin=b"y\n")
    assert (asked.returncode, asked.stdout) == (3, "Asking.\n")
    assert "┌ cashier\n┆ I will\n┆ pay.\n┆ ╭─ approval: pay" in asked.stderr

    done = turnwire(*shlex.split(asked.stderr.split("To go on: turnwire ")[1]))
    assert (done.returncode, done.stdout) == (0, "All done.\n")

    for command in ("history", "watch"):
        shown = turnwire(command, "piped").stdout
        spoken = [line for line in shown.splitlines() if line and not set(line) & set("╭│╰┌")]
        assert spoken == [
            *("> y", "Asking.", "┆ I will", "┆ pay.", "The turn asked for answers."),
            *("┆ Settled.", "All done."),
        ]
        assert "approval: pay" in shown
        assert "┆ │ → paid in full" in shown


def test_streams_that_overlap_are_drawn_one_after_the_other(turnwire, call):
    call(lambda client: client.ask("Sing", agent="chorus", session_id="sung"))

    assert turnwire("watch", "sung").stdout == "> Sing\nOne, two.\nUn, deux.\n"


@pytest.fixture
def busy(call, request):
    session_id = request.node.name[:100]

    async def start(client):
        async with client.chat("wait", agent="slow", session_id=session_id, detach=True):
            return session_id

    return call(start)


def test_a_busy_session_is_refused_or_interrupted(turnwire, busy):
    refused = turnwire("chat", "Now", "-s", busy)
    assert (refused.returncode, "--on-busy" in refused.stderr) == (1, True)

    assert turnwire("chat", "Now", "-s", busy, "--on-busy", "interrupt").stdout == "Still here.\n"


def test_ctrl_c_withdraws_a_queued_message(address, turnwire, call, busy):
    async def until_queued(client):
        while len(await turns(client, busy)) < 2:
            pass

    with on_terminal(address, "chat", "Later", "-s", busy, "--on-busy", "queue") as terminal:
        call(until_queued)
        assert "is queued" in turnwire("history", busy).stdout
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.wait() == 130

    running, queued = call(lambda client: turns(client, busy))
    assert running.state == v1.TURN_STATE_RUNNING
    assert queued.outcome.reason == v1.TURN_END_REASON_CANCELLED


def test_cancel_fork_and_delete(turnwire, call, busy):
    assert turnwire("cancel", busy).stdout == "The turn was cancelled.\n"
    copy = turnwire("fork", busy).stdout.strip()
    assert turnwire("delete", busy).returncode == 0

    assert turnwire("delete", busy).stderr.startswith("Error: NOT_FOUND")
    assert call(lambda client: turns(client, copy))[0].user_messages[0].text == "wait"
