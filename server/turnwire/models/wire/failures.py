"""Reads any provider's error, and says what sort it is and whether waiting can cure it."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from turnwire.models.base import FailureReason, ModelError
from turnwire.models.wire.codec import decode_leniently

MAX_ERROR_BYTES = 64 * 1024
MAX_MESSAGE_CHARS = 1000


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_BAD_KEY = _any_of(
    r"(incorrect|invalid|valid)[ _](x-)?api[ _-]key", r"api[ _]key[ _](not valid|invalid|expired)"
)
# Not the word "billing": ordinary rate limits link to billing pages.
_NO_CREDIT = _any_of(
    r"insufficient[ _](quota|balance|credits)",
    r"billing_(error|hard_limit|not_active)",
    r"credit balance",
    r"(any|available) credits",
    r"spend(ing)?[ _-](limit|cap)",
    r"(api|monthly|workspace) usage (limit|threshold)",
)
_RATE = _any_of(r"rate[ _]limit", r"per min", r"resource_exhausted", r"too_many_requests")
_OVERFLOW = _any_of(
    r"context_length_exceeded",
    r"exceed_context_size_error",
    r"exceeds? (the )?(available )?context (window|size|limit)",
    r"prompt (is )?too long",
    r"input is too long",
    r"maximum (context|prompt) length",
    r"reduce the length",
    r"input token count",
)
# llama.cpp answers 500 to what a model or its template cannot do.
_UNSUPPORTED = _any_of(r"not support", r"unsupported", r"requires --jinja")
_MODERATED = _any_of(r"moderation", r"flagged")
_RETRY_DELAY = re.compile(r"([\d.]+)s")

# An error inside a stream has no HTTP status, so its type or code stands for one.
_STATUS_OF_LABEL = (
    (_any_of("authentication", "unauthenticated", "invalid_api_key"), 401),
    (_any_of("permission"), 403),
    (_RATE, 429),
    (_any_of("too_large"), 413),
    (_any_of("invalid", "not_found", "bad_?request", "policy", "content_filter"), 400),
)


def http_failure(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    if 300 <= status < 400:
        return ModelError(
            "bad_request",
            f"answered {status}, a redirect, which is never followed: correct the base URL",
        )
    fields = _error_fields(decode_leniently(body) or body.decode(errors="replace"))
    wait = _retry_after(headers)
    error = _classify(status, fields, f"answered {status}", wait)
    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        error.retryable = advice == "true" and error.reason not in ("context", "quota")
    return error


def stream_failure(error: Any) -> ModelError:
    """For an error that came after status 200."""
    fields = _error_fields(error)
    codes = (str(fields.get(name)) for name in ("status_code", "code", "status"))
    stated = (int(code) for code in codes if re.fullmatch(r"[45]\d\d", code))
    labels = _labels(fields)
    implied = (status for pattern, status in _STATUS_OF_LABEL if pattern.search(labels))
    status = next(stated, None) or next(implied, 500)
    return _classify(status, fields, "failed during its reply", None)


def unfinished_stream(stray: bytes, *, had_events: bool) -> ModelError:
    """For a body that ended before its reply did. `stray` is what it held besides events."""
    body = decode_leniently(stray)
    if body and _message(_error_fields(body)):
        return stream_failure(body)
    if stray and not had_events:
        return ModelError("bad_request", "did not answer with an event stream: check the base URL")
    return ModelError("connection", "closed its stream before the reply ended", retryable=True)


def presentable(message: str, keys: Sequence[str]) -> str:
    """One bounded line, less every word that holds a key, a part of one or a masked one."""
    parts = {key[i : i + 8] for key in keys if len(key) >= 4 for i in range(max(len(key) - 7, 1))}
    for key in (key for key in keys if len(key) >= 8):
        for dots in ("..", "…"):
            parts |= {dots + key[-4:], *(key[:length] + dots for length in range(4, 8))}
    # It is cut between words, so that no part of a credential escapes a later scrub.
    words = message[:MAX_MESSAGE_CHARS].split()
    if len(message) > MAX_MESSAGE_CHARS:
        words[-1:] = ["…"]
    shown = " ".join(
        "[REDACTED]" if "***" in word or any(part in word for part in parts) else word
        for word in words
    )
    return shown.encode(errors="replace").decode()


def _classify(status: int, fields: dict[str, Any], what: str, wait: float | None) -> ModelError:
    message = _message(fields)
    signs = f"{_labels(fields)} {message}"
    if wait is None:
        wait = _retry_delay(fields)
    if status == 401 or (status < 500 and _BAD_KEY.search(signs)):
        # The provider's own words are left out: they tend to quote the key.
        return ModelError("key", f"{what}: it did not accept the API key")
    reason, retryable = _reason(status, signs, names_a_wait=wait is not None)
    text = f"{what}: {message}" if message else what
    return ModelError(reason, text, retryable=retryable, retry_after=wait)


def _reason(status: int, signs: str, *, names_a_wait: bool) -> tuple[FailureReason, bool]:
    if status == 402:
        return ("rate", True) if names_a_wait else ("quota", False)
    if _NO_CREDIT.search(signs):
        return "quota", False
    if status == 429:
        # One request that is larger than a minute's allowance never gets through.
        return "rate", "request too large" not in signs.lower()
    if status == 413:
        return ("rate" if _RATE.search(signs) else "context"), False
    if _OVERFLOW.search(signs) and not _RATE.search(signs):
        return "context", False
    if status == 403 and not _MODERATED.search(signs):
        return "key", False
    if status == 407:
        return "connection", False
    if status == 408:
        return "connection", True
    if status == 501 or (status == 500 and _UNSUPPORTED.search(signs)):
        return "bad_request", False
    if status == 409 or status >= 500:
        return "overload", True
    return "bad_request", False


def _error_fields(body: Any) -> dict[str, Any]:
    """Unwraps `[{...}]` and `{"error": ...}`."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body}
    inner = body.get("error")
    return inner if isinstance(inner, dict) else {"message": inner, **body}


def _labels(fields: dict[str, Any]) -> str:
    details = fields.get("details")
    labels = [fields.get("type"), fields.get("code"), fields.get("status")]
    if isinstance(details, dict):
        labels.append(details.get("error_code"))
    return " ".join(label for label in labels if isinstance(label, str))


def _message(fields: dict[str, Any]) -> str:
    message = fields.get("message") or fields.get("detail") or ""
    if isinstance(message, dict):
        message = message.get("detail") or message.get("message") or ""
    if isinstance(message, list):
        # A validation report. Its `input` entries quote the request, so they are left out.
        faults = (fault for fault in message if isinstance(fault, dict))
        message = "; ".join(f"{fault.get('loc', '')} {fault.get('msg', '')}" for fault in faults)
    metadata = fields.get("metadata")
    if isinstance(metadata, dict) and (upstream := metadata.get("raw")):
        message = f"{message}: {upstream}"
    return str(message)[:MAX_ERROR_BYTES].strip()


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    value = headers.get("retry-after", "")
    if (date := parsedate_tz(value)) and date[0] < 9999:
        return max(mktime_tz(date) - time.time(), 0)
    return _number(value)


def _retry_delay(fields: dict[str, Any]) -> float | None:
    """Google gives the wait in the body."""
    details = fields.get("details")
    for detail in details if isinstance(details, list) else ():
        if isinstance(detail, dict) and (m := _RETRY_DELAY.match(str(detail.get("retryDelay")))):
            return _number(m[1])
    return None


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None
