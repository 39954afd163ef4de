"""Turns whatever a tool returns into valid JSON text."""

import dataclasses
import datetime
import enum
import json
import math
from collections.abc import Collection, Mapping
from typing import Any

from turnwire.scrubbing.spans import well_formed

MAX_DEPTH = 100
TOO_DEEP = "[too deep]"
CIRCULAR = "[circular]"

# Python refuses to print integers of over 4,300 digits.
_MAX_INT_BITS = 14_000

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def to_json(value: object) -> str:
    return well_formed(_encode(to_plain(value)))


def to_plain(value: object) -> Any:
    """The value as dicts, lists and scalars that JSON can hold."""
    return _Flattener().flatten(value, 0)


class _Flattener:
    def __init__(self) -> None:
        # Holds the objects too, so that no id is reused while it is listed.
        self._entered: dict[int, object] = {}
        self._cycles = 0

    def flatten(self, value: object, depth: int) -> Any:
        if value is None or type(value) is str:
            return value
        if isinstance(value, int):
            return value if value.bit_length() < _MAX_INT_BITS else hex(value)
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if depth == MAX_DEPTH:
            return TOO_DEEP
        if id(value) in self._entered:
            self._cycles += 1
            return CIRCULAR
        self._entered[id(value)] = value
        cycles = self._cycles
        plain = self._open(value, depth + 1)
        # A member of a cycle stays listed: a graph has exponentially many paths through it.
        if cycles == self._cycles:
            del self._entered[id(value)]
        return plain

    def _open(self, value: object, depth: int) -> Any:
        if isinstance(value, dict | Mapping):
            return {self._key(key, depth): self.flatten(item, depth) for key, item in value.items()}
        if type(value) is list or type(value) is tuple:
            return [self.flatten(item, depth) for item in value]
        return self.flatten(_simpler(value), depth)

    def _key(self, key: object, depth: int) -> str:
        plain = self.flatten(key, depth)
        return plain if isinstance(plain, str) else _encode(plain)


def _simpler(value: Any) -> object:
    """One step towards plain data. Field names are kept, because they mark secrets."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        # Not base64, which would carry a credential past the scrubber.
        return str(value, "utf-8", "backslashreplace")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, type):
        return repr(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if names := getattr(value, "__struct_fields__", None) or getattr(value, "_fields", None):
        return {name: getattr(value, name) for name in names}  # msgspec, named tuples
    if hasattr(value, "model_dump"):  # pydantic
        return value.model_dump()
    if hasattr(value, "tolist"):  # numpy, array
        return value.tolist()
    if isinstance(value, Collection):
        return list(value)
    return str(value)
