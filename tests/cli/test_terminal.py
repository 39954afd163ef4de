"""What a terminal is sent."""

import json
import re
import signal
import unicodedata

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.cli import agents
from tests.cli.agents import HOSTILE
from tests.cli.running import TURNWIRE, Terminal, events_in
from tests.support.process import ServerProcess
from turnwire.cli.text import one_line, printable, printable_json

# Colours, and what the spinner needs: hide the cursor, move up, return, erase the line.
OUR_CODES = re.compile(r"\x1b\[([0-9;]*m|\?25[hl]|1A|2K)|\r(?=\x1b)")
SPELLED_OUT = r"\x1b]0;title\x07\x1b]52;c;aGk=\x07\x9b2J"
MARKUP = "[bold red]loud[/nope] :smile:"


def controls_in(text):
    found = {c for c in text if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp")}
    return (found | {"\u202e"} & set(text)) - {"\n"}


def on_terminal(address, *arguments):
    return Terminal(*TURNWIRE, *arguments, "--address", address)


def test_a_turn_is_drawn_in_order_with_thinking_dimmed(address):
    with on_terminal(address, "chat", "Where is A1?") as terminal:
        terminal.expect("\x1b[2mThinking: Which")
        for text in ("Looking.", "searching the warehouse", "card: parcel", '{"carrier"'):
            terminal.expect(text)
        for text in ("find_order", '{"order_id"', "→ {", "shipped", "It has "):
            terminal.expect(text)

        assert terminal.wait() == 0
    assert terminal.output.rfind("\x1b[?25h") > terminal.output.rfind("\x1b[?25l")


def test_a_discarded_stream_is_marked(address):
    with on_terminal(address, "chat", "on a terminal", "--agent", "flaky") as terminal:
        for text in ("The first t", "discarded", "hiccup", "The second try."):
            terminal.expect(text)

        assert terminal.wait() == 0


def test_a_chat_keeps_its_session_and_survives_ctrl_c(address, turnwire):
    with on_terminal(address, "chat", "--agent", "slow") as terminal:
        terminal.expect("> ")
        terminal.type("wait\n")
        terminal.expect("hanging on")
        terminal.type("\x03")
        terminal.expect("The turn was cancelled.")
        terminal.expect("> ")
        terminal.type("\nand now?\n")
        terminal.expect("Still here.")
        terminal.expect("> ")
        terminal.type("\x04")

        assert terminal.wait() == 0
    session_id = re.search(r"--session ([\w-]+)", terminal.output)[1]
    events = events_in(turnwire("watch", session_id, "--json").stdout)
    said = [event.user_message.text for event in events if event.HasField("user_message")]
    assert said == ["wait", "and now?"]


def test_a_second_ctrl_c_leaves_a_server_that_does_not_answer(tmp_path):
    with (
        ServerProcess(tmp_path, agents.__file__) as server,
        on_terminal(server.address, "chat", "wait", "--agent", "slow") as terminal,
    ):
        terminal.expect("hanging on")
        server.process.send_signal(signal.SIGSTOP)
        terminal.type("\x03")
        terminal.expect("Stopping")
        terminal.type("\x03")

        assert terminal.wait() == 130
    assert "may still be running" in terminal.output
    assert "Traceback" not in terminal.output
    assert terminal.output.rfind("\x1b[?25h") > terminal.output.rfind("\x1b[?25l")


def test_no_command_passes_on_escape_codes_or_markup(address, turnwire):
    chat = ["chat", HOSTILE, "--agent", "hostile", "--label", f"note={HOSTILE}"]
    # Thinking, text, progress, a result, a tool's error, an unknown tool's name, its arguments and
    # its error, and the turn's error. Transcripts add the message, and history has no progress.
    for arguments, places in [
        ([*chat, "--session", "hostile"], 9),
        (["watch", "hostile"], 10),
        (["history", "hostile"], 9),
        (["sessions", "--label", f"note={HOSTILE}"], 1),
    ]:
        with on_terminal(address, *arguments) as terminal:
            terminal.wait()
        shown = OUR_CODES.sub("", terminal.output)

        assert controls_in(shown) == set()
        assert shown.count(SPELLED_OUT) >= places
        assert shown.count(MARKUP) >= places
        assert "Traceback" not in shown

    piped = turnwire(*chat)
    assert controls_in(piped.stdout + piped.stderr) == set()
    assert (piped.stdout.count(SPELLED_OUT), piped.stderr.count(SPELLED_OUT)) == (1, 8)
    assert "card: note" in piped.stderr

    as_json = turnwire("history", "hostile", "--json").stdout
    assert controls_in(as_json) == set()
    assert json.loads(as_json)["text"] == HOSTILE


@settings(derandomize=True)
@given(st.text(st.characters() | st.characters(max_codepoint=0xA0)))
@example(HOSTILE + "\u2028\u2029\t\n\x7f\x85")
def test_any_text_comes_out_harmless(text):
    assert controls_in(printable(text)) <= {"\t"}
    assert "".join(map(printable, text)) == printable(text)
    assert controls_in(one_line(text)) == set()
    assert "\n" not in one_line(text)


@settings(derandomize=True)
@given(st.text(), st.sampled_from(["", "\r\n", "\t"]))
@example(HOSTILE + "\u2028\x7f", "\r\n")
def test_json_keeps_its_value(text, space):
    shown = printable_json(f"[{space}{json.dumps(text, ensure_ascii=False)}]")

    assert controls_in(shown) <= {"\t"}
    assert json.loads(shown) == [text]


def test_ordinary_text_is_untouched():
    text = "Grüße, 世界, שלום 👩‍👩‍👧\n\tC:\\temp [x]"

    assert printable(text) == text
