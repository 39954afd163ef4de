"""The text-only view of a turn."""

from collections.abc import AsyncIterable, AsyncIterator
from typing import NamedTuple

from turnwire import v1


class TextChange(NamedTuple):
    """A change to the end of the answer: `answer.removesuffix(withdrawn) + text`."""

    text: str = ""
    withdrawn: str = ""


async def text_changes(events: AsyncIterable[v1.StreamEvent]) -> AsyncIterator[TextChange]:
    stream_id = ""
    pieces: list[str] = []  # What that stream has said, in case it is discarded.
    earlier_text = False
    async for event in events:
        if event.kind == v1.STREAM_KIND_TEXT_DELTA and event.delta:
            text = event.delta
            if event.stream_id != stream_id:
                earlier_text = earlier_text or bool(pieces)
                stream_id, pieces = event.stream_id, []
                text = f"\n\n{text}" if earlier_text else text
            pieces.append(text)
            yield TextChange(text)
        elif event.model_call.discarded and event.stream_id == stream_id:
            yield TextChange(withdrawn="".join(pieces))
            pieces = []
