"""Copies a session up to the end of one of its turns."""

import asyncio

import msgspec
import zstandard

from turnwire import v1
from turnwire.agents.conversation import Conversation
from turnwire.agents.resources import Resources
from turnwire.events import kinds
from turnwire.events.order import TurnOrder
from turnwire.events.pending import Effect, Remember
from turnwire.store.log import SessionLog
from turnwire.store.rows import Chunk
from turnwire.store.store import Store
from turnwire.turns.pauses import Pause


async def fork(
    store: Store, resources: Resources, source: SessionLog, last_seq: int, copy: SessionLog
) -> None:
    """Fills a new log with events up to `last_seq`, and stores it in one commit."""
    queries, old, new = store.queries, source.row, copy.row
    rows = await queries.turns(old.key, last_seq, True, last_seq)
    turns = [msgspec.structs.replace(row, session=new.key) for row in rows]
    chunks, order = [], TurnOrder()
    for chunk in await queries.chunks(old.key, last_seq):
        if chunk.events is not None:
            frame = v1.ChatResponse.FromString(zstandard.decompress(chunk.events))
            for event in frame.events:
                event.session_id = new.id
                if event.kind == kinds.TURN_START:
                    order = TurnOrder(order.open_calls())
                order.accept(event)
            events = zstandard.compress(frame.SerializeToString(), 1)
            chunk = Chunk(chunk.first_seq, chunk.last_seq, chunk.record, events)
            await asyncio.sleep(0)
        chunks.append(chunk)

    effects: list[Effect] = [Remember(queries.credentials(old.key))]
    if waiting := order.open_calls():
        # With no questions to answer, the copy's next turn declines them.
        effects.append(Pause(waiting).save())
    new.agent, new.labels = old.agent, old.labels
    new.record_from = old.record_from if old.record_from <= last_seq else 0
    if resources.keepers:
        conversation = Conversation(None)
        conversation.load_earlier(await queries.record(old.key, new.record_from, last_seq))
        for keeper in list(resources.keepers.values()):
            await keeper.fork(old.owner, old.id, new.id, conversation.memos)
    source.check_present()

    stored = asyncio.Event()
    new.last_seq = copy.last_seq = last_seq
    store.write(copy, effects, stored.set, turns, chunks)
    await stored.wait()
