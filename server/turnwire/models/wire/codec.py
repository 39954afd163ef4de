"""JSON, quickly, and leniently where a model has cut a character in half."""

import json
from typing import Any

import msgspec

Json = dict[str, Any]

_encode = msgspec.json.Encoder().encode


def encode(value: Any) -> bytes:
    """Joins the halves of surrogate pairs, and writes U+FFFD for a half that has no other."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        text = json.dumps(value, ensure_ascii=False, default=_as_builtin)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _as_builtin(value: Any) -> Any:
    return (
        json.loads(bytes(value)) if isinstance(value, msgspec.Raw) else msgspec.to_builtins(value)
    )


def decode_leniently(data: bytes | str) -> Any:
    """Takes the lone surrogates and bad UTF-8 that msgspec refuses. None if it is not JSON."""
    try:
        text = data if isinstance(data, str) else data.decode(errors="replace")
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
