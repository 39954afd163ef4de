"""`turnwire serve`."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from turnwire.cli.commands import DEFAULT_ADDRESS, option
from turnwire.cli.files import read_text
from turnwire.errors import SetupError
from turnwire.limits import Limits


def _with_limit_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer one parameter for each field of `Limits`, in place of `**limits`."""
    *parameters, _ = inspect.signature(command).parameters.values()
    for limit in fields(Limits):
        metavar = "SECONDS" if limit.type is float else "N"
        flag = option(limit.name.replace("_", "-"), limit.metadata["help"], metavar=metavar)
        command.__annotations__[limit.name] = annotation = Annotated[limit.type, flag]
        parameters.append(
            inspect.Parameter(
                limit.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=limit.default,
                annotation=annotation,
            )
        )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


@_with_limit_flags
def serve(
    app: Annotated[
        str | None,
        typer.Argument(
            envvar="TURNWIRE_APP",
            help="app.py[:name] or module[:name]: an Agent, or a dict of them. The name defaults "
            "to `agent`. Without an app, --model is served as a plain agent.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        option("model", "The model for every agent: local or PROVIDER:NAME.", metavar="SPEC"),
    ] = None,
    instructions: Annotated[
        Path | None,
        option("instructions", "A file of instructions for every agent.", metavar="FILE"),
    ] = None,
    listen: Annotated[
        str, option("listen", "Where to listen. Port 0 takes a free one.", metavar="HOST:PORT")
    ] = DEFAULT_ADDRESS,
    store: Annotated[
        str, option("store", "The SQLite file that holds the sessions.", metavar="PATH")
    ] = "turnwire.db",
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], option("log-level", "How much to log.")
    ] = "info",
    **limits: Any,
) -> None:
    """Serve agents over gRPC."""
    from turnwire.cli.apps import load_agents
    from turnwire.cli.logs import log_to_stderr
    from turnwire.cli.serving import run_server

    log_to_stderr(log_level)
    checked = Limits(**limits)
    text = None
    if instructions:
        text = read_text(instructions, "--instructions", checked.max_request_bytes)
        if not text:
            raise SetupError(f"--instructions: {instructions} is empty")
    run_server(load_agents(app, model, text), listen, store, checked)
