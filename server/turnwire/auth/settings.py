"""How callers prove who they are, and how connections are secured."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike

from turnwire.caller import LOCAL
from turnwire.errors import SetupError

SHORTEST_KEY = 16
# RFC 7518 asks for a secret as long as the hash.
SHORTEST_SECRET = 32

# No `#` or `:`, which mark the owners that come from a JWT or a certificate.
_NAME = re.compile(r"[A-Za-z0-9._@-]{1,128}")
_BEARER_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")


@dataclass(frozen=True, slots=True, kw_only=True)
class Auth:
    """The bearer tokens that a server accepts: API keys, JWTs, or both."""

    api_keys: Mapping[str, str | Sequence[str]] = field(default_factory=dict, repr=False)
    """Each owner's name, with its key or keys."""
    jwt_secret: str | Sequence[str] = field(default=(), repr=False)
    """For HS256. While a secret is being replaced, give the old and the new."""
    jwks_url: str | None = None
    jwt_issuer: str | None = None
    jwt_audience: str | None = None

    def __post_init__(self) -> None:
        owners: dict[str, str] = {}
        for name, key in self.named_keys:
            check_api_key(name, key)
            if owners.setdefault(key, name) != name:
                raise SetupError(f"{owners[key]} and {name} have the same API key")
        if any(len(secret.encode()) < SHORTEST_SECRET for secret in self.jwt_secrets):
            raise SetupError(f"a JWT secret must have {SHORTEST_SECRET} bytes or more")
        if self.jwt_secrets and self.jwks_url:
            raise SetupError("give a JWT secret or a JWKS URL, not both")
        if self.jwt_secrets or self.jwks_url:
            if not (self.jwt_issuer and self.jwt_audience):
                raise SetupError("JWTs need an issuer and an audience to be checked against")
        elif self.jwt_issuer or self.jwt_audience:
            raise SetupError("a JWT issuer or audience needs a JWT secret or a JWKS URL")
        elif not owners:
            raise SetupError("authentication needs an API key, a JWT secret or a JWKS URL")

    @property
    def named_keys(self) -> list[tuple[str, str]]:
        return [(name, key) for name, keys in self.api_keys.items() for key in _listed(keys)]

    @property
    def jwt_secrets(self) -> list[str]:
        return _listed(self.jwt_secret)

    @property
    def keys(self) -> list[str]:
        """All that is secret in it."""
        return [key for _, key in self.named_keys] + self.jwt_secrets


@dataclass(frozen=True, slots=True)
class Tls:
    """PEM files. With `client_ca`, each client must show a certificate that it signed."""

    cert: str | PathLike[str]
    key: str | PathLike[str]
    client_ca: str | PathLike[str] | None = None


def check_api_key(name: str, key: str) -> None:
    """The messages quote neither, because a key may have been put in the name's place."""
    if not _NAME.fullmatch(name):
        raise SetupError(f"an API key's name must match {_NAME.pattern}")
    if name == LOCAL:
        raise SetupError(f"an API key cannot be named {LOCAL}: that means no authentication")
    if len(key) < SHORTEST_KEY:
        raise SetupError(f"an API key must have {SHORTEST_KEY} characters or more")
    if not _BEARER_TOKEN.fullmatch(key):
        raise SetupError("an API key may hold only letters, digits and ._~+/-, then = signs")


def _listed(values: str | Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)
