"""The commands and their flags."""

from typing import Any

import typer

DEFAULT_ADDRESS = "127.0.0.1:50051"


def option(name: str, meaning: str, *aliases: str, **settings: Any) -> Any:
    """A flag that its `TURNWIRE_*` variable can stand in for."""
    variable = "TURNWIRE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", *aliases, envvar=variable, help=meaning, **settings)
