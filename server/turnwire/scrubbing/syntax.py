"""How names are joined to values, and where a value ends, in the formats that tools return.

Every repeat is possessive or bounded, so that no pattern backtracks over a long text.
"""

import json
import re
import sys
from contextlib import suppress
from functools import lru_cache

# Quotes and line breaks may be escaped: JSON inside a log line, or in a string that was cut.
_QUOTE = r"""(?:\\{0,7}["'])"""
_GAP = r"(?:\s|\\{1,4}[nrt]){0,200}+"
_STRING = r"""(?:"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')"""

REST_OF_NAME = re.compile(r"[\w.-]{0,64}+", re.ASCII)

# What leads from the end of a name to its value.
ASSIGNS = re.compile(
    rf"\]?(?:(?P<quote>{_QUOTE})\]?\s*+|(?:`|\*\*)?[ \t]*+)"
    r"(?:: ?(?:str|string) ?=|=>|:=|=(?!=)|:(?!:|//))(?:\*\* )?"
    r"(?(quote)(?:\s|\\{1,4}[nrt])*+|[ \t]*+)"
)
AFTER_FLAG = re.compile(r"""(?: |["'],\s*+(?=["']))(?!["']?-)""")
FIRST_OF_PAIR = re.compile(r"""[\[(]\s*+b?["']$""")
SECOND_OF_PAIR = re.compile(rf"""["'],\s*+(?=b?{_STRING}\s*+[\])])""")
ELEMENT = re.compile(r"(?: [^<>]{0,100}+)?>(?:<!\[CDATA\[)?((?:[^<>\]]|\](?!\]>))*+)(?:\]\]>)?</")

# A name and its value as two fields of one record, in either order.
_LABEL = "(?i:name|key|field|header|variable|label)"
_TO_NEXT_FIELD = (
    rf"{_QUOTE}?,?{_GAP}"
    r"""(?:["']\w{1,32}+["']: ?(?:"[^"\\]{0,200}+"|'[^'\\]{0,200}+'|[\w.]{1,32}+),\s*+){0,4}?"""
    rf"{_QUOTE}?"
)
LABEL_PRECEDES = re.compile(rf"{_LABEL}{_QUOTE}? ?[:=] ?{_QUOTE}?[\w/ ]*+$")
VALUE_FOLLOWS = re.compile(rf"{_TO_NEXT_FIELD}(?:Parameter|Option)?[vV]alue{_QUOTE}? ?[:=]\s*+")
LABEL_FOLLOWS = re.compile(rf"{_TO_NEXT_FIELD}{_LABEL}{_QUOTE}? ?[:=] ?{_QUOTE}?([\w./-]{{1,80}}+)")

# Values with delimiters.
_OPENING_QUOTE = re.compile(r"""(?:[bruf]|Secret\w{0,5}\()?(\\{0,7})("{3}|'{3}|["'`])""")
NUMBER = re.compile(r"-?\d[\d.eE+-]*+(?=\s*+(?:[,}\]]|$))")
OPENING_BRACKET = re.compile(r"""[\[{]\s*+(?:\\*+["']|[\]}])|\[\s*+(?:[\[{]|\d++[,\]])""")
NESTED_PART = re.compile(rf"(?P<string>{_STRING})(?P<key>\s*+:)?|(?P<open>[\[{{])|[\]}}]|\\.")
BLOCK_HEADER = re.compile(
    r"(?:[|>][+-]?|(?=\s++(?=[A-Za-z]*+\d)[\w+/-]{8,}+=*+(?:[\r\n]|$)))\r?\n( ++)"
)

# Values without.
LINE = re.compile(r"(?:[^\s\\]|\\(?![nr])|[ \t]++(?![#\s]|$))*+")
HEADER = re.compile(
    r"""(?=(?:[A-Z][\w-]{1,20}+[ ])?[\w.-]{1,64}+=|[A-Z]\w{1,20}+[ ][\w+/])
    (?:[^\r\n\\"']|(?<==)"[^"\r\n]*+"(?!\w))++""",
    re.VERBOSE,
)
QUERY_VALUE = re.compile(r"""[^\s&#"'<>\\)]*+""")
WORD = re.compile(
    r"""(?i:(?:bearer|basic|token)[ ])?
    (?: [\w=/+:-]++
      # A template's slot may hold spaces.
      | \$?\{\{[^{}\n]{1,80}+\}\} | \$?\{[^{}\n]{1,80}+\} | \$\([^()\n]{1,80}+\)
      | <[\w -]{1,60}+> | \[\w{1,20}+\]
      | [^\s,;&"'`<\\)\]}.] | \\(?![nrt"'\\]) | <(?!/|br)
      # Punctuation belongs to the value, unless a space or the next name follows.
      | [,;&"'`)\]}.]
        (?! [,;&"'`)\]}.>]{0,8}+(?:\s|\\|$) | (?<=[,;&])[\w.-]{1,40}+(?:[ ]\w{1,20}+){0,2}=
          | ["']\w{1,40}+["']: )
    )*+""",
    re.VERBOSE,
)
NEXT_PAIR = re.compile(r"[A-Za-z_]{1,40}+=[^=\s]")
MORE_WORDS = re.compile(r" [A-Za-z]++(?!\w*+[=:])")
AFTER_ARGUMENT = re.compile(r"[,)]|;\s| [=|]")

_CALL = re.compile(r"\(?[\w.]*?[a-z_]{3}[\w.]*+[(\[)][\w.()\[\]{\"'*:,=-]*+$")
_ATTRIBUTE = re.compile(
    r"\(?(?:self|this|cls|os|process|env|var|args|opts|options|req|request|config|settings)\.[\w.]+"
)
_INNOCENT_DIGITS = re.compile(r"\[[\d:-]{1,8}\]?|64|256|[(\[][\"'].*")
_SYMBOL = re.compile(r"_*[A-Za-z][a-z]*+(?:[_.]?[A-Z][a-z]++|[_.][a-z]++)++|[A-Z]++(?:_[A-Z]++)++")


def end_of(pattern: re.Pattern[str], text: str, start: int, limit: int = sys.maxsize) -> int:
    match = pattern.match(text, start, limit)
    return match.end() if match else start


def quoted(text: str, position: int) -> tuple[str, int, int] | None:
    """The value of the string that opens here, and where its content starts and ends."""
    opening = _OPENING_QUOTE.match(text, position)
    if not opening:
        return None
    escapes, quote = opening.groups()
    end = end_of(_content(escapes, quote), text, opening.end())
    value = text[opening.end() : end]
    for _ in range(len(escapes).bit_length() + 1):
        value = unescape(value)
    return value, opening.end(), end


@lru_cache
def _content(escapes: str, quote: str) -> re.Pattern[str]:
    if escapes:
        return re.compile(rf"(?:[^\\\n]++|(?!{re.escape(escapes)}{quote[0]})\\++.?)*+")
    if len(quote) == 3:
        return re.compile(rf"(?:(?!{quote})(?s:.))*+")
    return re.compile(rf"(?:[^{quote}\\\n]++|\\.?)*+")


def block(indent: int) -> re.Pattern[str]:
    """The lines of a YAML block."""
    return re.compile(rf"[^\r\n]*+(?:[\r\n]++ {{{min(indent, 64)}}}[^\r\n]*+)*+")


def unescape(content: str) -> str:
    """The value of a JSON or Python string's content, or the content if it is neither."""
    if "\\" in content:
        for candidate in (content, content.replace("\\'", "'").replace('"', '\\"')):
            with suppress(ValueError):
                return str(json.loads(f'"{candidate}"'))
    return content


def is_code(word: str, *, readily: bool) -> bool:
    """Whether this fetches a secret, as `getpass()` or `self.token` do, instead of being one.

    Digits speak for a password, unless other signs already point to a program (`readily`).
    """
    word = word[:100]
    if _ATTRIBUTE.fullmatch(word):
        return True
    if readily and (is_symbol(word) or any(bracket in word for bracket in "([{<")):
        return True
    return bool(_CALL.match(word)) and not any(map(str.isdigit, _INNOCENT_DIGITS.sub("", word)))


def is_symbol(word: str) -> bool:
    """Several words joined as a program joins them: `db_password`, `ApiToken`, `user.key`."""
    return len(word) < 60 and bool(_SYMBOL.fullmatch(word))
