"""The server's log: on stderr, with only the start of a record in a line's first column."""

import json
import logging
import sys
import time
from collections.abc import Callable, Sequence

from turnwire.agents.places import PLACE
from turnwire.cli.text import one_line, printable
from turnwire.models.specs import keys_in_environment
from turnwire.scrubbing import Secrets

_IDS = ("session_id", "turn_id", "tool")


class Formatter(logging.Formatter):
    """Hides the server's own keys, whichever library or tool wrote the record."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self.own_keys: Callable[[], Sequence[str]] = keys_in_environment
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        seconds = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        when = f"{seconds}.{int(record.msecs):03}Z"
        message = Secrets(self.own_keys()).hide_own_keys(super().format(record)).rstrip("\n")
        if not self._as_json:
            # Further lines are indented, so that no text can pose as another record.
            body = printable(message).replace("\n", "\n  | ")
            return f"{when} {record.levelname} {one_line(record.name)}: {body}"
        place = PLACE.get()
        return json.dumps(
            {"time": when, "level": record.levelname, "logger": record.name, "message": message}
            | (place.ids() if place else {})
            | {name: str(getattr(record, name)) for name in _IDS if hasattr(record, name)}
        )


def log_to_stderr(level: str, log_format: str) -> Formatter:
    """`level` is for turnwire alone: other libraries' debug logs can quote headers."""
    as_json = log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(formatter := Formatter(as_json=as_json))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("turnwire").setLevel(level.upper())
    logging.captureWarnings(True)
    return formatter
