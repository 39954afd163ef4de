"""Whatever a provider sends, a call ends with a reply that can be sent back, or a `ModelError`."""

import copy
import random

from tests.models.support import HELLO, ask, each_preset, provider_for
from tests.support.providers import Raw, sse
from turnwire.models.base import ModelError, Usage

ODD_VALUES = [None, "", "text", "\ud83d", -1, 1.5, True, [], ["a"], [{}], {}, {"type": []}]


def places_in(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@each_preset
async def test_a_field_of_any_type_is_survived(preset):
    rng = random.Random(preset)
    outcomes = set()
    replies = []
    async with provider_for(preset, respond=lambda _: replies[-1]) as provider:
        provider.check = lambda *_: None
        writer = provider.writer({"stream_options": {}, "messages": [], "include": []})
        events = [
            *writer.start(),
            *writer.thinking(["hm"], signed=True),
            *writer.text(["hi"]),
            *writer.call("add", ["{}"]),
            *writer.end("stop", Usage(input_tokens=1, output_tokens=1)),
        ]
        model = provider.model()
        for _ in range(60):
            damaged = copy.deepcopy(events)
            holder, key = rng.choice([place for e in damaged for place in places_in(e)])
            holder[key] = rng.choice(ODD_VALUES)
            replies.append(Raw(sse(*damaged)))
            try:
                reply = await ask(model)
                await ask(model, HELLO, *reply.messages())
                outcomes.add("reply")
            except ModelError:
                outcomes.add("error")
    assert outcomes == {"reply", "error"}
