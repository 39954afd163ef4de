"""Finds values that are known to be secret, in a whole text or in a stream."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import quote

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from turnwire.scrubbing.spans import REDACTED, Span, well_formed

_JSON_ESCAPES = (json.JSONEncoder().encode, json.JSONEncoder(ensure_ascii=False).encode)
_NEVER_ESCAPED = re.compile(r"[\w.~-]+", re.ASCII)
_SURROGATE = re.compile("[\ud800-\udfff]")


class KnownValues:
    """A fixed set of values, each as it is and as JSON or a URL would escape it."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = tuple(values)
        self._forms = sorted({form for value in self.values for form in _forms(value)})
        self.longest = max(map(len, self._forms))
        self._automaton = AhoCorasick(
            self._forms,
            MatchKind.LeftmostLongest,
            store_patterns=False,
            implementation=Implementation.ContiguousNFA,
        )

    def find(self, text: str) -> list[Span]:
        matches = self._automaton.find_matches_as_indexes(_encodable(text))
        return [Span(start, end) for _, start, end in matches]

    @cached_property
    def opening(self) -> re.Pattern[str]:
        """Matches wherever a value might begin, judging by three characters at most."""
        first, second, third = (
            re.escape("".join({form[i] for form in self._forms})) for i in range(3)
        )
        return re.compile(rf"[{first}](?=\Z|[{second}](?:\Z|[{third}]))")

    def may_grow(self, text: str) -> bool:
        """Whether more text could make a value of this."""
        index = bisect_right(self._forms, text)
        return index < len(self._forms) and self._forms[index].startswith(text)


class Redactor:
    """Hides known values in a stream. However it is split, the output joins to the same text.

    Nothing is held back but an ending that is the beginning of a known value.
    """

    __slots__ = ("_after_value", "_held", "_known", "_next_opening")

    def __init__(self, known: KnownValues) -> None:
        self._known = known
        self._next_opening = known.opening.search
        self._held = ""
        self._after_value = False

    def feed(self, piece: str) -> str:
        """Returns the text that is now safe to send, which may be none."""
        text = self._held + piece
        opening = self._next_opening(text)
        if opening is None and text:
            self._held = ""
            self._after_value = False
            return text
        # One character can only be held, and "s" ends many words.
        if opening and opening.start() == len(text) - 1:
            return self._release(text, [], len(text) - 1)
        spans = self._known.find(text)
        return self._release(text, spans, self._undecided_from(text, spans))

    def flush(self) -> str:
        """Ends the stream, and returns what was held back."""
        rest = self._release(self._held, self._known.find(self._held), len(self._held))
        self._after_value = False
        return rest

    def _undecided_from(self, text: str, spans: list[Span]) -> int:
        position = max(0, len(text) - self._known.longest)
        while opening := self._next_opening(text, position):
            start = opening.start()
            earlier = bisect_left(spans, (start,))
            position = max(start + 1, spans[earlier - 1].end if earlier else 0)
            inside_value = earlier and spans[earlier - 1].end > start
            if not inside_value and self._known.may_grow(text[start:]):
                return start
        return len(text)

    def _release(self, text: str, spans: list[Span], end: int) -> str:
        output = []
        position = 0
        for span in spans:
            if span.start >= end:
                break
            if span.start > position or not self._after_value:
                output += [text[position : span.start], REDACTED]
            position, self._after_value = span.end, True
        if position < end:
            output.append(text[position:end])
            self._after_value = False
        self._held = text[end:]
        return "".join(output)


def _forms(value: str) -> set[str]:
    if _NEVER_ESCAPED.fullmatch(value):
        return {value}
    value = well_formed(value)
    forms = {value, quote(value, safe="")}
    for _ in range(2):  # the second time for JSON inside a string of JSON
        forms |= {escape(form)[1:-1] for form in forms for escape in _JSON_ESCAPES}
    return forms | {json.dumps(value)[1:-1].replace("/", "\\/")}


def _encodable(text: str) -> str:
    """The automaton takes no surrogates. A noncharacter keeps their place and matches nothing."""
    return text if text.isascii() else _SURROGATE.sub("\uffff", text)
