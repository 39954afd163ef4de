"""Every provider's way of saying what went wrong."""

import time
from email.utils import formatdate

import pytest

from tests.models.support import ask, each_format, failure_of
from tests.support.providers import KEY, ChatProvider, Http
from turnwire.models.wire.failures import MAX_MESSAGE_CHARS
from turnwire.testing import Fail


def error(message, **fields):
    return {"error": {"message": message, **fields}}


async def answer_to(*http):
    async with ChatProvider(Http(*http)) as provider:
        return await failure_of(ask(provider.model()))


GOOGLE_WAIT = {"status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "7s"}]}
CURABLE = [
    (429, error("Rate limit reached. Upgrade at /settings/billing"), "rate"),
    (429, error("Too many tokens: reduce the length of the prompt"), "rate"),
    (429, [error("You exceeded your current quota, check billing", **GOOGLE_WAIT)], "rate"),
    (408, "", "connection"),
    (409, error("Conflict"), "overload"),
    (500, error("Internal", code=500), "overload"),
    (502, "<html>Bad gateway</html>", "overload"),
    (529, {"type": "error", "error": {"type": "overloaded_error"}}, "overload"),
]
INCURABLE = [
    (401, "", "key"),
    (400, {"code": "invalid argument", "error": "Incorrect API key provided: ab***cd"}, "key"),
    (400, [error("API key not valid. Please pass a valid API key.", code=400)], "key"),
    (403, error("This project has no access to the model"), "key"),
    (403, error("Your input was flagged by moderation", code=403), "bad_request"),
    (429, error("You exceeded your current quota", code="insufficient_quota"), "quota"),
    (429, error("This would exceed your monthly spend limit", type="rate_limit_error"), "quota"),
    (400, error("Your credit balance is too low"), "quota"),
    (400, error("You have reached your specified API usage limits"), "quota"),
    (402, error("Payment required", code=402), "quota"),
    (413, error("Limit 6000 tokens per minute (TPM), please reduce the length"), "rate"),
    (429, error("Request too large for gpt on tokens per min"), "rate"),
    (500, error("image input is not supported", code=500), "bad_request"),
    (500, error("tools param requires --jinja flag", code=500), "bad_request"),
    (404, error("No such model"), "bad_request"),
    (422, {"object": "error", "message": {"detail": [{"msg": "Extra inputs"}]}}, "bad_request"),
    (400, error("Too long", code="context_length_exceeded"), "context"),
    (400, error("Your input exceeds the context window of this model"), "context"),
    (400, error("prompt is too long: 201000 tokens > 200000 maximum"), "context"),
    (400, error("input length and `max_tokens` exceed context limit"), "context"),
    (400, error("Too long", type="exceed_context_size_error", code=400), "context"),
    (400, {"object": "error", "message": "Too large for 32768 MAXIMUM CONTEXT LENGTH"}, "context"),
    (400, {"code": "invalid", "error": "This model's maximum prompt length is 131072"}, "context"),
    (400, error("Please reduce the length of the messages"), "context"),
    (400, [error("The input token count (2000000) exceeds the maximum")], "context"),
    (400, {"error": "prompt too long; exceeded max context length"}, "context"),
    (400, error("Provider returned error", metadata={"raw": "prompt is too long"}), "context"),
    (413, error("Request exceeds the maximum size", type="request_too_large"), "context"),
]


@pytest.mark.parametrize(
    ("status", "body", "reason", "retryable"),
    [(*case, True) for case in CURABLE] + [(*case, False) for case in INCURABLE],
)
async def test_an_error_is_typed(status, body, reason, retryable):
    failure = await answer_to(status, body)
    assert (failure.reason, failure.retryable) == (reason, retryable)
    assert str(failure).startswith(f"openai-chat:mock-model answered {status}")


@each_format
@pytest.mark.parametrize("before", [[], ["Hel"]], ids=["as a status", "in the stream"])
async def test_every_format_types_its_errors_alike(provider_type, before):
    reasons = ["key", "quota", "rate", "overload", "context", "bad_request", "connection"]
    async with provider_type(*([*before, Fail(reason)] for reason in reasons)) as provider:
        failures = [await failure_of(ask(provider.model())) for _ in reasons]
    assert [failure.reason for failure in failures] == reasons
    assert [f.reason for f in failures if f.retryable] == ["rate", "overload", "connection"]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "1.5"}, 1.5),
        ({"Retry-After": "9", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": "nan"}, None),
        ({"Retry-After": "-1"}, None),
    ],
)
async def test_retry_after(headers, seconds):
    assert (await answer_to(429, "", headers)).retry_after == seconds


async def test_retry_after_as_a_date_or_in_the_body():
    in_an_hour = {"Retry-After": formatdate(time.time() + 3600, usegmt=True)}
    assert 3500 < (await answer_to(429, "", in_an_hour)).retry_after <= 3600
    assert (await answer_to(429, [error("Wait", **GOOGLE_WAIT)])).retry_after == 7


async def test_headers_can_overrule_the_status():
    assert not (await answer_to(500, "", {"x-should-retry": "false"})).retryable
    assert (await answer_to(400, "", {"x-should-retry": "true"})).retryable
    assert (await answer_to(402, "", {"Retry-After": "2"})).retryable


@pytest.mark.parametrize("status", [400, 401, 403, 500])
@pytest.mark.parametrize("quoted", [KEY, f"'{KEY[:14]}...'", f"mock-****{KEY[-4:]}"])
async def test_no_part_of_the_key_is_quoted(status, quoted):
    message = str(await answer_to(status, error(f"Bad header {quoted} in the request")))
    assert KEY[9:14] not in message
    assert KEY[-4:] not in message


async def test_a_validation_report_does_not_quote_the_request():
    fault = {"loc": ["body", "store"], "msg": "Extra inputs are not permitted", "input": "private"}
    message = str(await answer_to(422, {"detail": [fault]}))
    assert "store" in message
    assert "Extra inputs" in message
    assert "private" not in message


async def test_a_huge_error_becomes_one_short_line():
    message = str(await answer_to(500, "line\r\n" * 1_000_000))
    assert len(message) < MAX_MESSAGE_CHARS + 100
    assert "\n" not in message


@pytest.mark.parametrize("masked", [f"{KEY[:6]}...", f"sk-...{KEY[-4:]}", f"…{KEY[-4:]}"])
async def test_a_key_that_is_shortened_with_dots_is_not_quoted(masked):
    failure = await answer_to(403, error(f"The key {masked} may not use this model..."))
    assert str(failure).endswith("The key [REDACTED] may not use this model...")
