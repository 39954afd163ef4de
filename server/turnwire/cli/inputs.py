"""Reads the parts of a request that come from files and from stdin."""

import json
import sys
from pathlib import Path, PurePath
from urllib.parse import unquote, urlsplit

import msgspec

from turnwire import v1
from turnwire.cli.files import decode, read_bytes, read_text
from turnwire.errors import SetupError
from turnwire.limits import MIB

# The server's own limits are lower, and unknown here. This one stops `yes | turnwire chat`.
_READ_LIMIT = 256 * MIB

_MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".pdf": "application/pdf",
}


def piped_message() -> str:
    data = sys.stdin.buffer.read(_READ_LIMIT + 1)
    if len(data) > _READ_LIMIT:
        raise SetupError(f"stdin is over the limit of {_READ_LIMIT:,} bytes")
    return decode(data, "stdin")


def as_json(typed: str) -> str:
    """What a person typed, as JSON: as it stands if it is JSON, and otherwise as a string."""
    try:
        msgspec.json.decode(typed)
    except (ValueError, RecursionError):
        return json.dumps(typed)
    return typed


def schema(path: Path) -> str:
    text = read_text(path, "--output-schema", _READ_LIMIT)
    # An empty one would mean "no schema" to the server, which checks everything else.
    if not text:
        raise SetupError(f"--output-schema: {path} is empty")
    return text


def attachment(given: str) -> v1.Attachment:
    media_type, _, source = given.partition("=")
    if media_type not in _MEDIA_TYPES.values():
        media_type, source = "", given
    is_url = source.lower().startswith(("http://", "https://"))
    try:
        path = PurePath(unquote(urlsplit(source).path) if is_url else source)
    except ValueError as error:
        raise SetupError(f"--attach: bad URL: {error}") from None
    media_type = media_type or _MEDIA_TYPES.get(path.suffix.lower(), "")
    if not media_type:
        raise SetupError(
            f"--attach: {path.name!r} ends in none of {', '.join(_MEDIA_TYPES)}. If it is one of "
            "those, put its type first, as in image/png=NAME"
        )
    if is_url:
        return v1.Attachment(media_type=media_type, name=path.name, url=source)
    data = read_bytes(Path(source), "--attach", _READ_LIMIT)
    return v1.Attachment(media_type=media_type, name=path.name, data=data)
