"""Who is calling."""

from typing import Any

from msgspec import Struct

LOCAL = "local"


class Caller(Struct, frozen=True, omit_defaults=True):
    """It is stored with a turn that waits or runs: add fields with defaults, and rename none."""

    owner: str = LOCAL
    """Whose sessions it may use. Everybody is `local` on a server without authentication."""
    claims: dict[str, Any] = {}
    """What its token was verified to say."""
    trace_context: dict[str, str] = {}
    """The call's `traceparent` and `tracestate`."""
