"""What the model and the clients get of a result or an error."""

import dataclasses
import datetime
import decimal
import enum
import json
import uuid
from collections import deque, namedtuple
from types import MappingProxyType, SimpleNamespace

import msgspec
import pydantic
import pytest

from tests.scrubbing.samples import KEYS, chars
from turnwire.scrubbing import (
    REDACTED,
    SUMMARY_LIMIT,
    Presented,
    Secrets,
    SummaryPolicy,
    present_error,
    present_result,
)

OWN = "own-" + chars(12)
KEY = KEYS["openai"]


def present(result, secrets=None, max_chars=100_000, **policy):
    return present_result(result, secrets or Secrets([OWN]), SummaryPolicy(**policy), max_chars)


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (" as it is\n", " as it is\n"),
        (0, "0"),
        (False, "false"),
        ([], "[]"),
        ({"city": "Zürich 東京"}, '{"city":"Zürich 東京"}'),
        ([float("nan"), float("inf"), 1.5], "[null,null,1.5]"),
        ({1: 1, None: 2, (1, "a"): 3, Colour.RED: 4}, r'{"1":1,"null":2,"[1,\"a\"]":3,"red":4}'),
        ([b"caf\xc3\xa9", bytearray(b"\xff")], r'["café","\\xff"]'),
        (datetime.datetime(2026, 1, 2, 3, 4, tzinfo=datetime.UTC), '"2026-01-02T03:04:00+00:00"'),
        ([decimal.Decimal("1.10"), uuid.UUID(int=0)], f'["1.10","{uuid.UUID(int=0)}"]'),
        (({1}, deque([2]), MappingProxyType({"a": 3})), '[[1],[2],{"a":3}]'),
        ("lone \ud83d, pair \ud83d\ude00", "lone \ufffd, pair 😀"),
        ({"\udc00": "\ud83d"}, '{"\ufffd":"\ufffd"}'),
    ],
    ids=ascii,
)
def test_a_string_is_itself_and_anything_else_is_json(result, text):
    assert present(result) == Presented(text, text)


@pytest.mark.parametrize("result", [None, "", " \n\t\u3000"])
def test_nothing_to_show_is_no_summary(result):
    assert present(result).summary is None


@pytest.mark.parametrize(
    "login",
    [
        dataclasses.make_dataclass("Login", ["user", "password"]),
        pydantic.create_model("Login", user=str, password=str),
        msgspec.defstruct("Login", ["user", "password"]),
        namedtuple("Login", "user password"),
    ],
    ids=["dataclass", "pydantic", "msgspec", "namedtuple"],
)
def test_records_keep_their_field_names(login):
    assert present([login(user="ann", password="pw")]) == Presented(
        '[{"user":"ann","password":"pw"}]', f'[{{"user":"ann","password":"{REDACTED}"}}]'
    )


@pytest.mark.parametrize(
    "result",
    [KEY.encode(), {KEY: 1}, SimpleNamespace(a=KEY), {KEY}],
    ids=lambda value: type(value).__name__,
)
def test_no_kind_of_value_carries_a_key_through(result):
    shown = present(result)
    assert shown.summary == shown.for_model.replace(KEY, REDACTED) != shown.for_model


def test_cycles_are_cut_and_shared_parts_are_not():
    shared = [1]
    value = {"a": shared, "b": shared}
    value["self"] = value
    assert present(value).summary == '{"a":[1],"b":[1],"self":"[circular]"}'

    nodes = [[] for _ in range(40)]
    for node in nodes:
        node.extend(nodes)
    assert len(json.loads(present(nodes[0]).for_model)) == 40


def test_deep_nesting_is_cut():
    value = {"password": "hunter2"}
    for _ in range(100_000):
        value = [value]
    assert present(value).summary == "[" * 100 + '"[too deep]"' + "]" * 100
    text = "[" * 100_000 + '{"password": "hunter2"}' + "]" * 100_000
    assert Secrets().scrub(text) == text.replace("hunter2", REDACTED)


def test_a_summary_is_cut_by_code_points():
    assert present("😀" * SUMMARY_LIMIT).summary == "😀" * 500
    assert present("😀" * (SUMMARY_LIMIT + 1)).summary == "😀" * 499 + "…"


def test_scrubbing_comes_before_each_cut():
    for padding in range(480, 500):
        assert "sk-" not in present("x" * padding + " " + KEY).summary
    for limit in range(1, 140):
        for_model = present("x" * 60 + OWN + "y" * 100, max_chars=limit).for_model
        assert "own" not in for_model
        assert len(for_model) == limit


def test_the_cut_for_the_model_is_marked():
    assert present("x" * 1000, max_chars=100).for_model.endswith(
        "x\n[truncated: the whole has 1000 characters]"
    )


def test_the_model_gets_the_real_result_less_own_keys():
    assert present(f"{KEY} {OWN}") == Presented(f"{KEY} {REDACTED}", f"{REDACTED} {REDACTED}")


@pytest.mark.parametrize(
    "policy", [{}, {"fields": ["id"]}, {"summarizer": len}], ids=["all", "fields", "summarizer"]
)
def test_a_credential_outside_the_summary_is_remembered(policy):
    secrets = Secrets()
    present({"id": 1, "filler": "x" * 1000, "note": KEY}, secrets, **policy)
    assert secrets.take_learned() == [KEY]


def test_revealed_secrets_are_shown_and_may_be_repeated():
    secrets = Secrets([OWN])
    assert present(f"{KEY} {OWN}", secrets, reveal_secrets=True).summary == f"{KEY} {REDACTED}"
    assert secrets.scrub_json({"token": KEY}, reveal=True) == f'{{"token":"{KEY}"}}'
    assert secrets.redact(KEY) == KEY


ORDER = {"id": 7, "note": None, "token": "t0ken", "items": [{"sku": "a", "cost": 1}], "a.b": 2}


@pytest.mark.parametrize(
    ("result", "fields", "summary"),
    [
        (ORDER, ["id", "note", "missing"], '{"id":7,"note":null}'),
        (ORDER, ["items.sku", "a.b"], '{"items":[{"sku":"a"}],"a.b":2}'),
        (ORDER, ["token"], f'{{"token":"{REDACTED}"}}'),
        ([ORDER, "text", ORDER], ["id"], '[{"id":7},{"id":7}]'),
        (json.dumps(ORDER), ["id"], '{"id":7}'),
        ([], ["id"], "[]"),
        (ORDER, ["sku"], None),
        (ORDER, [], None),
        ("private text", ["id"], None),
        ("[" * 700 + "1" * 5000 + "]" * 700, ["id"], None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_summary_shows_only_the_named_fields(result, fields, summary):
    assert present(result, fields=fields) == Presented(present(result).for_model, summary)


def test_a_summarizer_is_scrubbed_and_cut():
    result = {"password": "hunter2hunter2"}
    summary = present(result, summarizer=lambda r: f"{r['password']} {KEY} " + "x" * 600).summary
    assert summary == f"{REDACTED} {REDACTED} ".ljust(499, "x") + "…"
    assert present(result, summarizer=lambda _: None).summary is None


def test_a_failing_summarizer_shows_nothing_and_logs_no_key(caplog):
    assert present(KEY, summarizer=float) == Presented(KEY, None)
    assert "ValueError" in caplog.text
    assert KEY not in caplog.text


class Unprintable(Exception):
    def __str__(self):
        raise TypeError


@pytest.mark.parametrize(
    ("error", "deliberate", "for_model", "summary"),
    [
        (f"bad {KEY}", False, f"bad {REDACTED}", f"bad {REDACTED}"),
        (ValueError(f"bad {OWN} \ud83d"), True, f"bad {REDACTED} \ufffd", f"bad {REDACTED} \ufffd"),
        (OSError(f"bad {KEY}"), False, f"OSError: bad {REDACTED}", "OSError"),
        (ExceptionGroup("", [OSError("a")]), False, "ExceptionGroup: OSError: a", "ExceptionGroup"),
        (ValueError(" "), True, "ValueError", "ValueError"),
        (Unprintable(), False, "Unprintable", "Unprintable"),
        ("x" * 600, False, "x" * 600, "x" * 499 + "…"),
    ],
    ids=["text", "deliberate", "unexpected", "group", "blank", "unprintable", "long"],
)
def test_only_a_deliberate_error_is_quoted_to_clients(error, deliberate, for_model, summary):
    shown = present_error(error, Secrets([OWN]), 1000, deliberate=deliberate)
    assert shown == Presented(for_model, summary)
