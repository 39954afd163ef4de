"""An issuer's public keys, kept current."""

import asyncio
import logging
import time
from contextlib import suppress

import aiohttp
import jwt
import msgspec
from yarl import URL

from turnwire.addresses import is_loopback
from turnwire.errors import SetupError
from turnwire.proxies import proxy_for

logger = logging.getLogger(__name__)

ALGORITHMS = {
    "EdDSA",
    *(kind + bits for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")),
}
REFRESH_SECONDS = 300.0
# Anybody can send a token with an unknown key id, and must not flood the issuer that way.
COOLDOWN_SECONDS = 10.0
_FETCH_TIMEOUT = aiohttp.ClientTimeout(total=5)
_LARGEST_DOCUMENT = 1024 * 1024


class _Document(msgspec.Struct):
    keys: list[dict[str, object]]


class KeySet:
    """While the issuer cannot be reached, the keys that it last gave stay in use."""

    def __init__(self, url: str) -> None:
        try:
            self._url = URL(url)
        except ValueError:
            self._url = URL()
        local = self._url.scheme == "http" and is_loopback(self._url.host or "")
        if not (local or (self._url.scheme == "https" and self._url.host)):
            raise SetupError("the JWKS URL must begin with https://, unless it is on loopback")
        self._keys: list[jwt.PyJWK] = []
        self._next_lookup = 0.0
        self._looking_up = asyncio.Lock()

    async def start(self) -> None:
        await self._fetch()
        self._refresher = asyncio.create_task(self._keep_fresh())

    async def aclose(self) -> None:
        self._refresher.cancel()
        await asyncio.wait([self._refresher])

    async def find(self, key_id: str | None) -> list[jwt.PyJWK]:
        """The keys that a token with this `kid` may have been signed by."""
        if not self._matching(key_id):
            async with self._looking_up:
                if not self._matching(key_id) and time.monotonic() >= self._next_lookup:
                    self._next_lookup = time.monotonic() + COOLDOWN_SECONDS
                    await self._refresh()
        return self._matching(key_id)

    def _matching(self, key_id: str | None) -> list[jwt.PyJWK]:
        return [key for key in self._keys if key_id in (None, key.key_id)]

    async def _keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            await self._refresh()

    async def _refresh(self) -> None:
        try:
            await self._fetch()
        except SetupError as error:
            logger.warning("%s; the keys from before stay in use", error)

    async def _fetch(self) -> None:
        try:
            self._keys = _signing_keys(await self._download())
        except (aiohttp.ClientError, TimeoutError, ValueError, RecursionError) as error:
            where = self._url.with_user(None).with_query(None)
            cause = str(error) or "it did not answer in time"
            raise SetupError(f"cannot use the JWKS at {where}: {cause}") from None

    async def _download(self) -> bytes:
        async with (
            aiohttp.ClientSession(timeout=_FETCH_TIMEOUT, proxy=proxy_for(self._url)) as session,
            session.get(self._url, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise ValueError(f"it answered with status {response.status}")
            body = b""
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _LARGEST_DOCUMENT:
                    raise ValueError(f"it is larger than {_LARGEST_DOCUMENT} bytes")
            return body


def _signing_keys(document: bytes) -> list[jwt.PyJWK]:
    keys = []
    for entry in msgspec.json.decode(document.decode("utf-8-sig"), type=_Document).keys:
        # A set may also hold keys for encryption, and kinds that are newer than this code.
        with suppress(jwt.PyJWTError, ValueError, TypeError, KeyError, NotImplementedError):
            key = jwt.PyJWK(entry)
            if key.algorithm_name in ALGORITHMS and key.public_key_use in (None, "sig"):
                keys.append(key)
    if not keys:
        raise ValueError("it holds no public key for signatures")
    return keys
