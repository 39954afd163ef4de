"""Finds the secrets in the server's settings, so that scrubbing knows them."""

import os
import re
from os import PathLike
from urllib.parse import unquote

_URL_PASSWORD = re.compile(r"^\w+://[^:/@]*:([^@]+)@|[?&](?:ssl)?password=([^&]+)")
_SECRET_HEADER = re.compile(r"auth|key|token|secret|password|team", re.IGNORECASE)
_OTLP_HEADERS = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")
# A development database's password is also a word that users and models write.
_EVERYDAY_WORDS = {"postgres", "postgresql", "turnwire", "password"}


def store_passwords(store: str | PathLike[str]) -> set[str]:
    written = [first or second for first, second in _URL_PASSWORD.findall(str(store))]
    passwords = {*written, *map(unquote, written), os.environ.get("PGPASSWORD", "")}
    return passwords - _EVERYDAY_WORDS - {""}


def exporter_keys() -> set[str]:
    """The credentials among the headers that go to a collector, without `Basic` or `Bearer`."""
    keys = set()
    for variable in _OTLP_HEADERS:
        for header in os.environ.get(variable, "").split(","):
            name, _, value = header.partition("=")
            if _SECRET_HEADER.search(name):
                keys.update(unquote(value).split()[-1:])
    return keys
