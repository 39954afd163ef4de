"""`turnwire fork`, `cancel` and `delete`."""

from typing import Annotated

from turnwire.cli.commands import SessionId, option
from turnwire.cli.commands.remote import Remote, with_remote_flags


@with_remote_flags
def fork(
    remote: Remote,
    session: SessionId,
    turn: Annotated[str, option("turn", "The last turn to keep.", metavar="ID")] = "",
    new_session: Annotated[str, option("new-session", "The copy's id.", metavar="ID")] = "",
) -> None:
    """Copy a session up to a turn, and print the copy's id."""
    from turnwire.cli.remote import connect
    from turnwire.cli.text import one_line

    with connect(remote) as (runner, client):
        copy = runner.run(client.fork_session(session, turn_id=turn, new_session_id=new_session))
    print(one_line(copy.session_id))


@with_remote_flags
def cancel(
    remote: Remote,
    session: SessionId,
    turn: Annotated[str, option("turn", "A turn other than the running one.", metavar="ID")] = "",
) -> None:
    """Stop a session's turn, and say how it ended."""
    from turnwire.cli.drawing import ending
    from turnwire.cli.remote import connect

    with connect(remote) as (runner, client):
        print(ending(runner.run(client.cancel_turn(session, turn))))


@with_remote_flags
def delete(remote: Remote, session: SessionId) -> None:
    """Erase a session for good."""
    from turnwire.cli.remote import connect

    with connect(remote) as (runner, client):
        runner.run(client.delete_session(session))
