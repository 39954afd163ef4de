"""Judges from a key's name whether its value is a secret."""

import re
from enum import IntEnum
from functools import lru_cache


class Secrecy(IntEnum):
    NONE = 0
    POSSIBLE = 1
    """As `key`: a secret only if the value looks generated."""
    LIKELY = 2
    """As `token`: hidden, but the name has other uses, so a plain word is not remembered."""
    CERTAIN = 3


# Every secret-like name contains one of these.
NAME_CLUES = (
    *("pass", "pwd", "secret", "token", "key", "auth", "cred", "cookie", "bearer", "jwt"),
    *("sess", "sid", "sig", "code", "otp", "phrase", "_pat", "_pw"),
)


def words_in(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# Matched against the name without its separators, so that PGPASSWORD and apiKey both count.
_CERTAIN = re.compile(
    r"""(?: pass(?:word|wd|phrase|code)s? | secrets? | credentials? | (?:seed|recovery)phrase
    | (?:api|access|secret|private|priv|signing|encryption|master|account|auth|client|app
        |application|subscription|licen[cs]e|admin|service|servicerole|session|shared|hmac
        |consumer|deploy|functions|ssh|tls|aes)keys?
    | (?:access|refresh|auth|api|bearer|session|security|secret|private|bot)tokens?
    | (?:recovery|backup)codes? | (?:amz|goog)signature
    )$""",
    re.VERBOSE,
)
_SESSION_COOKIES = words_in("JSESSIONID PHPSESSID ASP.NET_SessionId connect.sid")
_LIKELY_ENDINGS = ("token", "authorization", "cookie")
_LIKELY_WORDS = words_in("pass pwd pw auth creds cookies bearer jwt otp totp")
_POSSIBLE_WORDS = words_in("key keys tokens pat authentication")
_SECRET_WORDS = words_in("password passwd secret token key apikey")

# `password_b64` and `API_KEY_PROD` hold what `password` and `API_KEY` do.
_FORMS = words_in(
    """value val string str text plain plaintext raw b base hex pem json data header hash digest
    encoded encrypted confirm confirmation new old current prod production dev staging test live"""
)
# `secret_name` and `token_url` describe a secret without holding it.
_DESCRIPTIONS = words_in(
    """id ids name names arn ref url uri endpoint path file dir type kind count length size limit
    usage at expiry version prefix hint fingerprint sha etag address field label policy"""
)
# `next_page_token` and `partition_key` open nothing.
_HARMLESS = words_in(
    """page paging pagination next prev previous continuation continue cursor sync delta resume
    scroll start end first last max min per num total input output prompt completion stop eos bos
    pad unk sep cls mask special cancel cancellation idempotency request change lock public pub
    publishable foreign sort partition range hash row cache object s file bucket dedup dedupe
    routing issue project lookup group unique site host"""
)
# These carry a credential in a URL's query, and something else elsewhere.
_IN_QUERY = {
    "sig": Secrecy.CERTAIN,
    "signature": Secrecy.CERTAIN,
    "code": Secrecy.POSSIBLE,
    "sid": Secrecy.POSSIBLE,
}


@lru_cache(maxsize=4096)
def secrecy_of(name: str, in_query: bool = False) -> Secrecy:
    words = [word.lower() for word in _WORD.findall(name)]
    while words and words[-1] in _FORMS:
        words.pop()
    if not words:
        return Secrecy.NONE
    last, joined = words[-1], "".join(words)
    if in_query and last in _IN_QUERY:
        return _IN_QUERY[last]
    if name in _SESSION_COOKIES or _CERTAIN.search(joined):
        return Secrecy.CERTAIN
    if last in _DESCRIPTIONS or _HARMLESS.intersection(words[-2:-1]):
        return Secrecy.NONE
    if joined.endswith(("pagetoken", "nexttoken", "synctoken", "skiptoken", "deltatoken")):
        return Secrecy.NONE
    if last in _LIKELY_WORDS or joined.endswith(_LIKELY_ENDINGS):
        return Secrecy.LIKELY
    if last in _POSSIBLE_WORDS or _SECRET_WORDS.intersection(words):
        return Secrecy.POSSIBLE
    return Secrecy.NONE
