"""What must hold for any bytes. `run.py` searches for bytes that break it."""

import json

from turnwire.models.anthropic import reader as anthropic
from turnwire.models.base import ModelError
from turnwire.models.chat_completions import reader as chat
from turnwire.models.responses import reader as responses
from turnwire.models.wire.sse import EventParser
from turnwire.scrubbing import Secrets, SummaryPolicy, present_result

OWN_KEY = "own-9f8e7d6c5b4a"
TOKEN = "ghp_" + "Zq3" * 12


def _decoder(module):
    [decoder] = {item.decoder for item in vars(module).values() if hasattr(item, "decoder")}
    return decoder


DECODERS = [_decoder(module) for module in (chat, anthropic, responses)]


def events_of(decoder, reads):
    parser, events = EventParser(decoder), []
    try:
        for data in reads:
            events += parser.feed(data)
            if parser.done:
                break
        else:
            events += parser.close()
    except ModelError:
        return None
    return repr(events)


def sse(data):
    """However the network splits a stream, it gives the same events, or is always refused."""
    if len(data) < 3:
        return
    decoder, size, body = DECODERS[data[0] % 3], data[1] or 1, data[2:]
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    assert events_of(decoder, pieces) == events_of(decoder, [body])


def scrubber(data):
    """Keys are hidden wherever they stand, JSON stays valid, and a split changes nothing."""
    text = data.decode(errors="surrogateescape")
    planted = text.replace("\1", OWN_KEY).replace("\2", f" {TOKEN} ")
    secrets = Secrets([OWN_KEY])
    scrubbed = secrets.scrub(planted)
    scrubbed.encode()
    assert OWN_KEY not in scrubbed
    assert "\2" not in text or TOKEN not in scrubbed

    summary = present_result(planted, Secrets([OWN_KEY]), SummaryPolicy(), 1000).summary
    assert summary is None or (summary.strip() and len(summary) <= 500)
    json.loads(Secrets([OWN_KEY]).scrub_json({"text": planted}))
    if _is_json(planted) and planted.lstrip().startswith(("{", "[")):
        assert _is_json(scrubbed)

    redactor, readable = secrets.redactor(), planted.encode(errors="replace").decode()
    size = len(data) % 7 + 1
    pieces = [readable[start : start + size] for start in range(0, len(readable), size)]
    assert "".join(map(redactor.feed, pieces)) + redactor.flush() == secrets.redact(readable)


def _is_json(text):
    def refuse(constant):
        raise ValueError(constant)

    try:
        json.loads(text.encode(), parse_constant=refuse, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return False
    return True


_CHUNK = b'data: {"choices":[{"index":0,"delta":{"content":"Hi"}}]}\n\n'
SEEDS = {
    sse: [
        b"\0\7" + _CHUNK * 2 + b"data: [DONE]\n\n",
        b"\0\3\xef\xbb\xbf: ping\r\n\r\n" + _CHUNK.replace(b"\n", b"\r\n"),
        b'\1\5event: e\ndata: {"type":"content_block_delta",\ndata: "index":0}\n\n',
        b'\2\11data: {"type":"response.output_text.delta","delta":"\\ud83d"}\n\n',
    ],
    scrubber: [
        b'{"password": "hunter2hunter2", "a": ["\1", "{\\"api_key\\": 12345678}", "\2"]}',
        b"Authorization: Bearer abcdefgh12345678\nDB_SECRET='a b' postgres://u:p%40ss1234@h/db",
        b"https://h/p?X-Amz-Signature=abcdef0123456789&sig=\1 --token \2 <secret>abcd1234</secret>",
        b"-----BEGIN " + b"PRIVATE KEY-----\nQUJDREVGR0g=\n-----END " + b"PRIVATE KEY-----",
        b'[{"name": "token", "value": "\\u0041bcdefgh1"}, "Cookie: a=bcdefghi; b=2"]',
        b"eyJhIjoxfQ.eyJiIjoyfQ.c2ln",
    ],
}
