"""What one turn knows to be secret, and the ways to hide it."""

import threading
from collections.abc import Iterable
from functools import lru_cache

from turnwire.scrubbing import json_text, values
from turnwire.scrubbing.finding import credentials_in_json, credentials_in_text, has_clue
from turnwire.scrubbing.known import KnownValues, Redactor
from turnwire.scrubbing.serializing import to_json
from turnwire.scrubbing.spans import Span, hide, well_formed


class Secrets:
    """The server's own keys, and the credentials that a session's tools have shown.

    Safe to use from several threads.
    """

    def __init__(self, own_keys: Iterable[str] = (), remembered: Iterable[str] = ()) -> None:
        self._own = _own_keys(tuple(own_keys))
        self._lock = threading.Lock()
        self._learned: list[str] = []
        self._unindexed = [value for value in remembered if len(value) >= values.MIN_REMEMBERED]
        self._seen = set(self._unindexed)
        self._indexes = self._own

    def add_own_keys(self, own_keys: Iterable[str]) -> None:
        """Takes all of the server's keys anew, after a model has joined it in mid-turn."""
        with self._lock:
            if (own := _own_keys(tuple(own_keys))) != self._own:
                self._own = own
                self._unindexed += [value for index in own for value in index.values]

    def scrub(self, text: str) -> str:
        """Hides known values and all that looks like a credential, and learns the latter."""
        return self._scrub(well_formed(text), json_text.search)

    def scrub_json(self, value: object, *, reveal: bool = False) -> str:
        """The value as scrubbed JSON. With `reveal`, only the server's own keys are hidden."""
        text = to_json(value)
        if reveal:
            return hide(text, _known_spans(text, self._own, json_text.search_json))
        return self._scrub(text, json_text.search_json)

    def redact(self, text: str) -> str:
        """Hides known values only: for what a model or a user writes."""
        indexes = self._index(merged=True)
        return hide(text, indexes[0].find(text)) if indexes else text

    def redact_json(self, text: str) -> str:
        """`redact` for valid JSON text, which stays valid."""
        return hide(text, _known_spans(text, self._index(merged=True), json_text.search_json))

    def redactor(self) -> Redactor | None:
        """`redact` for a stream, by what is known now. None when nothing is."""
        indexes = self._index(merged=True)
        return Redactor(indexes[0]) if indexes else None

    def hide_own_keys(self, text: str) -> str:
        text = well_formed(text)
        return hide(text, _known_spans(text, self._own, json_text.search))

    def take_learned(self) -> list[str]:
        """The credentials found since the last call, for the private record."""
        with self._lock:
            learned, self._learned = self._learned, []
        return learned

    def _scrub(self, text: str, search: json_text.Search) -> str:
        spans = []
        if has_clue(text) or json_text.may_conceal(text):
            spans = search(text, credentials_in_text, credentials_in_json)
            self._learn(credential for span in spans for credential in span.credentials)
        return hide(text, spans + _known_spans(text, self._index(merged=False), search))

    def _learn(self, credentials: Iterable[str]) -> None:
        with self._lock:
            for credential in map(well_formed, credentials):
                if credential not in self._seen:
                    self._seen.add(credential)
                    self._unindexed.append(credential)
                    if not self._overlaps_own_key(credential):  # those never reach the store
                        self._learned.append(credential)

    def _overlaps_own_key(self, credential: str) -> bool:
        keys = (key for index in self._own for key in index.values)
        return any(key in credential or credential in key for key in keys)

    def _index(self, *, merged: bool) -> tuple[KnownValues, ...]:
        """Indexes of all that is known, largest first; at most one if `merged`.

        An index cannot grow. Merging only those of similar size keeps the cost of learning
        values one by one near linear.
        """
        with self._lock:
            if self._unindexed or (merged and len(self._indexes) > 1):
                indexes, batch = list(self._indexes), self._unindexed
                while indexes and (merged or len(indexes[-1].values) <= 2 * len(batch)):
                    batch += indexes.pop().values
                self._indexes, self._unindexed = (*indexes, KnownValues(batch)), []
            return self._indexes


def _known_spans(
    text: str, indexes: tuple[KnownValues, ...], search: json_text.Search
) -> list[Span]:
    def find(part: str) -> list[Span]:
        return [span for index in indexes for span in index.find(part)]

    if indexes and (find(text) or json_text.may_conceal(text)):
        return search(text, find, None)
    return []


@lru_cache(maxsize=64)
def _own_keys(keys: tuple[str, ...]) -> tuple[KnownValues, ...]:
    """Leaves out what people type where a local server wants any key, such as "ollama"."""
    real = [
        key
        for key in (values.without_scheme(key.strip()) for key in keys)
        if (len(key) >= values.MIN_REMEMBERED or (len(key) >= 6 and not _one_kind(key)))
        and not values.is_filler(key)
    ]
    return (KnownValues(real),) if real else ()


def _one_kind(key: str) -> bool:
    return key.isdigit() or not any(map(str.isdigit, key))
