"""Makes text from a model, a tool or a user harmless to a terminal or a log."""

import re

# Controls, Unicode's line breaks, the marks that reorder text, and halves of surrogate pairs.
# Each is replaced by itself, so a sequence that is split over deltas is as harmless as a whole one.
_UNSAFE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[\t\n{_UNSAFE}]")


def _spell_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def printable(text: str) -> str:
    """Keeps newlines and tabs, drops carriage returns, and spells out every other control."""
    return _UNSAFE_IN_TEXT.sub(_spell_out, text.replace("\r", ""))


def one_line(text: str) -> str:
    """Spells out every control, newlines too."""
    return _UNSAFE_IN_LINE.sub(_spell_out, text)


def printable_json(text: str) -> str:
    """Escapes the controls that JSON allows inside a string. The value stays the same."""
    return _UNSAFE_IN_TEXT.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r", ""))
