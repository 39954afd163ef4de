"""What a Claude model takes, going by the version in its name."""

import re
from functools import lru_cache

from msgspec import Struct

_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")


class Traits(Struct, frozen=True):
    max_tokens: int = 32_000
    adaptive_thinking: bool = False
    """Thinking is set by an effort, and not by a budget."""
    output_format: bool = False
    bound_thinking: bool = False
    """A thinking block is refused once anything before it has changed."""


@lru_cache(256)
def traits_of(model: str) -> Traits:
    name = model.lower()
    if "claude" not in name:
        # Other servers that speak this format follow its older form.
        return Traits()
    found = _VERSION.search(name)
    version = (int(found[1]), int(found[2] or 0)) if found else (99, 0)
    return Traits(
        max_tokens=4096 if version < (3, 5) else 8192 if version < (3, 7) else 32_000,
        adaptive_thinking=version >= (4, 6),
        output_format=version >= (4, 5),
        bound_thinking=version >= (5, 0),
    )
