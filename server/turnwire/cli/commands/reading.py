"""`turnwire watch`, `sessions` and `history`."""

from typing import Annotated

from turnwire.cli.commands import AsJson, SessionId, option, pairs
from turnwire.cli.commands.remote import Remote, with_remote_flags


@with_remote_flags
def watch(
    remote: Remote,
    session: SessionId,
    after_seq: Annotated[
        int, option("after-seq", "Begin after this event.", min=0, max=2**32 - 1, metavar="SEQ")
    ] = 0,
    turn: Annotated[str, option("turn", "Only this turn, up to its end.", metavar="ID")] = "",
    follow: Annotated[bool, option("follow", "Stay open for what comes next.", "-f")] = False,
    as_json: AsJson = False,
) -> None:
    """Replay a session's events, or follow them live."""
    from turnwire.cli import reading

    reading.watch(remote, session, after_seq, turn, follow, as_json)


@with_remote_flags
def sessions(
    remote: Remote,
    label: Annotated[
        list[str] | None,
        option("label", "Only those with this label. Can be repeated.", metavar="KEY=VALUE"),
    ] = None,
    limit: Annotated[int | None, option("limit", "At most this many.", min=1, metavar="N")] = None,
    as_json: AsJson = False,
) -> None:
    """List sessions, last active first."""
    from turnwire.cli import reading

    reading.sessions(remote, pairs("--label", label), limit, as_json)


@with_remote_flags
def history(remote: Remote, session: SessionId, as_json: AsJson = False) -> None:
    """Print a session's turns."""
    from turnwire.cli import reading

    reading.history(remote, session, as_json)
