"""Every limit that an operator can set, with its default."""

from dataclasses import dataclass, field, fields
from typing import Any

from turnwire.errors import SetupError

MIB = 1024 * 1024

# Room for the ids, times and attachment names that share a frame with one large value.
FRAME_MARGIN = 64 * 1024


def _limit(default: float, meaning: str, *, may_be_zero: bool = False) -> Any:
    return field(default=default, metadata={"help": meaning, "may_be_zero": may_be_zero})


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Each field is also a flag of `turnwire serve` and a `TURNWIRE_*` variable."""

    max_message_bytes: int = _limit(MIB, "The largest message from a user.")
    max_request_bytes: int = _limit(20 * MIB, "The largest request, with history and attachments.")
    max_tool_result_chars: int = _limit(100_000, "The most of a tool's result that a model gets.")
    max_card_bytes: int = _limit(MIB, "The largest card or progress message from a tool.")
    max_output_bytes: int = _limit(16 * MIB, "The most that one turn may write.")
    max_frame_bytes: int = _limit(3 * MIB, "The largest frame or page sent to a client.")
    max_running_turns: int = _limit(2000, "The most turns that run at once.")
    max_turns_per_caller: int = _limit(
        500, "The most turns, running or queued, of one authenticated caller."
    )
    max_streams_per_caller: int = _limit(1000, "The most open streams of one authenticated caller.")
    max_calls_per_second: int = _limit(500, "The most calls a second by one authenticated caller.")
    max_threads_per_tool: int = _limit(256, "The most threads that one sync tool may hold.")
    max_loop_lag: float = _limit(
        0.25,
        "Seconds of lasting event-loop lag at which new turns are refused. 0 refuses none.",
        may_be_zero=True,
    )
    max_start_wait: float = _limit(
        1.0,
        "Seconds of lasting wait to be served at which new turns are refused. 0 refuses none.",
        may_be_zero=True,
    )
    max_queued_requests: int = _limit(32, "The most requests that wait for one busy session.")
    tool_timeout: float = _limit(120.0, "Seconds for a tool that sets no timeout of its own.")
    model_timeout: float = _limit(300.0, "Seconds that a model may stay silent.")
    turn_timeout: float = _limit(1800.0, "Seconds for a whole turn.")
    heartbeat_interval: float = _limit(15.0, "Seconds between heartbeats on a quiet stream.")
    shutdown_grace: float = _limit(
        20.0, "Seconds that running turns get after SIGTERM.", may_be_zero=True
    )
    lease_seconds: float = _limit(
        6.0, "Seconds after which a silent replica's turns are taken over."
    )
    retention_days: float = _limit(
        0.0, "Days after which an idle session is erased. 0 keeps them all.", may_be_zero=True
    )

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if limit.metadata["may_be_zero"]:
                if not value >= 0:
                    raise SetupError(f"{limit.name} must be 0 or more, not {value}")
            elif not value > 0:
                raise SetupError(f"{limit.name} must be more than 0, not {value}")
        largest = max(self.max_message_bytes, self.max_card_bytes, MIB) + FRAME_MARGIN
        if self.max_frame_bytes < largest:
            raise SetupError(
                f"max_frame_bytes must be at least {largest}, so that any one event fits a frame"
            )
