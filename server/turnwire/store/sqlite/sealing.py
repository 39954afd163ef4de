"""Encrypts each session with a secret of its own, so that erasing the secret erases the session.

Overwriting its rows would not do: when SQLite rebalances a page, it can leave copies of rows in the
page's unused space. The secrets are in the same file, so this does not protect a live session.
"""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from turnwire.store.errors import StoreError

SECRET_BYTES = 16
_NONCE_BYTES = 12


class Seal:
    __slots__ = ("_cipher",)

    def __init__(self, secret: bytes) -> None:
        self._cipher = AESGCM(secret)

    def close(self, data: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, data, None)

    def open(self, sealed: bytes) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            raise StoreError("a row is damaged") from None
