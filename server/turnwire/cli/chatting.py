"""Runs turns for `turnwire chat`."""

import asyncio
import os
import shlex
import signal
import sys
from collections.abc import Coroutine
from contextlib import closing, suppress

from turnwire import v1
from turnwire.cli import prompts
from turnwire.cli.commands.remote import Remote
from turnwire.cli.drawing import ANSWERED, Screen
from turnwire.cli.remote import connect, explain
from turnwire.cli.views import AnswerView, JsonView, LiveView, View
from turnwire.client import ChatOptions, Client, TurnwireError

WAITING = 3
INTERRUPTED = 130


def ask(remote: Remote, message: str, options: ChatOptions, as_json: bool) -> int:
    """Runs one turn, and gives the exit status."""
    is_new = not options["session_id"]
    with connect(remote) as (runner, client):
        status = _finish(runner, _run_turn(client, message, options, as_json))
    if is_new and options["session_id"] and not as_json and status != WAITING:
        _hint(f"Continue with --session {options['session_id']}")
    return status


def converse(remote: Remote, options: ChatOptions, as_json: bool) -> None:
    with suppress(ImportError):  # Some builds of Python have no line editing.
        import readline  # noqa: F401

    is_new = not options["session_id"]
    with connect(remote) as (runner, client):
        # A wrong address should show before anything is typed.
        runner.run(client.list_agents())
        _hint("Ctrl-C stops a turn, and Ctrl-D leaves.")
        while message := _next_message():
            try:
                _finish(runner, _run_turn(client, message, options, as_json))
            except (TurnwireError, UnicodeEncodeError) as error:
                print(explain(error, remote.address), file=sys.stderr)
            else:
                options["attachments"] = ()
    if is_new and options["session_id"]:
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


def _finish(runner: asyncio.Runner, turn: Coroutine[None, None, int]) -> int:
    """Runs it to its end. Ctrl-C cancels it, and a second one exits."""
    loop = runner.get_loop()
    task = loop.create_task(turn)

    def cancel(*_: object) -> None:
        signal.signal(signal.SIGINT, _leave)
        loop.call_soon_threadsafe(task.cancel)

    before = signal.signal(signal.SIGINT, cancel)
    try:
        return loop.run_until_complete(task)
    except asyncio.CancelledError:
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGINT, before)


def _leave(*_: object) -> None:
    # An orderly exit would wait for the server once more.
    os.write(sys.stderr.fileno(), b"\nLeft without waiting: the turn may still be running.\n")
    os._exit(INTERRUPTED)


async def _run_turn(client: Client, message: str, options: ChatOptions, as_json: bool) -> int:
    """Gives the exit status, and leaves the turn's session in `options`."""
    if asks := prompts.can_ask():
        options.update({"approve": prompts.approve, "on_interrupt": prompts.on_interrupt})
    async with client.chat(message, **options) as turn:
        options["session_id"] = turn.session_id
        view = _view(as_json, asks)
        began = asyncio.Event()

        async def draw() -> int:
            reason, pending = v1.TURN_END_REASON_UNSPECIFIED, []
            # Ctrl-D at an interrupt's prompt leaves it unanswered.
            with closing(view), suppress(EOFError):
                async for event in turn:
                    began.set()
                    view.show(event)
                    reason = event.outcome.reason
                    if event.kind == v1.STREAM_KIND_INPUT_REQUEST:
                        pending.append(event.input_request)
                    elif event.kind == v1.STREAM_KIND_TURN_START:
                        pending.clear()
            if reason == v1.TURN_END_REASON_INPUT_REQUIRED:
                _hint(f"To go on: turnwire chat {_answering_flags(turn.session_id, pending)}")
                return WAITING
            return 0 if reason in ANSWERED else 1

        drawing = asyncio.create_task(draw())
        try:
            return await asyncio.shield(drawing)
        except asyncio.CancelledError:
            # A queued turn has no events yet, and a steer's may be somebody else's. Leaving the
            # block cancels what is ours.
            if not began.is_set() or options["on_busy"] == v1.ON_BUSY_STEER:
                return INTERRUPTED
            # Ctrl-C. The turn's own closing events say how far it came.
            view.note("Stopping the turn. Ctrl-C again leaves without waiting.")
            await turn.cancel()
            await drawing
            return INTERRUPTED
        finally:
            drawing.cancel()
            await asyncio.gather(drawing, return_exceptions=True)


def _answering_flags(session_id: str, pending: list[v1.InputRequest]) -> str:
    words = ["--session", session_id]
    for request in pending:
        is_approval = request.kind == v1.INPUT_KIND_APPROVAL
        words += ["--approve", request.id] if is_approval else ["--answer", f"{request.id}=VALUE"]
    return shlex.join(words)


def _view(as_json: bool, asks: bool) -> View:
    if as_json:
        return JsonView()
    if sys.stdout.isatty():
        return LiveView(Screen(), echo_user=False, prompts=asks)
    return AnswerView(Screen(stderr=True), prompts=asks)


def _hint(text: str) -> None:
    Screen(stderr=True).note(text)
