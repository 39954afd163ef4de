"""Own keys and remembered credentials, in whole texts and in streams."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, pairwise
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.scrubbing.samples import BASE64, KEYS, chars
from turnwire.scrubbing import REDACTED, Secrets

OWN = "own-" + chars(12)


def stream(secrets, text, cuts):
    redactor = secrets.redactor()
    pieces = [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
    return "".join(map(redactor.feed, pieces)) + redactor.flush()


def test_every_way_of_splitting_a_key_joins_to_the_scrubbed_whole():
    secrets = Secrets(remembered=["sk-a1b2c3"])
    text = "ssk-a1b2c3 sk"
    for count in range(len(text)):
        for cuts in combinations(range(1, len(text)), count):
            assert stream(secrets, text, cuts) == f"s{REDACTED} sk"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.text("ab", min_size=8, max_size=11), min_size=1, max_size=5), st.data())
def test_overlapping_values_stream_as_they_redact(known, data):
    parts = st.sampled_from(known) | st.text("ab é\ud83d", max_size=6)
    text = "".join(data.draw(st.lists(parts, max_size=10)))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    secrets = Secrets(remembered=known)
    whole = secrets.redact(text)
    assert stream(secrets, text, cuts) == whole
    assert not any(value in whole for value in known)


def test_a_long_key_is_one_mark():
    key = chars(3000, BASE64)
    secrets = Secrets(remembered=[key])
    assert stream(secrets, f"({key})", range(0, len(key), 7)) == f"({REDACTED})"
    assert secrets.redact(quote(key, safe="")) == REDACTED


def test_of_a_huge_secret_only_the_beginning_is_kept():
    secrets, value = Secrets(), chars(100_000)
    assert secrets.scrub(f"secret={value}") == f"secret={REDACTED}"
    assert secrets.take_learned() == [value[:8192]]


def test_a_lone_surrogate_streams_as_it_redacts():
    secrets = Secrets()
    text = "password=a\ud83d-1234567"
    secrets.scrub(text)
    for written in text, text.replace("\ud83d", "\ufffd"):
        assert stream(secrets, written, range(len(text))) == secrets.redact(written)


def test_only_the_beginning_of_a_known_value_is_held_back():
    redactor = Secrets(["sk-" + chars(20)]).redactor()
    pieces = ["Ask", "ing", " some", " cats", "", "."]
    assert [redactor.feed(piece) for piece in pieces] == ["A", "sking", " some", " cat", "", "s."]


def test_a_value_is_caught_as_json_and_urls_escape_it():
    value = 'pa"ss\\wö/rd\n1'
    secrets = Secrets(remembered=[value])
    for form in [
        lambda text: json.dumps({"a": text}),
        lambda text: json.dumps({"a": text}, ensure_ascii=False),
        lambda text: json.dumps({"a": json.dumps([text])}),
        lambda text: "https://example.com/?q=" + quote(text, safe="[]"),
    ]:
        assert stream(secrets, form(value), range(len(form(value)))) == form(REDACTED)


def test_redacted_json_stays_valid():
    secrets = Secrets([OWN], ["12345678"])
    text = '{"pin": 12345678, "key": "§", "password": "made-up-1"}'
    assert json.loads(secrets.redact_json(text.replace("§", OWN.replace("-", r"\u002d")))) == {
        "pin": REDACTED,
        "key": REDACTED,
        "password": "made-up-1",
    }


def test_what_a_model_writes_is_scrubbed_of_nothing_else():
    text = f"Set password=hunter2hunter2 and {KEYS['openai']}"
    assert Secrets([OWN]).redact(text) == text


def test_there_is_no_redactor_until_something_is_known():
    secrets = Secrets()
    secrets.scrub("nothing here")
    assert secrets.redactor() is None
    secrets.scrub(KEYS["github"])
    assert stream(secrets, KEYS["github"], [5]) == REDACTED


@pytest.mark.parametrize("key", ["", "x", "ollama", "EMPTY", "not-needed", "anything", "123456"])
def test_a_placeholder_key_leaves_text_alone(key):
    secrets = Secrets([key])
    text = f"Six boxes of {key}"
    assert (secrets.scrub(text), secrets.hide_own_keys(text)) == (text, text)
    assert secrets.redactor() is None


@pytest.mark.parametrize("key", [OWN, "sk-1234", "opensesame", KEYS["groq"] + "!tail"])
def test_an_own_key_is_hidden_everywhere_and_never_stored(key):
    secrets = Secrets([f"Bearer {key}\n"])
    for hide in (secrets.scrub, secrets.redact, secrets.hide_own_keys):
        assert hide(f"x{key}x password={key}") == f"x{REDACTED}x password={REDACTED}"
    assert secrets.scrub_json([key], reveal=True) == f'["{REDACTED}"]'
    secrets.scrub(f"password=prefix-{key} and {key}")
    assert secrets.take_learned() == []


def test_a_credential_is_reported_once_and_known_in_the_next_turn():
    first = Secrets()
    first.scrub(f"{KEYS['groq']} {KEYS['groq']}")
    learned = first.take_learned()
    assert (learned, first.take_learned()) == ([KEYS["groq"]], [])

    second = Secrets(remembered=learned)
    assert second.redact(KEYS["groq"]) == second.scrub(KEYS["groq"]) == REDACTED
    assert second.hide_own_keys(KEYS["groq"]) == KEYS["groq"]
    assert second.take_learned() == []


def test_thousands_of_values_learned_one_by_one_from_several_threads():
    passwords = [chars(20) + "1" for _ in range(5000)]
    secrets = Secrets([OWN])

    def learn_then_meet(password):
        secrets.scrub(f"password={password}")
        return secrets.scrub(f"({password})")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(learn_then_meet, passwords)) == {f"({REDACTED})"}
    assert sorted(secrets.take_learned()) == sorted(passwords)
    assert secrets.redact(" ".join(passwords)) == " ".join([REDACTED] * len(passwords))
