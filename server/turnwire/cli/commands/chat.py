"""`turnwire chat`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from turnwire.cli.commands import AsJson, option, pairs
from turnwire.cli.commands.remote import Remote, with_remote_flags
from turnwire.errors import SetupError


@with_remote_flags
def chat(
    remote: Remote,
    message: Annotated[
        str | None,
        typer.Argument(help="What to say. Without it, a terminal chats and a pipe is read whole."),
    ] = None,
    session: Annotated[
        str, option("session", "The session to continue, or to make.", "-s", metavar="ID")
    ] = "",
    agent: Annotated[str, option("agent", "The agent to run.", metavar="NAME")] = "",
    label: Annotated[
        list[str] | None,
        option("label", "A label for the session. Can be repeated.", metavar="KEY=VALUE"),
    ] = None,
    context: Annotated[
        list[str] | None,
        option("context", "A value for the agent's code. Can be repeated.", metavar="KEY=VALUE"),
    ] = None,
    attach: Annotated[
        list[str] | None,
        option("attach", "An image or a PDF. Can be repeated.", metavar="[TYPE=]FILE|URL"),
    ] = None,
    thinking: Annotated[
        Literal["off", "low", "medium", "high"] | None,
        option("thinking", "How much the model should reason."),
    ] = None,
    output_schema: Annotated[
        Path | None,
        option("output-schema", "A JSON Schema that the answer must match.", metavar="FILE"),
    ] = None,
    request_id: Annotated[
        str, option("request-id", "Makes the command safe to repeat.", metavar="ID")
    ] = "",
    on_busy: Annotated[
        Literal["reject", "queue", "interrupt", "steer"],
        option("on-busy", "What to do if the session is running a turn."),
    ] = "reject",
    approve: Annotated[
        list[str] | None,
        option("approve", "Approve a waiting call. Can be repeated.", metavar="ID"),
    ] = None,
    decline: Annotated[
        list[str] | None,
        option("decline", "Decline a waiting call. Can be repeated.", metavar="ID"),
    ] = None,
    answer: Annotated[
        list[str] | None,
        option(
            "answer", "Answer an interrupt or a client tool. Can be repeated.", metavar="ID=VALUE"
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a turn and draw it live, or chat."""
    from turnwire import v1
    from turnwire.cli import chatting, inputs
    from turnwire.client import ChatOptions

    answers = [
        *(v1.Answer(id=name, approved=True) for name in approve or ()),
        *(v1.Answer(id=name, approved=False) for name in decline or ()),
        *(
            v1.Answer(id=name, result_json=inputs.as_json(value))
            for name, value in pairs("--answer", answer).items()
        ),
    ]
    if answers and not session:
        raise SetupError("--approve, --decline and --answer need the --session that waits for them")
    if answers and message is None:
        message = ""
    interactive = message is None and sys.stdin.isatty()
    if interactive and request_id:
        raise SetupError("--request-id names one request, so it needs a message")
    options = ChatOptions(
        session_id=session,
        request_id=request_id,
        agent=agent,
        labels=pairs("--label", label),
        context=pairs("--context", context),
        attachments=[inputs.attachment(source) for source in attach or ()],
        thinking=v1.Thinking.Value(f"THINKING_{(thinking or 'unspecified').upper()}"),
        output_schema_json=inputs.schema(output_schema) if output_schema else "",
        on_busy=v1.OnBusy.Value(f"ON_BUSY_{on_busy.upper()}"),
        answers=answers,
    )
    if interactive:
        chatting.converse(remote, options, as_json)
    else:
        text = inputs.piped_message() if message is None else message
        raise typer.Exit(chatting.ask(remote, text, options, as_json))
