"""The commands and their flags."""

from typing import Annotated, Any

import typer

from turnwire.errors import SetupError

DEFAULT_ADDRESS = "127.0.0.1:50051"
DEFAULT_STORE = "turnwire.db"


def option(name: str, meaning: str, *aliases: str, **settings: Any) -> Any:
    """A flag that its `TURNWIRE_*` variable can stand in for."""
    variable = "TURNWIRE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", *aliases, envvar=variable, help=meaning, **settings)


AsJson = Annotated[bool, option("json", "Print JSON, one object to a line.")]
SessionId = Annotated[str, typer.Argument(help="The session's id.")]


def pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    """Reads the values of a flag that is repeated with KEY=VALUE."""
    found = {}
    for position, pair in enumerate(given or (), 1):
        key, equals, value = pair.partition("=")
        if not (key and equals):
            # Not quoted, because a context value can be a credential.
            raise SetupError(f"{flag} number {position} must have the form KEY=VALUE")
        found[key] = value
    return found
