"""The server's log: on stderr, with only the start of a record in a line's first column."""

import logging
import time

from turnwire.cli.text import one_line, printable


class LineFormatter(logging.Formatter):
    """Indents all of a record but its first line, so that no text can pose as another record."""

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        header = f"{when}.{int(record.msecs):03}Z {record.levelname} {one_line(record.name)}: "
        return header + printable(super().format(record)).rstrip("\n").replace("\n", "\n  | ")


def log_to_stderr(level: str) -> None:
    """`level` is for turnwire alone: other libraries' debug logs can quote headers."""
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("turnwire").setLevel(level.upper())
    logging.captureWarnings(True)
