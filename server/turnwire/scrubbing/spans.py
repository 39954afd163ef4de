"""The stretches of a text that are to be hidden."""

from collections.abc import Iterable
from typing import NamedTuple

REDACTED = "[REDACTED]"

# Stands in for a number, list or object, so that JSON stays valid.
QUOTED_REDACTED = f'"{REDACTED}"'


class Span(NamedTuple):
    start: int
    end: int
    credentials: tuple[str, ...] = ()
    """What is worth remembering of it. Doubtful values are hidden, but not listed here."""
    replacement: str = REDACTED


def hide(text: str, spans: Iterable[Span]) -> str:
    """Replaces the spans. Those that touch or overlap become one."""
    parts: list[str] = []
    position = 0
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if span.start > position or not parts:
            parts += text[position : span.start], span.replacement
        position = max(position, span.end)
    parts.append(text[position:])
    return "".join(parts)


def well_formed(text: str) -> str:
    """Joins surrogate pairs and replaces lone halves, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
