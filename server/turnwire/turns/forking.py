"""Copies a session up to the end of one of its turns."""

import asyncio

import msgspec

from turnwire import v1
from turnwire.agents.conversation import Conversation
from turnwire.agents.roster import Roster
from turnwire.events import kinds
from turnwire.events.order import TurnOrder
from turnwire.events.pending import Effect, Remember
from turnwire.store.batch import compress
from turnwire.store.log import SessionLog
from turnwire.store.rows import Chunk, decompress
from turnwire.store.store import Store
from turnwire.turns.pauses import Pause
from turnwire.turns.plans import AGENT
from turnwire.turns.refusals import Refusal, session_not_found
from turnwire.turns.tracking import Tracker


async def last_seq_to_fork(store: Store, tracker: Tracker, source: SessionLog, turn_id: str) -> int:
    if turn_id:
        turns = [(await tracker.find(source, turn_id)).turn]
    else:
        turns = [*await store.backend.turns(source.row.key, source.last_seq + 1, True, 2)]
    for turn in turns:
        if turn and turn.last_seq and turn.last_seq <= source.last_seq:
            return turn.last_seq
    message = "a session can be forked only at a turn that has ended"
    raise Refusal(v1.ERROR_REASON_TURN_NOT_ENDED, message, session_id=source.row.id)


async def fork(
    store: Store, roster: Roster, source: SessionLog, last_seq: int, copy: SessionLog
) -> None:
    """Fills a held, empty log with events up to `last_seq`, and stores it in one commit."""
    backend, old, new = store.backend, source.row, copy.row
    rows = await backend.turns(old.key, last_seq, True, last_seq)
    turns = [msgspec.structs.replace(row, session=new.key) for row in rows]
    chunks, order = [], TurnOrder()
    for chunk in await backend.chunks(old.key, last_seq):
        if chunk.events is not None:
            frame = v1.ChatResponse.FromString(decompress(chunk.events))
            for event in frame.events:
                event.session_id = new.id
                if event.kind == kinds.TURN_START:
                    order = TurnOrder(order.open_calls())
                order.accept(event)
            events = compress(frame.SerializeToString())
            chunk = Chunk(chunk.first_seq, chunk.last_seq, chunk.record, events)
            await asyncio.sleep(0)
        chunks.append(chunk)

    effects: list[Effect] = [Remember((await backend.private(old.key))[1])]
    if waiting := order.open_calls():
        # With no questions to answer, the copy's next turn declines them.
        effects.append(Pause(waiting).save())
    new.record_from = old.record_from if old.record_from <= last_seq else 0
    conversation = Conversation(None)
    conversation.read(await backend.record(old.key, new.record_from, last_seq))
    new.agent, new.labels = conversation.memos.get(AGENT, roster.default_name), old.labels
    keepers = list(roster.resources.keepers.values())
    try:
        for keeper in keepers:
            await keeper.fork(old.owner, old.id, new.id, conversation.memos)
        # A delete may have come between the reads.
        if await store.log(old.owner, old.id) is not source:
            raise session_not_found(old.id)
    except Exception:
        for keeper in keepers:
            await keeper.forget(new.owner, new.id)
        raise

    stored = asyncio.Event()
    store.write(copy, effects, stored.set, turns, chunks)
    await stored.wait()
    copy.check_present()
    copy.last_seq, copy.exists = last_seq, True
