"""Puts what an MCP server and the SDK have to say in the log, without credentials."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from turnwire.scrubbing import Secrets

logger = logging.getLogger("turnwire")

# Those that can quote a URL, or what a server sent.
_SDK_LOGGERS = (
    "client",
    "httpx2",
    "mcp.client.stdio",
    "mcp.client.streamable_http",
    "mcp.shared.jsonrpc_dispatcher",
)
_LINES_KEPT = 10
_LINE_SHOWN = 2000


class ServerLog:
    def __init__(self, description: str, keys: Sequence[str]) -> None:
        # stderr is scrubbed a line at a time, and a key may have several.
        self._keys = [*keys, *(line for key in keys for line in key.splitlines())]
        self.name = f"the MCP server `{self.clean(description)}`"
        self.last_lines: deque[str] = deque(maxlen=_LINES_KEPT)

    def clean(self, text: str) -> str:
        """Scrubbed, on one line, and with no control character."""
        shown = Secrets(self._keys).scrub(text)[:_LINE_SHOWN]
        return shown if shown.isprintable() else repr(shown)[1:-1]

    async def relay(self, stderr: asyncio.StreamReader) -> None:
        """Logs each line under the server's name, until the stream ends."""
        self.last_lines.clear()
        too_long = False
        while not stderr.at_eof():
            try:
                line = await stderr.readuntil()
            except asyncio.IncompleteReadError as end:
                line = end.partial
            except asyncio.LimitOverrunError as overrun:
                # No part is shown, because a cut could fall inside a credential.
                await stderr.readexactly(overrun.consumed)
                too_long = True
                continue
            text = "(a line too long to log)" if too_long else line.decode(errors="replace")
            too_long = False
            if shown := self.clean(text.rstrip()):
                self.last_lines.append(shown)
                logger.info("%s wrote: %s", self.name, shown)

    @contextmanager
    def scrubbing_sdk_logs(self) -> Iterator[None]:
        def scrub(record: logging.LogRecord) -> bool:
            message = record.getMessage()
            if record.exc_info:
                # Parse errors quote both ends of their input, where half a key would go unseen.
                message += f" ({type(record.exc_info[1]).__name__})"
            record.msg, record.args, record.exc_info = self.clean(message), None, None
            return True

        for name in _SDK_LOGGERS:
            logging.getLogger(name).addFilter(scrub)
        try:
            yield
        finally:
            for name in _SDK_LOGGERS:
                logging.getLogger(name).removeFilter(scrub)
