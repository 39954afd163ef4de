"""Whatever a tool returns, scrubbing ends, hides the key, and leaves JSON valid."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.scrubbing.samples import KEYS
from turnwire.scrubbing import REDACTED, Secrets

KEY = KEYS["github"]

WORDS = ["password", "token", "key", "name", "value", "--secret", "Cookie", "Bearer ", "://a:"]
MARKS = [*"=:\"'\\[]{},@ \n😀", "12345678", "hunter2hunter2", f" {KEY} "]
texts = st.lists(st.sampled_from(WORDS + MARKS), max_size=6).map("".join)
documents = st.recursive(
    texts | st.sampled_from([None, True, 1, 12345678, -1.5e300]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(WORDS) | texts, inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(documents, st.sampled_from([None, 2]))
def test_json_stays_valid_and_loses_the_key(document, indent):
    text = json.dumps([document], indent=indent)
    for scrubbed in Secrets().scrub_json(document), Secrets().scrub(text):
        json.loads(scrubbed)
        assert KEY not in scrubbed


# At this size, any of these would outlast the test's timeout if its time grew as the square.
@pytest.mark.parametrize(
    ("opening", "repeated"),
    [
        ("", "token=/home/ann/"),
        ("", ":key>"),
        ("", "_eyJaaaaaaaa"),
        ("", "sk-a-"),
        ("", "://a:"),
        ("", 'tokens:["",'),
        ("", "-----BEGIN " + "PRIVATE KEY-----"),
        ('password="', "\\"),
        ("password: a", " "),
    ],
)
def test_a_long_run_of_near_matches_ends(opening, repeated):
    text = f"{KEY} {opening}{repeated * (600_000 // len(repeated))}"
    assert Secrets(remembered=[repeated * 9 + "!" * 8]).scrub(text).startswith(REDACTED)


def test_json_in_strings_too_deep_to_search_is_hidden():
    text = json.dumps({"harmless": 1})
    for _ in range(14):
        text = json.dumps([text])
    scrubbed = Secrets().scrub(text)
    assert "harmless" not in scrubbed
    assert REDACTED in json.loads(scrubbed)[0]
