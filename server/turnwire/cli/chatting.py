"""Runs turns for `turnwire chat`."""

import asyncio
import sys
from contextlib import closing, suppress

from turnwire import v1
from turnwire.cli.drawing import ANSWERED, Screen
from turnwire.cli.remote import connect, explain
from turnwire.cli.views import AnswerView, JsonView, LiveView, View
from turnwire.client import ChatOptions, Client, TurnwireError

INTERRUPTED = 130


def ask(address: str, message: str, options: ChatOptions, as_json: bool) -> int:
    """Runs one turn, and gives the exit status."""
    is_new = not options["session_id"]
    with connect(address) as (runner, client):
        status = runner.run(_run_turn(client, message, options, as_json))
    if is_new and not as_json:
        _hint(f"Continue with --session {options['session_id']}")
    return status


def converse(address: str, options: ChatOptions, as_json: bool) -> None:
    with suppress(ImportError):  # Some builds of Python have no line editing.
        import readline  # noqa: F401

    with connect(address) as (runner, client):
        # A wrong address should show before anything is typed.
        runner.run(client.list_agents())
        _hint("Ctrl-C stops a turn, and Ctrl-D leaves.")
        while message := _next_message():
            try:
                runner.run(_run_turn(client, message, options, as_json))
            except (TurnwireError, UnicodeEncodeError) as error:
                print(explain(error, address), file=sys.stderr)
            else:
                options["attachments"] = ()
    if options["session_id"]:
        _hint(f"Continue with --session {options['session_id']}")


def _next_message() -> str | None:
    message = ""
    while not message.strip():
        try:
            print(file=sys.stderr)
            if sys.stdout.isatty():
                message = input("> ")
            else:
                print("> ", end="", file=sys.stderr, flush=True)
                message = input()
        except (EOFError, KeyboardInterrupt):
            print(file=sys.stderr)
            return None
    return message


async def _run_turn(client: Client, message: str, options: ChatOptions, as_json: bool) -> int:
    """Gives the exit status, and leaves the turn's session in `options`."""
    async with client.chat(message, **options) as turn:
        options["session_id"] = turn.session_id

        async def draw() -> int:
            status = 1
            with closing(_view(as_json)) as view:
                async for event in turn:
                    view.show(event)
                    if event.kind == v1.STREAM_KIND_TURN_END and event.outcome.reason in ANSWERED:
                        status = 0
            return status

        drawing = asyncio.create_task(draw())
        try:
            return await asyncio.shield(drawing)
        except asyncio.CancelledError:
            # Ctrl-C. The turn's own closing events say how far it came.
            await turn.cancel()
            await drawing
            return INTERRUPTED
        finally:
            drawing.cancel()
            await asyncio.gather(drawing, return_exceptions=True)


def _view(as_json: bool) -> View:
    if as_json:
        return JsonView()
    if sys.stdout.isatty():
        return LiveView(Screen(), echo_user=False)
    return AnswerView(Screen(stderr=True))


def _hint(text: str) -> None:
    Screen(stderr=True).note(text)
