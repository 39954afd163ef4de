"""Searches JSON text, and JSON inside its strings, in a way that keeps it valid."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from math import inf

from turnwire.scrubbing.spans import QUOTED_REDACTED, Span

Finder = Callable[[str], Iterable[Span]]
Search = Callable[[str, Finder, Finder | None], list[Span]]

# Every level is searched anew, so a bound keeps the time linear. What lies deeper is hidden.
MAX_LEVELS = 12

_SHORTEST_FIND = 6

_OPENING = re.compile(r'\s*+[{\["]')
_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")
_decode = json.JSONDecoder(parse_int=len, parse_float=len).decode


def is_json(text: str) -> bool:
    """Whether the text is one JSON object, array or string."""
    if not _OPENING.match(text):
        return False
    try:
        _decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def may_conceal(text: str) -> bool:
    """Whether the text has escapes that could keep a plain search from seeing something."""
    return "\\" in text and any(escape in text for escape in ("\\u", "\\/", "\\\\"))


def parse(text: str) -> object:
    """The data in a text that `is_json`. An integer too long for Python becomes infinite."""
    return json.loads(text, parse_int=lambda digits: int(digits) if len(digits) < 4000 else inf)


def search(text: str, in_text: Finder, in_json: Finder | None = None, level: int = 0) -> list[Span]:
    """Runs `in_text` on plain text, or goes into it with `search_json`."""
    if not is_json(text):
        return list(in_text(text))
    if level == MAX_LEVELS:
        return [Span(0, len(text))]
    return search_json(text, in_text, in_json, level)


def search_json(
    text: str, in_text: Finder, in_json: Finder | None = None, level: int = 0
) -> list[Span]:
    """Runs `in_json` on a valid document, and `in_text` on each decoded string and number."""
    spans = list(in_json(text)) if in_json else []
    for scalar in _SCALAR.finditer(text):
        token = scalar[0]
        if len(token) < _SHORTEST_FIND:
            continue
        if token[0] != '"':
            if any(in_text(token)):
                spans.append(Span(*scalar.span(), replacement=QUOTED_REDACTED))
            continue
        content = _decode(token) if "\\" in token else token[1:-1]
        if inner := search(content, in_text, in_json, level + 1):
            spans += _lift(inner, token[1:-1], scalar.start() + 1)
    return spans


def _lift(spans: list[Span], escaped: str, offset: int) -> Iterator[Span]:
    """Moves spans from a decoded string to where its `escaped` form stands in the document."""
    positions: list[int] = []
    shifts = [0]
    for escape in _ESCAPE.finditer(escaped):
        positions.append(escape.start() - shifts[-1])
        shifts.append(shifts[-1] + len(escape[0]) - 1)
    for start, end, credentials, replacement in spans:
        yield Span(
            offset + start + shifts[bisect_left(positions, start)],
            offset + end + shifts[bisect_left(positions, end)],
            credentials,
            json.dumps(replacement)[1:-1],
        )
