"""Judges from a value's looks whether it is a credential, and what to remember of it."""

import base64
import re
from urllib.parse import unquote

from turnwire.scrubbing.names import words_in

MIN_REMEMBERED = 8
# Of a longer value only the beginning is kept, which bounds what a stream may hold back.
MAX_REMEMBERED = 8192

_STAND_IN = re.compile(
    r"""\[?REDACTED\]? | \[(?:FILTERED|HIDDEN|MASKED)\] | [*•.…\s-]* | <[A-Za-z _-]{1,60}>
    | \$?\{\{[^{}]{1,80}\}\} | \$\{[^{}]{1,80}\} | \{[a-z_.!]{0,40}\}
    | \$\([^()]{1,80}\)
    | (?-i:\$[A-Z_]{1,60} | \$[a-z_]{0,20}(?:pass|password|pwd|secret|token|key)
        | %[A-Z_]{2,60}%) | %(?:\(\w{1,40}\))?s
    | null | none | nil | undefined | true | false""",
    re.VERBOSE | re.IGNORECASE,
)
_EXAMPLE = re.compile(
    r"""(?:sk-)?(?:your|insert|enter|replace)[ _-][a-z _-]+ | [a-z _-]+[ _-]here
    | (?-i:[A-Z_]+_API_KEY) | (?:[a-z]{1,8}[_-]){0,2}(.)\1{5,} | .*(?:\*{3}|\.{3}|…).*""",
    re.VERBOSE | re.IGNORECASE,
)
# What forms, schemas, logs and source code put where a secret would be.
_STATUS_WORDS = words_in(
    """required optional missing invalid incorrect expired revoked unknown disabled enabled hidden
    masked encrypted provided present absent empty unset set valid ok yes no on off changed updated
    accepted rejected denied failed failure error success pending approved granted configured
    unchanged unauthorized forbidden malformed mismatch verified included generated inherit include
    str string int bool boolean bytes text any object number integer varchar secretstr await new
    bearer basic digest oauth negotiate same-origin not-needed not-required n/a"""
)
_GRAMMAR = words_in(
    """the a an is are was were be been must should cannot can not no your you this that to of for
    or and has have does do please too at in if it will with from see use"""
)
# Real as passwords, but also words that a model needs for its answer.
_COMMON_WORDS = words_in(
    """password passwords passphrase secret secrets token credential credentials postgres
    postgresql database username administrator default example placeholder anything whatever
    something changeme localhost development production redacted lm-studio lmstudio api-key api_key
    dummy-key dummy_key no-key-required sk-no-key-required"""
)

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_HEX = re.compile(r"[0-9a-f]+", re.IGNORECASE)
_TOKEN = re.compile(r"[\w+/=.~%:-]{16,}", re.ASCII)
_CHANGE_OF_KIND = re.compile(r"[a-z](?=[A-Z])|[A-Za-z](?=\d)|\d(?=[A-Za-z])")
_SYLLABLES = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z][a-z]{2}")
_EXTENSION = re.compile(r"\.[a-z][a-z\d]{1,4}$")
_PLAIN_WORD = re.compile(r"\s?(?:[^\W\d_][^\W\dA-Z_]{0,13}|[A-Z]{1,13})")
_LOCATION = re.compile(r"(?:https?://|[~.]{0,2}/(?:[a-z.]+|Users)/|[A-Z]:\\|arn:)\S*|/[a-z]+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?")
_SCHEME = re.compile(r"(?:bearer|basic|token|bot|api-?key|key|negotiate|ntlm) +(\S+)", re.I)
_BREAK = re.compile(r"\s++|\\{1,4}[nr]")
_PARAMETER = re.compile(r'(?:^|[;,] ?)([\w.-]+)="?([^\s;,"]+)')
_SESSION_COOKIE = re.compile("session|sid$|auth$", re.IGNORECASE)


def is_stand_in(value: str) -> bool:
    """A mask, a template's slot or a null: there is nothing to hide."""
    return bool(_STAND_IN.fullmatch(without_scheme(value)))


def is_prose(value: str) -> bool:
    """A status such as "expired", or a sentence such as "must be longer"."""
    if len(value) > 300:
        return False
    words = [word.strip(".,!;:()") for word in value.lower().split()]
    if _GRAMMAR.intersection(words):
        return True
    return bool(words) and words[0] in _STATUS_WORDS and all(map(is_plain_word, words[1:]))


def is_plain_word(value: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(value))


def is_location(value: str) -> bool:
    return bool(_LOCATION.fullmatch(value))


def is_identifier(value: str) -> bool:
    """A UUID or a hash, which only a telling name makes a secret."""
    return bool(_UUID.fullmatch(value) or _HEX.fullmatch(value))


def looks_generated(value: str) -> bool:
    """Random text changes between letters, capitals and digits far more often than names do."""
    sample = value[:64]
    if not _TOKEN.fullmatch(sample) or len(_CHANGE_OF_KIND.findall(sample)) * 5 <= len(sample):
        return False
    if sample.isalpha() and len("".join(_SYLLABLES.findall(sample))) * 10 > len(sample) * 7:
        return False
    return not (_UUID.search(value, 0, 200) or _EXTENSION.search(value[-6:]))


def is_filler(value: str) -> bool:
    """A common word, as people type it where any key or password will do."""
    return value.lower() in _COMMON_WORDS or value.lower() in _STATUS_WORDS


def is_ordinary(value: str) -> bool:
    """Whether hiding this wherever it occurs would damage innocent text."""
    return (
        is_filler(value)
        or is_stand_in(value)
        or is_prose(value)
        or (len(value) < 100 and bool(_EXAMPLE.fullmatch(value) or _DATE.fullmatch(value)))
    )


def without_scheme(value: str) -> str:
    scheme = _SCHEME.fullmatch(value)
    return scheme[1] if scheme else value


def basic_password(encoded: str) -> str:
    """The secret half of `user:password` in base64, or "" if the text is something else."""
    try:
        pair = base64.b64decode(encoded, validate=True).decode()
    except ValueError:
        return ""
    user, colon, password = pair.partition(":")
    return (password or user) if colon and pair.isprintable() else ""


def credentials_in(value: str) -> tuple[str, ...]:
    """The secret value, and each part or decoding of it that a model might quote alone."""
    value = value.strip()
    core = without_scheme(value)
    found = [core, unquote(core), basic_password(core)]
    found += filter(looks_generated, _BREAK.split(core))
    for name, part in _PARAMETER.findall(core):
        if looks_generated(part) or _SESSION_COOKIE.search(name):
            found.append(part)
    return tuple(
        credential[:MAX_REMEMBERED]
        for credential in dict.fromkeys(found)
        if len(credential) >= MIN_REMEMBERED
        and not is_ordinary(credential)
        and not is_location(credential)
    )
