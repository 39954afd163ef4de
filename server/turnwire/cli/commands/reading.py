"""`turnwire watch`, `sessions` and `history`."""

from typing import Annotated

import typer

from turnwire.cli.commands import DEFAULT_ADDRESS, Address, AsJson, option, pairs

SessionId = Annotated[str, typer.Argument(help="The session's id.")]


def watch(
    session: SessionId,
    after_seq: Annotated[
        int, option("after-seq", "Begin after this event.", min=0, max=2**32 - 1, metavar="SEQ")
    ] = 0,
    turn: Annotated[str, option("turn", "Only this turn, up to its end.", metavar="ID")] = "",
    follow: Annotated[bool, option("follow", "Stay open for what comes next.", "-f")] = False,
    address: Address = DEFAULT_ADDRESS,
    as_json: AsJson = False,
) -> None:
    """Replay a session's events, or follow them live."""
    from turnwire.cli import reading

    reading.watch(address, session, after_seq, turn, follow, as_json)


def sessions(
    label: Annotated[
        list[str] | None,
        option("label", "Only those with this label. Can be repeated.", metavar="KEY=VALUE"),
    ] = None,
    limit: Annotated[int | None, option("limit", "At most this many.", min=1, metavar="N")] = None,
    address: Address = DEFAULT_ADDRESS,
    as_json: AsJson = False,
) -> None:
    """List sessions, last active first."""
    from turnwire.cli import reading

    reading.sessions(address, pairs("--label", label), limit, as_json)


def history(
    session: SessionId, address: Address = DEFAULT_ADDRESS, as_json: AsJson = False
) -> None:
    """Print a session's turns."""
    from turnwire.cli import reading

    reading.history(address, session, as_json)
