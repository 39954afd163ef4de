"""Finds the values that stand under secret-like names, in JSON and in any other text."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from turnwire.scrubbing import values
from turnwire.scrubbing.names import Secrecy, secrecy_of
from turnwire.scrubbing.spans import QUOTED_REDACTED, REDACTED, Span

# The field that holds the secret in {"name": "DB_PASSWORD", "value": ...}.
VALUE_CLUE = "value"

_LOOK_BACK = 80
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

# A quote, perhaps escaped because this is JSON inside a string that was cut or is part of a line.
_Q = r"""(?:\\{0,7}["'])"""
_GAP = r"(?:\s|\\{1,4}[nrt]){0,80}+"
_STRING = r"""(?:"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')"""
_OTHER_FIELDS = (
    r"""(?:["']\w{1,32}["']: ?(?:"[^"\\]{0,200}+"|'[^'\\]{0,200}+'|[\w.]{1,32}+),\s*+){0,4}?"""
)
_LABEL = "(?i:name|key|field|header|variable|label)"

_REST_OF_NAME = re.compile(r"[\w.-]{0,64}+", re.ASCII)
_ASSIGNS = re.compile(
    rf"\]?(?:(?P<quote>{_Q})\]?\s{{0,80}}+|(?:`|\*\*)?[ \t]{{0,40}}+)"
    r"(?P<sign>: ?(?:str|string) ?=|=>|:=|=(?!=)|:(?!:|//))(?:\*\* )?"
    rf"(?(quote){_GAP}|[ \t]{{0,80}}+)"
)
_VALUE_FOLLOWS = re.compile(
    rf"{_Q}?,?{_GAP}{_OTHER_FIELDS}{_Q}?(?:Parameter|Option)?[vV]alue{_Q}? ?[:=]\s{{0,80}}+"
)
_LABEL_PRECEDES = re.compile(rf"{_LABEL}{_Q}? ?[:=] ?{_Q}?[\w/ ]*$")
_LABEL_FOLLOWS = re.compile(
    rf"{_Q}?,?{_GAP}{_OTHER_FIELDS}{_Q}?{_LABEL}{_Q}? ?[:=] ?{_Q}?([\w./-]{{1,80}}+)"
)
_SECOND_OF_PAIR = re.compile(rf"""["'],\s{{0,80}}+(?=b?{_STRING}\s{{0,80}}+[\])])""")
_FIRST_OF_PAIR = re.compile(r"""[\[(]\s*b?["']$""")
_AFTER_FLAG = re.compile(r"""(?: |["'], ?(?=["']))(?!["']?-)""")
_ELEMENT = re.compile(r"(?: [^<>]{0,100}+)?>(?:<!\[CDATA\[)?([^<]*?)(?:\]\]>)?</")

_OPENING_QUOTE = re.compile(r"""(?:[bru]|Secret\w{0,5}\()?(\\{0,7})("{3}|'{3}|["'`])""")
_NUMBER = re.compile(r"-?\d[\d.eE+-]*+(?=\s*+(?:[,}\]]|$))")
_OPENING_BRACKET = re.compile(r"""[\[{]\s*+(?:\\*+["']|[\[\]{}])|\[\d++[,\]]""")
_NESTED_PART = re.compile(rf"(?P<string>{_STRING})(?P<key>\s*+:)?|(?P<open>[\[{{])|[\]}}]|\\.")
_BLOCK_HEADER = re.compile(r"[|>][+-]?\r?\n( ++)")

_LINE = re.compile(r"(?:[^\s\\]|\\(?![nr])|[ \t]++(?![#\s]|$))*+")
_HEADER_VALUE = re.compile(r"""(?:[^\r\n\\"']|="[^"\r\n]*+"|(?<==)"[^"\r\n]*+")*+""")
_QUERY_VALUE = re.compile(r"""[^\s&#"'<>\\)]*+""")
# Ends at a space, or at punctuation that is followed by one, or by the next `name=`.
_WORD = re.compile(
    r"""(?i:(?:bearer|basic|token) )?
    (?: \$?\{\{[^{}\n]{1,80}\}\} | \$?\{[^{}\n]{1,80}\} | \$\([^()\n]{1,80}\) | <[\w -]{1,60}>
    | \[\w{1,20}\] | [^\s,;&"'`<\\)\]}.] | \\(?![nrt"'\\]) | <(?!/|br)
    | [,;&"'`)\]}.](?![,;&"'`)\]}.>]{0,8}+(?:\s|\\|$)
        |[\w.-]{1,40}+(?:[ ]\w{1,20}+)?=|["']\w{1,40}+["']:)
    )*+""",
    re.VERBOSE,
)
_CODE = re.compile(
    r"[A-Za-z_][A-Za-z_.]*+(?:\d*+[(\[<](?:[\"'a-z_)]|[A-Z_]{4}|$).*)|[a-z_]++(?:\.[A-Za-z_]++)++"
)
_VARIABLE = re.compile(r"[a-z_][A-Za-z_]*|[A-Z_]+")
_MORE_WORDS = re.compile(r" [A-Za-z]++(?!\w*+[=:])")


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
        end = self._done = _end(_REST_OF_NAME, text, clue)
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
        if link := _ASSIGNS.match(text, end):
            start = link.end()
            if (spans := self._delimited(name, start, secrecy, bool(link["quote"]))) is not None:
                return spans
            if in_query:
                return self._undelimited(name, start, _QUERY_VALUE, secrecy)
            return self._bare(name, lead, link, secrecy)
        if (link := _VALUE_FOLLOWS.match(text, end)) and _LABEL_PRECEDES.search(lead):
            return self._any_value(name, link.end(), secrecy)
        if name.startswith("--") and (link := _AFTER_FLAG.match(text, end)):
            return self._any_value(name, link.end(), min(secrecy, Secrecy.LIKELY))
        if _FIRST_OF_PAIR.search(lead) and (link := _SECOND_OF_PAIR.match(text, end)):
            # A list of two field names looks the same as a name with its value.
            spans = self._any_value(name, link.end(), min(secrecy, Secrecy.LIKELY))
            return [span for span in spans if not _is_field(text[span.start : span.end])]
        if lead.endswith(("<", ":")) and (element := _ELEMENT.match(text, end)):
            return self._judge(name, element[1], *element.span(1), secrecy)
        return []

    def _value_before_label(self, end: int) -> list[Span]:
        link = _ASSIGNS.match(self._text, end)
        quoted = link and self._quoted(link.end())
        label = quoted and _LABEL_FOLLOWS.match(self._text, quoted[2])
        if not (quoted and label and (secrecy := secrecy_of(label[1]))):
            return []
        return self._judge(label[1], *quoted, secrecy)

    def _any_value(self, name: str, start: int, secrecy: Secrecy) -> list[Span]:
        spans = self._delimited(name, start, secrecy, self._in_json)
        return self._undelimited(name, start, _WORD, secrecy) if spans is None else spans

    def _delimited(self, name: str, start: int, secrecy: Secrecy, typed: bool) -> list[Span] | None:
        """A string, list or object, or a number where the syntax is `typed`. None if it is not."""
        text = self._text
        if quoted := self._quoted(start):
            return self._judge(name, *quoted, secrecy)
        if _OPENING_BRACKET.match(text, start) or (self._in_json and text[start] == "["):
            return list(self._nested(start, secrecy))
        if typed and (number := _NUMBER.match(text, start)):
            spans = self._judge(name, number[0], *number.span(), secrecy)
            return [span._replace(replacement=QUOTED_REDACTED) for span in spans]
        return [] if self._in_json else None

    def _quoted(self, position: int) -> tuple[str, int, int] | None:
        """The value of the string that opens here, and where its content starts and ends."""
        opening = _OPENING_QUOTE.match(self._text, position)
        if not opening:
            return None
        escapes, quote = opening.groups()
        start = opening.end()
        if escapes:
            content = rf"(?:[^\\\n]++|(?!{re.escape(escapes)}{quote})\\++.?)*+"
        elif len(quote) == 3:
            content = rf"(?:(?!{quote})(?s:.))*+"
        else:
            content = rf"(?:[^{quote}\\\n]++|\\.?)*+"
        end = _end(re.compile(content), self._text, start)
        value = self._text[start:end]
        for _ in range(len(escapes).bit_length() + 1):
            value = _unescape(value)
        return value, start, end

    def _nested(self, start: int, secrecy: Secrecy) -> Iterator[Span]:
        """Hides a list or object whole under a certain name, and else its generated strings."""
        if start < self._nested_done[secrecy]:
            return
        text, end, depth, filled = self._text, len(self._text), 0, False
        for part in _NESTED_PART.finditer(text, start):
            if part["string"] and not part["key"]:
                value = _unescape(part["string"][1:-1])
                listed = secrecy is Secrecy.CERTAIN and depth == 1 and text[start] == "["
                if (listed and not _is_field(value)) or _is_random(value):
                    yield Span(part.start() + 1, part.end() - 1, values.credentials_in(value))
            elif part["open"]:
                depth += 1
            elif part[0] in "]}" and (depth := depth - 1) == 0:
                end = part.end()
                break
        self._nested_done[secrecy] = end
        filled = bool(text[start + 1 : end - 1].strip())
        if secrecy is Secrecy.CERTAIN and filled:
            yield Span(start, end, replacement=QUOTED_REDACTED)

    def _bare(self, name: str, lead: str, link: re.Match[str], secrecy: Secrecy) -> list[Span]:
        """A value without quotes, whose end depends on the syntax that it seems to be in."""
        text, start, sign = self._text, link.end(), link["sign"]
        if secrecy is Secrecy.POSSIBLE:
            return self._undelimited(name, start, _WORD, secrecy)
        if block := _BLOCK_HEADER.match(text, start):
            lines = re.compile(rf".*+(?:\s*?\n {{{min(len(block[1]), 64)}}}.*+)*+")
            return self._undelimited(name, block.end(), lines, secrecy)
        if sign == ":" and name.lower().endswith(("cookie", "authorization")):
            return self._undelimited(name, start, _HEADER_VALUE, secrecy)
        if (
            link[0].startswith("= ")
            and _end(_WORD, text, start) > text.find("=", start, start + 40) > 0
        ):
            return []  # an empty value, then the next pair
        end = _end(_WORD, text, start)
        word = text[start:end]
        is_setting = name.isupper() and link[0] == "="
        if not is_setting and (_CODE.fullmatch(word) or _is_variable(word, text[end : end + 1])):
            self._done = end
            return []
        starts_line = lead.rstrip(" \t")[-1:] in ("", "\n") and not link["quote"]
        if starts_line and link[0] != "=" and _MORE_WORDS.match(text, end):
            if values.is_plain_word(word):
                return self._undelimited(name, start, _LINE, secrecy)
        elif sign == ":" and values.is_plain_word(word) and _MORE_WORDS.match(text, end):
            return []  # a sentence goes on
        if not is_setting and _VARIABLE.fullmatch(word) and " " in link[0] and _is_field(word):
            spans = self._undelimited(name, start, _WORD, secrecy)
            return [span._replace(credentials=()) for span in spans]
        return self._undelimited(name, start, _WORD, secrecy)

    def _undelimited(
        self, name: str, start: int, extent: re.Pattern[str], secrecy: Secrecy
    ) -> list[Span]:
        # A value that may be let through is searched again, so only so much of it is read.
        limit = start + 512 if secrecy is Secrecy.POSSIBLE else len(self._text)
        match = extent.match(self._text, start, limit)
        if not match or values.is_prose(match[0]):
            return []
        if match.end() == limit:
            match = extent.match(self._text, start) if values.looks_generated(match[0]) else match
        return self._judge(name, match[0], *match.span(), secrecy) if match else []

    def _judge(self, name: str, value: str, start: int, end: int, secrecy: Secrecy) -> list[Span]:
        if not _is_secret(name, value, secrecy):
            return []
        self._done = end
        doubtful = secrecy is Secrecy.LIKELY and values.is_plain_word(value)
        echoes_name = _letters(value[:100]) == _letters(name) and value[-1].isalpha()
        credentials = () if doubtful or echoes_name else values.credentials_in(value)
        return [Span(start, end, credentials, REDACTED)]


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
    """Whether this reads as the name of a field or variable, rather than as its value."""
    return values.is_plain_word(value) or (
        len(value) < 40 and bool(_VARIABLE.fullmatch(value)) and not values.looks_generated(value)
    )


def _is_variable(word: str, following: str) -> bool:
    """As in `connect(password=db_password)`."""
    return following in (",", ")", ";") and _is_field(word) and bool(secrecy_of(word))


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text)).lower()


def _unescape(content: str) -> str:
    if "\\" in content:
        with suppress(ValueError):
            return str(json.loads('"' + content.replace("\\'", "'") + '"'))
        with suppress(ValueError):
            return str(json.loads(f'"{content}"'))
    return content


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
