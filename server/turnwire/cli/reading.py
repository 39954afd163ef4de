"""Prints what a server has stored, for `turnwire watch`, `sessions` and `history`."""

from contextlib import closing

from turnwire import v1
from turnwire.cli.commands.remote import Remote
from turnwire.cli.drawing import Screen
from turnwire.cli.remote import connect
from turnwire.cli.text import one_line
from turnwire.cli.views import JsonView, LiveView, print_json
from turnwire.client import Client

# The second column fits the ids that the server makes.
_SESSION_ROW = "{:<20}  {:<40}  {:<12}  {}"


def watch(
    remote: Remote, session_id: str, after_seq: int, turn_id: str, follow: bool, as_json: bool
) -> None:
    async def show(client: Client) -> None:
        stream = client.watch(session_id, after_seq=after_seq, turn_id=turn_id, follow=follow)
        with closing(JsonView() if as_json else LiveView(Screen())) as view:
            async with stream:
                async for event in stream:
                    view.show(event)

    with connect(remote) as (runner, client):
        runner.run(show(client))


def sessions(remote: Remote, labels: dict[str, str], limit: int | None, as_json: bool) -> None:
    async def show(client: Client) -> None:
        shown = 0
        async for session in client.list_sessions(
            labels=labels, page_size=min(limit or 1000, 1000)
        ):
            if as_json:
                print_json(session)
            else:
                if not shown:
                    print(_SESSION_ROW.format("LAST ACTIVE", "SESSION", "AGENT", "LABELS"))
                print(_session_row(session))
            shown += 1
            if shown == limit:
                return

    with connect(remote) as (runner, client):
        runner.run(show(client))


def _session_row(session: v1.Session) -> str:
    active = session.active_time.ToDatetime().strftime("%Y-%m-%dT%H:%M:%SZ")
    labels = " ".join(f"{key}={value}" for key, value in sorted(session.labels.items()))
    return one_line(_SESSION_ROW.format(active, session.session_id, session.agent, labels)).rstrip()


def history(remote: Remote, session_id: str, as_json: bool) -> None:
    async def show(client: Client) -> None:
        screen = Screen()
        async for turn in client.list_turns(session_id):
            if as_json:
                print_json(turn)
                continue
            if turn.truncated:
                await _replay(client, turn, screen)
            else:
                _draw_turn(turn, screen)
            if turn.state == v1.TURN_STATE_RUNNING:
                screen.note(f"Turn {turn.turn_id} is still running.")
            elif turn.state == v1.TURN_STATE_QUEUED:
                screen.note(f"Turn {turn.turn_id} is queued.")

    with connect(remote) as (runner, client):
        runner.run(show(client))


def _draw_turn(turn: v1.Turn, screen: Screen) -> None:
    for call in turn.tool_calls:
        screen.add_call(call.id, call.tool, call.parent_id)
    for part in turn.parts:
        screen.move_to(part.parent_id)
        match part.WhichOneof("part"):
            case "user_message_index":
                screen.user(turn.user_messages[part.user_message_index])
            case "text":
                screen.text(part.text)
            case "thinking":
                screen.thinking(part.thinking)
            case "tool_call_index":
                screen.tool(turn.tool_calls[part.tool_call_index])
            case "card_index":
                screen.card(turn.cards[part.card_index])
        screen.end_block()
    screen.move_to("")
    for request in turn.pending:
        screen.request(request)
    if turn.HasField("outcome"):
        screen.outcome(turn.outcome)


async def _replay(client: Client, turn: v1.Turn, screen: Screen) -> None:
    """Draws a turn that is too large for one message from its events."""
    with closing(LiveView(screen)) as view:
        async with client.watch(turn.session_id, turn_id=turn.turn_id) as events:
            async for event in events:
                view.show(event)
                if event.seq == turn.last_seq:
                    return
