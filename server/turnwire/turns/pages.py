"""Page sizes and page tokens."""

import base64
import struct
from hashlib import sha256

import msgspec

from turnwire.turns.refusals import invalid

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 1000

_POSITION = struct.Struct(">qq")


def page_size(asked: int) -> int:
    if asked < 0:
        raise invalid("page_size", "must not be negative")
    return min(asked or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)


def make_token(listing: object, major: int, minor: int = 0) -> str:
    """A position in one listing. Its checksum catches mistakes; the token grants nothing."""
    position = _POSITION.pack(major, minor)
    checksum = sha256(position + msgspec.msgpack.encode(listing, order="sorted")).digest()[:8]
    return base64.urlsafe_b64encode(position + checksum).decode()


def read_token(listing: object, token: str) -> tuple[int, int] | None:
    if not token:
        return None
    try:
        major, minor = _POSITION.unpack_from(base64.urlsafe_b64decode(token))
        if make_token(listing, major, minor) == token:
            return major, minor
    except (ValueError, struct.error):
        pass
    raise invalid("page_token", "is not the next_page_token of a request like this one")
