"""Verifies JWTs."""

import time
from typing import Any

import jwt
import msgspec

from turnwire.auth.identity import AuthError, ExpiredError, Identity
from turnwire.auth.jwks import KeySet
from turnwire.auth.settings import Auth
from turnwire.errors import SetupError

# For an issuer whose clock is ahead. Expiry gets no such grace.
_CLOCK_SKEW = 60
_LONGEST_SUBJECT = 255

_PROBLEMS = {
    jwt.InvalidAudienceError: "is for another audience",
    jwt.InvalidIssuerError: "is from another issuer",
    jwt.ImmatureSignatureError: "is not valid yet",
}


class JwtVerifier:
    """The key decides the algorithm. What a token says about it is only checked against that."""

    def __init__(self, auth: Auth) -> None:
        self._auth = auth
        self._key_set = KeySet(auth.jwks_url) if auth.jwks_url else None
        self._secrets: list[tuple[Any, str]] = [(secret, "HS256") for secret in auth.jwt_secrets]
        for secret, algorithm in self._secrets:
            try:
                jwt.get_algorithm_by_name(algorithm).prepare_key(secret)
            except jwt.InvalidKeyError:
                raise SetupError("the JWT secret is a public or private key: use a JWKS") from None

    async def start(self) -> None:
        if self._key_set:
            await self._key_set.start()

    async def aclose(self) -> None:
        if self._key_set:
            await self._key_set.aclose()

    async def verify(self, token: str) -> Identity:
        try:
            claims = self._decode(token, await self._keys_for(token))
            # They are stored with the turn, so what cannot be stored is refused here.
            msgspec.msgpack.encode(claims)
            subject, expires_at = claims["sub"], float(claims["exp"])
        except jwt.ExpiredSignatureError:
            raise ExpiredError from None
        except jwt.MissingRequiredClaimError as error:
            raise AuthError(f"the token has no `{error.claim}` claim") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            problem = _PROBLEMS.get(type(error), "is not valid")  # type: ignore[arg-type]
            raise AuthError(f"the token {problem}") from None
        if expires_at <= time.time():
            raise ExpiredError
        if not (0 < len(subject) <= _LONGEST_SUBJECT and subject.isprintable()):
            raise AuthError(f"the token's `sub` must be 1 to {_LONGEST_SUBJECT} printable letters")
        return Identity(f"{self._auth.jwt_issuer}#{subject}", claims, expires_at)

    async def _keys_for(self, token: str) -> list[tuple[Any, str]]:
        if self._key_set is None:
            return self._secrets
        keys = await self._key_set.find(jwt.get_unverified_header(token).get("kid"))
        return [(key.key, key.algorithm_name) for key in keys]

    def _decode(self, token: str, keys: list[tuple[Any, str]]) -> dict[str, Any]:
        for key, algorithm in keys:
            try:
                return jwt.decode(
                    token,
                    key,
                    [algorithm],
                    issuer=self._auth.jwt_issuer,
                    audience=self._auth.jwt_audience,
                    leeway=_CLOCK_SKEW,
                    options={"require": ["exp", "sub"]},
                )
            except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                continue
        raise jwt.InvalidSignatureError
