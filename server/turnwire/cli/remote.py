"""Gives a command a client, and turns a failed call into a message and an exit status."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from turnwire import v1
from turnwire.cli.text import one_line
from turnwire.client import Client, TurnwireError


@contextmanager
def connect(address: str) -> Iterator[tuple[asyncio.Runner, Client]]:
    with asyncio.Runner() as runner:
        client = Client(address)
        try:
            yield runner, client
        except (TurnwireError, UnicodeEncodeError) as error:
            sys.exit(explain(error, address))
        finally:
            runner.run(client.close())


def explain(error: TurnwireError | UnicodeEncodeError, address: str) -> str:
    if isinstance(error, UnicodeEncodeError):
        cause = "what you typed is not UTF-8 text"
    elif error.code == grpc.StatusCode.UNAVAILABLE and error.reason == v1.ERROR_REASON_UNSPECIFIED:
        cause = f"no answer from {address}. Is `turnwire serve` running there? ({error.message})"
    else:
        cause = str(error)
    return f"Error: {one_line(cause)}"
