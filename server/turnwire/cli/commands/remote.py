"""The flags with which every client command reaches its server."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from turnwire.cli.commands import DEFAULT_ADDRESS, option

_TLS = typer.Option(
    "--tls/--no-tls",
    envvar="TURNWIRE_TLS",
    help="By default it is on with a certificate, or with a token for another machine.",
    show_default=False,
)


@dataclass(frozen=True, kw_only=True)
class Remote:
    address: Annotated[str, option("address", "The server to call.", metavar="HOST:PORT")] = (
        DEFAULT_ADDRESS
    )
    token: Annotated[
        str | None, option("token", "An API key or a JWT. Prefer the variable.", metavar="TOKEN")
    ] = field(default=None, repr=False)
    token_file: Annotated[
        Path | None, option("token-file", "A token that is read for every call.", metavar="FILE")
    ] = None
    tls: Annotated[bool | None, _TLS] = None
    ca_cert: Annotated[
        Path | None, option("ca-cert", "The PEM roots to trust.", metavar="FILE")
    ] = None
    client_cert: Annotated[
        Path | None, option("client-cert", "A PEM certificate chain to show.", metavar="FILE")
    ] = None
    client_key: Annotated[
        Path | None, option("client-key", "Its key, if that file lacks it.", metavar="FILE")
    ] = None


def with_remote_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of `Remote`, in place of the command's first parameter."""
    _, *own = inspect.signature(command).parameters.values()
    flags = inspect.signature(Remote).parameters

    @wraps(command)
    def run(**given: Any) -> None:
        remote = Remote(**{name: given.pop(name) for name in flags})
        command(remote, **given)

    parameters = [*own, *flags.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
