"""What the model and the clients are shown of a tool's result or failure."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from turnwire.scrubbing.json_text import is_json, parse
from turnwire.scrubbing.secrets import Secrets
from turnwire.scrubbing.serializing import to_json, to_plain

SUMMARY_LIMIT = 500
"""The most code points in a summary, its closing ellipsis included."""

logger = logging.getLogger("turnwire")


@dataclass(frozen=True, slots=True)
class SummaryPolicy:
    fields: Collection[str] | None = None
    """The only fields that a summary may show. `customer.name` names a nested one."""
    summarizer: Callable[[Any], object] | None = None
    """Gets the result and returns what to show in its place. It overrides `fields`."""
    reveal_secrets: bool = False


@dataclass(frozen=True, slots=True)
class Presented:
    for_model: str
    summary: str | None
    """None when there is nothing to show, and never blank."""


def present_result(
    result: object, secrets: Secrets, policy: SummaryPolicy, max_chars: int
) -> Presented:
    """The model gets the real result less the server's own keys; the summary is scrubbed."""
    scrub = secrets.hide_own_keys if policy.reveal_secrets else secrets.scrub
    text = _as_text(result)
    # Also when the summary shows less: the model sees it all, and may repeat any of it.
    shown = scrub(text)
    if result is not None and (policy.summarizer or policy.fields is not None):
        shown = scrub(_chosen_text(result, secrets, policy))
    return Presented(_cut_for_model(secrets.hide_own_keys(text), max_chars), _summary(shown))


def present_error(
    error: BaseException | str, secrets: Secrets, max_chars: int, *, deliberate: bool = False
) -> Presented:
    """Only a str or a `deliberate` error is quoted to clients: others may expose internals."""
    kind = "Error" if isinstance(error, str) else type(error).__name__
    message = secrets.scrub(_message(error))
    if not message.strip():
        return Presented(kind, _summary(kind))
    if deliberate or isinstance(error, str):
        return Presented(_cut_for_model(message, max_chars), _summary(message))
    return Presented(_cut_for_model(f"{kind}: {message}", max_chars), _summary(kind))


def _message(error: BaseException | str) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(f"{type(inner).__name__}: {_message(inner)}" for inner in error.exceptions)
    try:
        return str(error)
    except Exception:  # its own __str__ is broken, and the failure must still be reported
        return ""


def _as_text(result: object) -> str:
    if result is None:
        return ""
    return str.__str__(result) if isinstance(result, str) else to_json(result)


def _chosen_text(result: object, secrets: Secrets, policy: SummaryPolicy) -> str:
    if policy.summarizer:
        try:
            return _as_text(policy.summarizer(result))
        except Exception as error:
            # The tool did succeed, and its whole result is not ours to show.
            cause = present_error(error, secrets, SUMMARY_LIMIT).for_model
            logger.warning("A summarizer failed, so its result has no summary: %r", cause)
            return ""
    data = parse(result) if isinstance(result, str) and is_json(result) else result
    paths = [field.split(".") for field in policy.fields or ()]
    return _as_text(_select(to_plain(data), paths))


def _select(data: Any, paths: list[list[str]]) -> Any:
    """The parts of `data` that the paths name, or None. A list stands for each of its items."""
    if [] in paths:
        return data
    if isinstance(data, list):
        items = [item for item in (_select(item, paths) for item in data) if item is not None]
        return items if items or not data else None
    if not isinstance(data, dict):
        return None
    chosen = {}
    for key, value in data.items():
        parts = key.split(".")
        rests = [path[len(parts) :] for path in paths if path[: len(parts)] == parts]
        if rests and ((inner := _select(value, rests)) is not None or [] in rests):
            chosen[key] = inner
    return chosen or None


def _summary(text: str) -> str | None:
    if not text or text.isspace():
        return None
    return text if len(text) <= SUMMARY_LIMIT else text[: SUMMARY_LIMIT - 1] + "…"


def _cut_for_model(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    mark = f"\n[truncated: the whole has {len(text)} characters]"
    if len(mark) >= max_chars:
        mark = "…"
    return text[: max_chars - len(mark)] + mark
