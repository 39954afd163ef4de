"""The `turnwire` command.

`commands/` declares the flags, and must stay quick to import: each command loads what does its work
only when it runs.
"""

import io
import os
import sys
from typing import Annotated

import typer

from turnwire.cli.commands.changing import cancel, delete, fork
from turnwire.cli.commands.chat import chat
from turnwire.cli.commands.reading import history, sessions, watch
from turnwire.cli.commands.serve import serve
from turnwire.cli.commands.stores import backup, copy_store
from turnwire.cli.text import printable
from turnwire.errors import SetupError

app = typer.Typer(
    help="Runs LLM agents, and serves each turn as a typed, durable event stream over gRPC.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # Typer's own tracebacks can show local variables, and so keys.
    pretty_exceptions_enable=False,
)
for command in (serve, chat, watch, sessions, history, fork, cancel, delete, backup, copy_store):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"turnwire {version('turnwire')}")
        raise typer.Exit


@app.callback()
def _own_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # gRPC reads this when it loads. Its core would write a raw line for each failed handshake.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    # With its fork handlers on, gRPC can abort the child of a tool that starts a process.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="turnwire")
    except SetupError as error:
        sys.exit(f"Error: {printable(str(error))}")
