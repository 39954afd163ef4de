"""An event loop on which grpc.aio's completions are taken in bulk.

gRPC's polling thread writes one byte to a socket for each finished operation. Its reader on the
loop handles all that have finished, but takes only one byte. So every frame costs the loop a round
of its own, and once a few hundred bytes are unread the socket is full, and new calls wait behind
the frames. Taking all the bytes first removes both.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvloop


class BulkWakeupLoop(uvloop.Loop):
    def add_reader(self, fd: Any, callback: Callable[..., Any], *args: Any) -> None:  # type: ignore[override]
        handler = getattr(callback, "func", None)
        if getattr(handler, "__qualname__", "") != "PollerCompletionQueue._handle_events":
            return super().add_reader(fd, callback, *args)

        def on_readable() -> None:
            # A loop in another thread can take the bytes first.
            with suppress(BlockingIOError):
                fd.recv(4096)
            callback(*args)

        return super().add_reader(fd, on_readable)
