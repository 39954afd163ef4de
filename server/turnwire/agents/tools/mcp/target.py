"""Where an MCP server is, and which of its settings are credentials."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from yarl import URL

from turnwire.errors import SetupError
from turnwire.scrubbing import Secrets
from turnwire.scrubbing.names import Secrecy, secrecy_of
from turnwire.scrubbing.values import is_location, is_ordinary, looks_generated

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")
_SHORTEST_UNNAMED_KEY = 16


@dataclass(frozen=True, repr=False)
class Program:
    command: Sequence[str]
    env: Mapping[str, str]
    cwd: str | os.PathLike[str] | None

    def describe(self) -> str:
        return shlex.join(self.command)

    def credentials(self) -> Iterator[str]:
        flags = [(flag, value) for flag, value in pairwise(self.command) if flag.startswith("--")]
        yield from _named([*self.env.items(), *flags])
        yield from _found_in(*self.command)


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: URL
    headers: Mapping[str, str]

    def describe(self) -> str:
        return str(self.url.with_user(None).with_query(None))

    def credentials(self) -> Iterator[str]:
        yield from _named([*self.headers.items(), *self.url.query.items()])
        yield from _found_in(str(self.url))
        # Hosted servers also take a key in the path, or under a header name of their own.
        for value in (*self.url.parts, *self.url.query.values(), *self.headers.values()):
            if len(value) >= _SHORTEST_UNNAMED_KEY and looks_generated(value):
                yield value


def program(
    command: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str],
    cwd: str | os.PathLike[str] | None,
) -> Program:
    is_list = isinstance(command, list | tuple) and command
    if not (is_list and all(isinstance(word, str | os.PathLike) for word in command)):
        raise SetupError('an MCP server\'s command must be a list of words, such as ["uvx", "x"]')
    return Program([os.fspath(word) for word in command], _texts("variable", env), cwd)


def endpoint(url: str, headers: Mapping[str, str]) -> Endpoint:
    headers = {name: value.strip() for name, value in _texts("header", headers).items()}
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            raise SetupError(f"an MCP server's header {name!r} has a character that HTTP forbids")
    with suppress(TypeError, ValueError):
        parsed = URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host:
            return Endpoint(parsed, headers)
    raise SetupError("an MCP server's url must be an http:// or https:// address")


def _texts(what: str, settings: Mapping[str, str]) -> dict[str, str]:
    for name, value in settings.items():
        if not isinstance(value, str):
            kind = type(value).__name__
            raise SetupError(f"an MCP server's {what} {name} must be text, not {kind}")
    return dict(settings)


def _named(settings: Sequence[tuple[str, str]]) -> Iterator[str]:
    for name, value in settings:
        if secrecy_of(name) >= Secrecy.LIKELY and not (is_location(value) or is_ordinary(value)):
            yield value
        secrets = Secrets()
        secrets.scrub_json({name: value})
        yield from secrets.take_learned()


def _found_in(*texts: str) -> list[str]:
    secrets = Secrets()
    for text in texts:
        secrets.scrub(text)
    return secrets.take_learned()
