"""One HTTP/1.1 response, which is collected as it comes and read when it suits the reader.

aiohttp makes and keeps the connections. Its own responses run a dozen Python calls and wake a task
for every token, so a response borrows the socket and has httptools parse what arrives.
"""

import asyncio
import zlib
from collections.abc import Callable
from typing import cast

import aiohttp
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

_MOST_AT_ONCE = 128 * 1024
# With this much unread, the socket is left alone. It is generous because uvloop drops what a paused
# TLS connection has received if the server closes it without saying so.
_MOST_UNREAD = 4 * 1024 * 1024
_MOST_HEADER_BYTES = 128 * 1024
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Response(asyncio.Protocol):
    def __init__(self, connection: aiohttp.connector.Connection, head: bytes, body: bytes) -> None:
        """Sends the request. The connection goes back to its pool when the response is whole."""
        if (transport := connection.transport) is None or transport.is_closing():
            connection.close()
            raise aiohttp.ServerDisconnectedError
        self.status = 0
        """It is 0 until all the headers are here."""
        self.ended = False
        """No more will come."""
        self.error: Exception | None = None
        """Why it ended before it was whole."""
        self.has_more = False
        """The last `take` left some of what had come."""
        self.on_unread: Callable[[], None] = _nothing
        """Called when there comes to be something to take."""
        self._connection = connection
        self._transport = transport
        self._lender = cast(asyncio.Protocol, transport.get_protocol())
        self._waiter: asyncio.Future[None] | None = None
        self._headers: dict[bytes, bytes] = {}
        self._unread = bytearray()
        self._bytes_since_body = 0
        self._paused = False
        self._reusable = False
        self._inflater: zlib._Decompress | None = None
        self.on_body = self._unread.extend
        self._parser = HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        transport.set_protocol(self)
        transport.writelines((head, body))

    @property
    def headers(self) -> dict[str, str]:
        """By their lower-case names."""
        return {
            name.decode("latin-1"): value.decode("latin-1") for name, value in self._headers.items()
        }

    def take(self) -> bytes:
        """The next part of the body, as far as it has come."""
        unread = self._unread
        data = bytes(unread[:_MOST_AT_ONCE])
        used = len(data)
        if self._inflater is not None:
            data = self._inflater.decompress(data, _MOST_AT_ONCE)
            used -= 0 if self._inflater.eof else len(self._inflater.unconsumed_tail)
        del unread[:used]
        self.has_more = bool(unread) or len(data) == _MOST_AT_ONCE
        if self._paused and not (unread or self.ended):
            self._paused = False
            self._transport.resume_reading()
        return data

    def news(self) -> asyncio.Future[None]:
        """Resolves when the headers are here, when much is unread, at the end, or on `wake`."""
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        if self.ended or self.has_more or len(self._unread) >= _MOST_AT_ONCE:
            loop.call_soon(self.wake)
        return self._waiter

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def hang_up(self, error: Exception | None = None) -> None:
        if not self.ended:
            self.error = error
            self._give_back(keep=False)

    def _give_back(self, *, keep: bool) -> None:
        self.ended = True
        # It refers back to this response, which would leave both to the cycle collector.
        del self._parser
        if not self._transport.is_closing():
            self._transport.set_protocol(self._lender)
        if keep:
            self._transport.resume_reading()
            self._connection.release()
        else:
            self._transport.abort()
            self._connection.close()
        self.wake()

    # What the socket reports.

    def data_received(self, data: bytes) -> None:
        if self.ended:
            return
        before = len(self._unread)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self._reusable = False
            if not self.ended:
                self.hang_up(aiohttp.ClientPayloadError(f"its answer is not HTTP: {error}"))
                return
        if self.ended:
            # A server can refuse a request before it has been sent all of it.
            self._give_back(keep=self._reusable and not self._transport.get_write_buffer_size())
            return
        if (unread := len(self._unread)) == before:
            self._count_headers(len(data))
            return
        self._bytes_since_body = 0
        if unread >= _MOST_AT_ONCE:
            self.wake()
            if unread >= _MOST_UNREAD:
                self._paused = True
                self._transport.pause_reading()
        elif not before:
            self.on_unread()

    def connection_lost(self, error: Exception | None) -> None:
        self._lender.connection_lost(error)
        if not self.status:
            self.hang_up(aiohttp.ServerDisconnectedError())
        elif error or self._headers.keys() & {b"content-length", b"transfer-encoding"}:
            self.hang_up(aiohttp.ClientPayloadError("the connection broke during the reply"))
        else:
            self.hang_up()

    def _count_headers(self, size: int) -> None:
        """They can follow the body too."""
        self._bytes_since_body += size
        if self._bytes_since_body > _MOST_HEADER_BYTES:
            self.hang_up(aiohttp.ClientPayloadError("its headers have no end"))

    # What the parser reports.

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.ended:
            raise ValueError("a second response came")
        self._headers[name.lower()] = value.strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200 and not self.status:
            self.status = status
            if self._headers.get(b"content-encoding", b"").lower() in (b"gzip", b"deflate"):
                self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            self.wake()

    def on_message_complete(self) -> None:
        if self.status:
            self._reusable = not self.ended and self._parser.should_keep_alive()
            self.ended = True


def _nothing() -> None:
    return None
