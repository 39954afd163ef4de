"""Event streams and `<think>` tags, cut at any place."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.support import Collected, split_at_random
from turnwire.models.base import ModelError
from turnwire.models.output import TEXT, Output
from turnwire.models.wire.sse import MAX_EVENT_BYTES, EventParser

quickly = settings(derandomize=True, max_examples=150, deadline=None, database=None)

NOISE = ["", ": keep-alive\n\n", "event: x\nid: 1\nretry: 5\n", "data:\n\n", "data: ping\n\n", "\n"]
texts = st.lists(st.sampled_from(["é", "😀", "\u2028", "\x85", "\r", "\n", "data: [DONE]", " "]))


def parse(pieces):
    parser = EventParser(msgspec.json.Decoder(dict))
    events = [event for piece in pieces for event in parser.feed(piece)]
    return [*events, *parser.close()], parser.done


@quickly
@given(
    st.lists(st.tuples(texts.map("".join), st.sampled_from(NOISE), st.booleans()), min_size=1),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["", "\n", "\n\n", "\n\ndata: [DONE]", "\n\ndata:[DONE]\n\n: bye\n\n"]),
    st.randoms(use_true_random=False),
    st.sampled_from([0, 3, 10_000]),
)
def test_any_split_of_any_framing_gives_the_same_events(events, newline, bom, end, rng, cuts):
    blocks = []
    for text, noise, on_several_lines in events:
        data = json.dumps(
            {"text": text}, ensure_ascii=False, indent=1 if on_several_lines else None
        )
        blocks.append(noise + "\n".join(f"data: {line}  " for line in data.split("\n")))
    stream = (bom + "\n\n".join(blocks) + end).replace("\n", newline).encode()
    pieces = [bytes([byte]) for byte in stream] if cuts > 3 else split_at_random(stream, rng, cuts)
    assert parse(pieces) == ([{"text": text} for text, _, _ in events], "DONE" in end)


def test_bytes_that_are_not_utf8_are_replaced():
    assert parse([b'data: {"text": "a\xffb"}\n\n']) == ([{"text": "a\ufffdb"}], False)


@pytest.mark.parametrize("data", [b'{"text": "cut', b'{"a":' * 100_000], ids=["cut", "deep"])
def test_a_malformed_event_is_a_failure_and_is_not_skipped(data):
    with pytest.raises(ModelError, match="malformed"):
        parse([b"data: " + data + b"\n\ndata: {}\n\n"])


def test_an_endless_event_is_refused():
    with pytest.raises(ModelError, match="an event of over"):
        parse([b"data: ", *[b"x" * 2**20] * (MAX_EVENT_BYTES // 2**20)])


@pytest.mark.parametrize(
    ("written", "thought", "said"),
    [
        ("<think>\na < b </th</think>\n\nHi <think>", "a < b </th", "Hi <think>"),
        ("\n <think>\n\n</think>\n\nHi", "", "Hi"),
        ("<think>cut off </thi", "cut off </thi", ""),
        ("Use <think>tags</think>", "", "Use <think>tags</think>"),
        (" <thin ice", "", " <thin ice"),
        ("<th", "", "<th"),
        ("\n", "", "\n"),
    ],
)
def test_only_a_leading_think_section_is_thinking(written, thought, said):
    halves = ([written[:at], written[at:]] for at in range(len(written)))
    for pieces in (list(written), *halves):
        reply = Collected()
        output = Output(reply, "think")
        for piece in pieces:
            output.add(TEXT, piece)
            output.flush()
        output.settle()
        assert (reply.thought, reply.said) == (thought, said), pieces
