"""Gives a command a client, and turns a failed call into a message and an exit status."""

import asyncio
import re
import ssl
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import grpc

from turnwire import v1
from turnwire.cli.commands.remote import Remote
from turnwire.cli.files import read_bytes, read_text
from turnwire.cli.text import one_line
from turnwire.client import Client, TurnwireError
from turnwire.errors import SetupError
from turnwire.limits import MIB


@contextmanager
def connect(remote: Remote) -> Iterator[tuple[asyncio.Runner, Client]]:
    if remote.token and remote.token_file:
        raise SetupError("give --token or --token-file, not both")
    token = partial(_read_token, remote.token_file) if remote.token_file else remote.token
    try:
        client = Client(remote.address, token=token, tls=_tls(remote))
    except ValueError as error:
        raise SetupError(str(error)) from None
    with asyncio.Runner() as runner:
        try:
            yield runner, client
        except (TurnwireError, UnicodeEncodeError) as error:
            sys.exit(explain(error, remote.address))
        finally:
            runner.run(client.close())


def _read_token(path: Path) -> str:
    token = read_text(path, "--token-file", MIB).strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise SetupError(f"--token-file: {path} must hold one token, in printable ASCII")
    return token


def _tls(remote: Remote) -> bool | grpc.ChannelCredentials | None:
    roots, chain, key = remote.ca_cert, remote.client_cert, remote.client_key or remote.client_cert
    if not (roots or key):
        return remote.tls
    if remote.tls is False:
        raise SetupError("--no-tls cannot be combined with certificates")
    if key and not chain:
        raise SetupError("--client-key needs --client-cert")
    files = {"--ca-cert": roots, "--client-key": key, "--client-cert": chain}
    pems = [
        read_bytes(path, flag, MIB).removeprefix(BOM_UTF8) if path else None
        for flag, path in files.items()
    ]
    # gRPC would report a bad file only as a connection that fails.
    check, flag = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "--ca-cert"
    try:
        if roots:
            check.load_verify_locations(roots)
        if chain:
            flag = "--client-cert"
            check.load_cert_chain(chain, key, password="")
    except ssl.SSLError as error:
        raise SetupError(f"{flag}: not a usable PEM certificate or key: {error}") from None
    return grpc.ssl_channel_credentials(*pems)


def explain(error: TurnwireError | UnicodeEncodeError, address: str) -> str:
    if isinstance(error, UnicodeEncodeError):
        cause = "what you typed is not UTF-8 text"
    elif error.code == grpc.StatusCode.UNAVAILABLE and error.reason == v1.ERROR_REASON_UNSPECIFIED:
        cause = f"no answer from {address}. Is `turnwire serve` running there? ({error.message})"
    elif error.code == grpc.StatusCode.UNAUTHENTICATED:
        cause = f"{error}. Set TURNWIRE_TOKEN to a token that the server accepts."
    elif error.reason == v1.ERROR_REASON_SESSION_BUSY:
        cause = f"{error}. See --on-busy."
    else:
        cause = str(error)
    return f"Error: {one_line(cause)}"
