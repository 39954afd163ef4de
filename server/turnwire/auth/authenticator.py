"""Turns a call's `authorization` header, or its client certificate, into an identity."""

import hashlib
import hmac
import secrets
from typing import TYPE_CHECKING

from turnwire.auth.identity import AuthError, Identity
from turnwire.auth.settings import Auth
from turnwire.caller import LOCAL

if TYPE_CHECKING:
    from turnwire.auth.tokens import JwtVerifier

_ANYBODY = Identity(LOCAL)
_LONGEST_HEADER = 16 * 1024


class Authenticator:
    """With `auth`, a token says who calls. Without, a certificate does, if one is demanded."""

    def __init__(self, auth: Auth | None, *, mutual_tls: bool = False) -> None:
        self.needs_token = auth is not None
        self.needs_certificate = mutual_tls and auth is None
        self.keys = auth.keys if auth else []
        self._pepper = secrets.token_bytes(32)
        named_keys = auth.named_keys if auth else []
        self._by_digest = {self._digest(key): Identity(name) for name, key in named_keys}
        self._jwts: JwtVerifier | None = None
        if auth and auth.jwt_issuer:
            from turnwire.auth import tokens

            self._jwts = tokens.JwtVerifier(auth)

    async def start(self) -> None:
        if self._jwts:
            await self._jwts.start()

    async def aclose(self) -> None:
        if self._jwts:
            await self._jwts.aclose()

    async def identify(self, authorization: str, certificate: bytes | None) -> Identity:
        """Raises `AuthError` to refuse."""
        if self.needs_certificate:
            from turnwire.auth.certificates import certificate_identity

            return certificate_identity(certificate)
        if not self.needs_token:
            return _ANYBODY
        scheme, _, token = authorization.strip().partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token:
            raise AuthError("the call needs the header `authorization: Bearer TOKEN`")
        if token.isascii() and len(token) <= _LONGEST_HEADER:
            if identity := self._by_digest.get(self._digest(token)):
                return identity
            if self._jwts and token.count(".") == 2:
                return await self._jwts.verify(token)
        raise AuthError("the token is not valid")

    def _digest(self, key: str) -> bytes:
        # Only digests under a random pepper are compared, so the time tells nothing about a key.
        return hmac.digest(self._pepper, key.encode(), hashlib.sha256)
