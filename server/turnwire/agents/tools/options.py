"""The options that a tool of any kind takes."""

import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypedDict

from turnwire.errors import SetupError
from turnwire.scrubbing import SummaryPolicy

Summarizer = Callable[[Any], object]

# What every provider accepts.
TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class ToolOptions(TypedDict, total=False):
    name: str
    """The function's name by default."""
    description: str
    """Its docstring by default."""
    timeout: float
    """Seconds. The server's `tool_timeout` by default."""
    idempotent: bool
    """Whether a call that was running when its server died may be run again."""
    approval: bool | Callable[..., bool | Awaitable[bool]]
    """Whether a call waits for the client's approval. A predicate names the arguments it wants."""
    summary_fields: Sequence[str]
    """The only fields of its result that `result_summary` may show."""
    summarizer: Summarizer
    """Makes `result_summary` from its result."""
    reveal_secrets: bool
    """Leaves credentials in `result_summary`, to hand them out on purpose."""


def summary_policy(
    fields: Sequence[str] | None, summarizer: Summarizer | None
) -> SummaryPolicy | None:
    """None if neither is set."""
    if isinstance(fields, str):
        raise SetupError(f"summary_fields must be a list of names, such as [{fields!r}]")
    if summarizer is not None and inspect.iscoroutinefunction(summarizer):
        raise SetupError("a summarizer must be a plain function, not an async one")
    if fields is not None and summarizer is not None:
        raise SetupError("give summary_fields or a summarizer, not both")
    return None if fields is None and summarizer is None else SummaryPolicy(fields, summarizer)
