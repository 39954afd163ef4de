"""`turnwire watch`, `sessions` and `history`."""

import json

import pytest

from tests.cli.running import TURNWIRE, Terminal, events_in


def test_history_and_watch_draw_the_same_conversation(turnwire, call):
    for message in ("Where is A1?", "And now?"):
        call(lambda client, message=message: client.ask(message, session_id="drawn"))

    for command in ("history", "watch"):
        lines = turnwire(command, "drawn").stdout.splitlines()

        spoken = [line for line in lines if line and line[0] not in "╭│╰" and "search" not in line]
        reply = ["Thinking: Which order?", "Looking.", "It has shipped."]
        assert spoken == ["> Where is A1?", *reply, "> And now?", *reply]
        assert sum("→" in line and "shipped" in line for line in lines) == 2
        assert sum("Posten" in line for line in lines) == 2


def test_watch_starts_from_a_cursor_or_a_turn(turnwire, call):
    first, second = (call(lambda client: client.ask("Hi", session_id="cursor")) for _ in range(2))

    after = turnwire("watch", "cursor", "--json", "--after-seq", str(first.last_seq))
    one = turnwire("watch", "cursor", "--json", "--turn", first.turn_id)
    inside_a_tool = turnwire("watch", "cursor", "--after-seq", str(second.last_seq - 7))

    assert {e.turn_id for e in events_in(after.stdout, first.last_seq)} == {second.turn_id}
    assert {e.turn_id for e in events_in(one.stdout)} == {first.turn_id}
    assert inside_a_tool.stdout.endswith("It has shipped.\n")


def test_follow_shows_later_turns_until_ctrl_c(address, call):
    call(lambda client: client.ask("earlier", session_id="followed"))

    with Terminal(*TURNWIRE, "watch", "followed", "-f", "--address", address) as terminal:
        terminal.expect("> earlier")
        call(lambda client: client.ask("later", session_id="followed"))
        terminal.expect("> later")
        terminal.type("\x03")

        assert terminal.wait() == 130
    assert "Traceback" not in terminal.output


def test_history_gives_all_of_a_turn_too_large_for_one_message(turnwire, call):
    assert call(lambda client: client.ask("Go on", session_id="long", agent="long")).truncated

    assert turnwire("history", "long").stdout == f"> Go on\n{'x' * 2_000_000} The end.\n"


def test_sessions_are_filtered_and_newest_first(turnwire, call):
    for name, team in [("old", "red"), ("other", "blue"), ("new", "red")]:
        call(lambda client, n=name, t=team: client.ask("Hi", session_id=n, labels={"team": t}))

    table = turnwire("sessions", "--label", "team=red").stdout.splitlines()
    newest = turnwire("sessions", "--label", "team=red", "--limit", "1", "--json").stdout

    assert [row.split()[1:] for row in table[1:]] == [
        ["new", "shop", "team=red"],
        ["old", "shop", "team=red"],
    ]
    assert json.loads(newest)["session_id"] == "new"


def test_a_session_that_the_server_named_keeps_to_the_columns(turnwire, call):
    call(lambda client: client.ask("Hi", labels={"team": "green"}))

    heading, row = turnwire("sessions", "--label", "team=green").stdout.splitlines()

    assert row.index("shop") == heading.index("AGENT")


@pytest.mark.parametrize("command", ["watch", "history"])
def test_an_unknown_session_is_an_error(turnwire, command):
    result = turnwire(command, "never-made")

    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: NOT_FOUND")
