"""Finds the values that stand under secret-like names, in JSON and in any other text."""

import re
from collections.abc import Iterator

from turnwire.scrubbing import syntax, values
from turnwire.scrubbing.names import Secrecy, secrecy_of
from turnwire.scrubbing.spans import QUOTED_REDACTED, Span

# The field that holds the secret in {"name": "DB_PASSWORD", "value": ...}.
VALUE_CLUE = "value"

_LOOK_BACK = 80
# A value that is let through is searched again, so only its beginning is read to decide.
_DECIDING = 301
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."


class NamedValues:
    """Reads one text from left to right, clue by clue.

    In a valid JSON document (`in_json`), only a name that ends a string counts. What follows such
    a name is whole tokens, so the spans keep the document valid.
    """

    def __init__(self, text: str, *, in_json: bool) -> None:
        self._text = text
        self._in_json = in_json
        self._done = 0
        self._nested_done = dict.fromkeys(Secrecy, 0)

    def find(self, clue: int) -> list[Span]:
        if clue < self._done:
            return []
        text = self._text
        end = self._done = syntax.end_of(syntax.REST_OF_NAME, text, clue)
        if self._in_json and not text.startswith(('"', ']"'), end):
            return []
        before = text[max(0, clue - _LOOK_BACK) : clue]
        lead = before.rstrip(_NAME_CHARACTERS)
        name = before[len(lead) :] + text[clue:end]
        if name.lower() == VALUE_CLUE:
            return self._value_before_label(end)
        if lead.endswith(" ") and name.lower() in ("key", "token", "code"):
            name = lead[:-1].rpartition(" ")[2][-20:] + " " + name  # as in "API key"
        in_query = lead.endswith(("?", "&", "&amp;", "\\u0026")) or name.startswith("u0026")
        secrecy = secrecy_of(name, in_query)
        return self._after_name(name, lead, end, secrecy, in_query) if secrecy else []

    def _after_name(
        self, name: str, lead: str, end: int, secrecy: Secrecy, in_query: bool
    ) -> list[Span]:
        text = self._text
        if link := syntax.ASSIGNS.match(text, end):
            start = link.end()
            if (spans := self._delimited(name, start, secrecy, bool(link["quote"]))) is not None:
                return spans
            if in_query:
                return self._undelimited(name, start, syntax.QUERY_VALUE, secrecy)
            return self._bare(name, lead, link, secrecy)
        if (link := syntax.VALUE_FOLLOWS.match(text, end)) and syntax.LABEL_PRECEDES.search(lead):
            return self._any_value(name, link.end(), secrecy)
        if name.startswith("--") and (link := syntax.AFTER_FLAG.match(text, end)):
            return self._any_value(name, link.end(), min(secrecy, Secrecy.LIKELY))
        if syntax.FIRST_OF_PAIR.search(lead) and (link := syntax.SECOND_OF_PAIR.match(text, end)):
            # A list of two field names looks the same as a name with its value.
            spans = self._any_value(name, link.end(), min(secrecy, Secrecy.LIKELY))
            return [span for span in spans if not _is_field(text[span.start : span.end])]
        if lead.endswith(("<", ":")) and (element := syntax.ELEMENT.match(text, end)):
            return self._judge(name, element[1], *element.span(1), secrecy)
        return []

    def _value_before_label(self, end: int) -> list[Span]:
        link = syntax.ASSIGNS.match(self._text, end)
        quoted = link and syntax.quoted(self._text, link.end())
        label = quoted and syntax.LABEL_FOLLOWS.match(self._text, quoted[2])
        if not (quoted and label and (secrecy := secrecy_of(label[1]))):
            return []
        return self._judge(label[1], *quoted, secrecy)

    def _any_value(self, name: str, start: int, secrecy: Secrecy) -> list[Span]:
        spans = self._delimited(name, start, secrecy, self._in_json)
        return self._undelimited(name, start, syntax.WORD, secrecy) if spans is None else spans

    def _delimited(self, name: str, start: int, secrecy: Secrecy, typed: bool) -> list[Span] | None:
        """A string, list or object, or a number where the syntax is `typed`. None if it is not."""
        text = self._text
        if quoted := syntax.quoted(text, start):
            return self._judge(name, *quoted, secrecy)
        if syntax.OPENING_BRACKET.match(text, start) or (
            self._in_json and text.startswith(("[", "{"), start)
        ):
            return list(self._nested(start, secrecy))
        if typed and (number := syntax.NUMBER.match(text, start)):
            spans = self._judge(name, number[0], *number.span(), secrecy)
            return [span._replace(replacement=QUOTED_REDACTED) for span in spans]
        return [] if self._in_json else None

    def _nested(self, start: int, secrecy: Secrecy) -> Iterator[Span]:
        """Hides a list or object whole under a certain name, and else its generated strings."""
        if start < self._nested_done[secrecy]:
            return
        text, end, depth = self._text, len(self._text), 0
        for part in syntax.NESTED_PART.finditer(text, start):
            if part["string"] and not part["key"]:
                value = syntax.unescape(part["string"][1:-1])
                listed = secrecy is Secrecy.CERTAIN and depth == 1 and text[start] == "["
                if (listed and not _is_field(value)) or _is_random(value):
                    yield Span(part.start() + 1, part.end() - 1, values.credentials_in(value))
            elif part["open"]:
                depth += 1
            elif part[0] in "]}" and (depth := depth - 1) == 0:
                end = part.end()
                break
        self._nested_done[secrecy] = end
        if secrecy is Secrecy.CERTAIN and text[start + 1 : end - 1].strip():
            yield Span(start, end, replacement=QUOTED_REDACTED)

    def _bare(self, name: str, lead: str, link: re.Match[str], secrecy: Secrecy) -> list[Span]:
        """A value without quotes, whose end depends on the syntax that it seems to be in."""
        text, start, sign = self._text, link.end(), link[0]
        if secrecy is Secrecy.POSSIBLE:
            return self._undelimited(name, start, syntax.WORD, secrecy)
        if block := syntax.BLOCK_HEADER.match(text, start):
            return self._undelimited(name, block.end(), syntax.block(len(block[1])), secrecy)
        if name.lower().endswith(("cookie", "authorization")) and syntax.HEADER.match(text, start):
            return self._undelimited(name, start, syntax.HEADER, secrecy)
        if sign == "= " and syntax.NEXT_PAIR.match(text, start):
            return []
        end = syntax.end_of(syntax.WORD, text, start, start + _DECIDING)
        word = text[start:end]
        if sign == "=" and name.isupper():  # an environment variable
            return self._undelimited(name, start, syntax.WORD, secrecy)
        if syntax.is_code(word, readily=secrecy is Secrecy.LIKELY and " =" in sign):
            return []
        if sign != "=" and values.is_plain_word(word) and syntax.MORE_WORDS.match(text, end):
            starts_line = lead.rstrip(" \t")[-1:] in ("", "\n")
            if starts_line and (passphrase := self._undelimited(name, start, syntax.LINE, secrecy)):
                return passphrase
            if secrecy is Secrecy.LIKELY:
                return []
            return _unremembered(self._undelimited(name, start, syntax.WORD, secrecy))
        spans = self._undelimited(name, start, syntax.WORD, secrecy)
        in_program = " =" in sign or syntax.AFTER_ARGUMENT.match(text, end)
        return _unremembered(spans) if in_program and syntax.is_symbol(word) else spans

    def _undelimited(
        self, name: str, start: int, extent: re.Pattern[str], secrecy: Secrecy
    ) -> list[Span]:
        text = self._text
        beginning = text[start : syntax.end_of(extent, text, start, start + _DECIDING)]
        if values.is_prose(beginning) or not _is_secret(name, beginning, secrecy):
            return []
        end = syntax.end_of(extent, text, start)
        return self._accept(name, text[start:end], start, end, secrecy)

    def _judge(self, name: str, value: str, start: int, end: int, secrecy: Secrecy) -> list[Span]:
        secret = _is_secret(name, value, secrecy)
        return self._accept(name, value, start, end, secrecy) if secret else []

    def _accept(self, name: str, value: str, start: int, end: int, secrecy: Secrecy) -> list[Span]:
        self._done = end
        doubtful = secrecy is Secrecy.LIKELY and values.is_plain_word(value)
        echoes_name = _letters(value[:100]) == _letters(name) and value[-1].isalpha()
        credentials = () if doubtful or echoes_name else values.credentials_in(value)
        return [Span(start, end, credentials)]


def _is_secret(name: str, value: str, secrecy: Secrecy) -> bool:
    if secrecy is Secrecy.POSSIBLE:
        # A hash under `key` is an id; under `MAILER_KEY` it is a key.
        return _is_random(value) or (name.isupper() and values.looks_generated(value))
    if values.is_stand_in(value):
        return False
    if secrecy is Secrecy.LIKELY:
        is_count = len(value) < 6 and value.isdigit()
        return not (is_count or values.is_location(value) or values.is_prose(value))
    return True


def _is_random(value: str) -> bool:
    return len(value) >= 24 and values.looks_generated(value) and not values.is_identifier(value)


def _is_field(value: str) -> bool:
    """Whether this reads as the name of a field, rather than as its value."""
    return values.is_plain_word(value) or syntax.is_symbol(value)


def _unremembered(spans: list[Span]) -> list[Span]:
    return [span._replace(credentials=()) for span in spans]


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text)).lower()
