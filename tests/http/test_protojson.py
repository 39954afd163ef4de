"""The fast encoder gives what protobuf's own does, for every message of the contract."""

import copy
import itertools
import json

import pytest
from google.protobuf import message_factory
from google.protobuf.json_format import MessageToDict, Parse
from hypothesis import given, settings
from hypothesis import strategies as st

from turnwire import v1
from turnwire.transports.http import protojson
from turnwire.transports.http.events import EventEncoder
from turnwire.turns.refusals import Refusal

SERVICE = v1.ChatRequest.DESCRIPTOR.file.services_by_name["ChatService"]
TEXT = st.text(max_size=8) | st.sampled_from(['"\\\r\n\0', "\u2028</script>😀", "\n\ndata: x"])
NANOS = st.sampled_from([0, 5_000_000, 5_000, 5]) | st.integers(0, 999_999_999)
TIMES = st.fixed_dictionaries({"seconds": st.integers(0, 2**33), "nanos": NANOS})


def values(field):
    if field.message_type:
        return TIMES if field.message_type.name == "Timestamp" else members(field.message_type)
    if field.enum_type:
        # A newer server may have stored a value that this one has no name for.
        return st.sampled_from([*field.enum_type.values_by_number, 99])
    return {
        field.TYPE_STRING: TEXT,
        field.TYPE_BYTES: st.binary(max_size=8),
        field.TYPE_BOOL: st.booleans(),
        field.TYPE_INT32: st.integers(-(2**31), 2**31 - 1),
        field.TYPE_UINT32: st.integers(0, 2**32 - 1),
    }[field.type]


def members(descriptor):
    fields = {}
    for field in descriptor.fields:
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, value = field.message_type.fields
            fields[field.name] = st.dictionaries(values(key), values(value), max_size=2)
        else:
            one = values(field)
            fields[field.name] = st.lists(one, max_size=2) if field.is_repeated else one
    return st.fixed_dictionaries({}, optional=fields)


def messages(descriptor):
    return members(descriptor).map(lambda m: message_factory.GetMessageClass(descriptor)(**m))


@pytest.mark.parametrize("method", list(SERVICE.methods), ids=lambda method: method.name)
def test_every_request_and_response_equals_protojson(method):
    @settings(derandomize=True, max_examples=25, deadline=None)
    @given(messages(method.input_type) | messages(method.output_type))
    def check(message):
        text = protojson.dump(protojson.to_dict(message))
        assert json.loads(text) == MessageToDict(message)
        assert Parse(text, type(message)()) == message

    check()


def check_stream(frames):
    encoder = EventEncoder()
    for events in frames:
        encoded = encoder.encode(v1.ChatResponse(events=events).SerializeToString())
        assert [(seq, json.loads(text)) for seq, text in encoded] == [
            (event.seq, MessageToDict(event)) for event in events
        ]
        assert all(len(text.splitlines()) == 1 for _, text in encoded)


EVENTS = messages(v1.StreamEvent.DESCRIPTOR)
DELTAS = TEXT | st.sampled_from(["%s%", "x" * 127, "x" * 128, "é" * 64])
IDS = st.sampled_from(["", "a", "%d", '"delta":""'])
BLOCKS = st.builds(v1.StreamEvent, kind=st.sampled_from([4, 7]), id=IDS, parent_id=IDS)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from([0, 120, 16_380, 2**32 - 200]),
    st.lists(
        st.tuples(BLOCKS | EVENTS, st.lists(st.lists(DELTAS, max_size=2), max_size=6)), max_size=4
    ),
    st.sampled_from([1, 1, 2]),
)
def test_any_run_of_frames_equals_protojson(first_seq, blocks, step):
    numbers, frames = itertools.count(first_seq, step), []
    for like, deltas_by_frame in blocks:
        for deltas in deltas_by_frame:
            frames.append([copy.copy(like) for _ in deltas])
            for event, delta in zip(frames[-1], deltas, strict=True):
                event.delta, event.seq = delta, next(numbers)
    check_stream(frames)


def test_only_the_first_of_a_blocks_short_deltas_is_parsed(monkeypatch):
    parsed, parse = [], v1.ChatResponse.FromString
    monkeypatch.setattr(
        v1.ChatResponse, "FromString", lambda data: parsed.append(data) or parse(data)
    )
    ids = {"stream_id": "s" * 31, "turn_id": "t" * 29, "session_id": "c" * 128}
    check_stream([v1.StreamEvent(kind=4, delta="a\n", seq=seq, **ids)] for seq in range(100, 200))
    assert len(parsed) == 1


def attached(data):
    return protojson.from_dict(v1.ChatRequest, {"attachments": [{"data": data}]}).attachments[0]


@pytest.mark.parametrize("data", ["+/8=", "-_8", "+/\r\n8=\r\n"])
def test_base64_may_be_unpadded_wrapped_or_url_safe(data):
    assert attached(data).data == b"\xfb\xff"


@pytest.mark.parametrize("data", ["data:image/png;base64,iVBORw0KGgo=", "YQ==YQ==", "a cat!!"])
def test_an_attachment_that_is_not_base64_is_refused(data):
    with pytest.raises(Refusal, match=r"attachments\[0\].data must be base64"):
        attached(data)
