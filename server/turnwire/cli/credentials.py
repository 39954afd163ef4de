"""Reads the server's API keys and JWT secrets, which no flag takes: others can read flags."""

import os
from collections import defaultdict
from pathlib import Path

from turnwire.auth.settings import Auth, Tls, check_api_key
from turnwire.cli.files import decode, read_bytes
from turnwire.errors import SetupError
from turnwire.limits import MIB


def read_auth(
    keys_file: Path | None,
    secret_file: Path | None,
    jwks_url: str | None,
    issuer: str | None,
    audience: str | None,
) -> Auth | None:
    api_keys: dict[str, list[str]] = defaultdict(list)
    for where, entry in _entries(keys_file, "--api-keys-file", "TURNWIRE_API_KEYS", ","):
        if entry.startswith("#"):
            continue
        name, equals, key = (part.strip() for part in entry.partition("="))
        try:
            if not (equals and key.strip("=")):
                raise SetupError("expected NAME=KEY")
            check_api_key(name, key)
        except SetupError as error:
            raise SetupError(f"{where}: {error}") from None
        api_keys[name].append(key)
    if (keys_file or "TURNWIRE_API_KEYS" in os.environ) and not api_keys:
        raise SetupError(f"{keys_file or 'TURNWIRE_API_KEYS'} holds no API key")
    entries = _entries(secret_file, "--jwt-secret-file", "TURNWIRE_JWT_SECRET", "\n")
    secrets = [secret for _, secret in entries]
    if (secret_file or "TURNWIRE_JWT_SECRET" in os.environ) and not secrets:
        raise SetupError(f"{secret_file or 'TURNWIRE_JWT_SECRET'} holds no secret")
    if not (api_keys or secrets or jwks_url or issuer or audience):
        return None
    return Auth(
        api_keys=api_keys,
        jwt_secret=secrets,
        jwks_url=jwks_url,
        jwt_issuer=issuer,
        jwt_audience=audience,
    )


def read_tls(cert: Path | None, key: Path | None, client_ca: Path | None) -> Tls | None:
    if cert and key:
        return Tls(cert, key, client_ca)
    if cert or key or client_ca:
        raise SetupError("TLS needs both --tls-cert and --tls-key")
    return None


def _entries(path: Path | None, flag: str, variable: str, separator: str) -> list[tuple[str, str]]:
    """The file's lines and the variable's entries that are not blank, each with its position."""
    given = os.environ.get(variable, "").replace(separator, "\n").split("\n")
    entries = [(f"{variable}, entry {number}", entry) for number, entry in enumerate(given, 1)]
    if path:
        data = read_bytes(path, flag, 4 * MIB)
        # Decoded line by line, so that the numbers count the blank lines at the top too.
        for number, line in enumerate(data.splitlines(), 1):
            where = f"{path}, line {number}"
            entries.append((where, decode(line, where)))
    return [(where, entry.strip()) for where, entry in entries if entry.strip()]
