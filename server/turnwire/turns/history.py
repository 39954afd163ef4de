"""History: stored turns, folded from their events, and stored sessions."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate

from google.protobuf.message import Message

from turnwire import v1
from turnwire.events.fold import TurnFold
from turnwire.store.backend import Backend
from turnwire.store.log import SessionLog
from turnwire.store.rows import SessionRow, TurnRow
from turnwire.turns.pages import make_token, page_size, read_token
from turnwire.turns.validation import check_labels

# For a page's token, and for each item's tag and length.
_PAGE_MARGIN = 64
_ITEM_MARGIN = 8
# Turns that have no `seq` yet are listed as if they began here.
_QUEUED = 2**32
# How long a fold may keep the event loop before it lets others run.
_SLICE_SECONDS = 0.002


class History:
    def __init__(self, backend: Backend, max_page_bytes: int) -> None:
        self._backend = backend
        self._room = max_page_bytes - _PAGE_MARGIN

    async def turn(self, log: SessionLog, row: TurnRow) -> v1.Turn:
        [turn] = await self._fold(log, [row], log.last_seq)
        return turn

    async def turns(
        self, log: SessionLog, queued: list[v1.Turn], request: v1.ListTurnsRequest
    ) -> v1.ListTurnsResponse:
        size, newest_first = page_size(request.page_size), request.newest_first
        listing = (log.row.id, log.row.created_us, newest_first)
        position = read_token(listing, request.page_token)
        beyond = position[0] if position else 2 * _QUEUED if newest_first else 0
        # The turns are read as they stand now. One more row says whether a page follows.
        last_seq = log.last_seq
        from_seq = min(beyond, last_seq + 1)
        rows = await self._backend.turns(log.row.key, from_seq, newest_first, size + 1)
        log.check_present()
        stored = {row.first_seq: row for row in rows if row.first_seq <= last_seq}
        begun = {row.id for row in stored.values()}
        turns = dict(enumerate((turn for turn in queued if turn.turn_id not in begun), _QUEUED))
        later = [place for place in turns if (place < beyond if newest_first else place > beyond)]
        places = sorted([*stored, *later], reverse=newest_first)
        page = places[:size]
        weights = [stored[p].content_bytes if p in stored else turns[p].ByteSize() for p in page]
        del page[self._count_that_fits(weights) :]
        if wanted := [stored[place] for place in sorted(page) if place in stored]:
            turns |= {turn.first_seq: turn for turn in await self._fold(log, wanted, last_seq)}
        del page[self._count_that_fits(_sizes([turns[place] for place in page])) :]
        token = make_token(listing, page[-1]) if len(page) < len(places) else ""
        return v1.ListTurnsResponse(turns=[turns[place] for place in page], next_page_token=token)

    async def sessions(
        self, owner: str, request: v1.ListSessionsRequest
    ) -> v1.ListSessionsResponse:
        size, labels = page_size(request.page_size), dict(request.labels)
        check_labels(labels)
        listing = (owner, labels)
        position = read_token(listing, request.page_token)
        rows = await self._backend.sessions(owner, labels, position or (2**63 - 1, 0), size + 1)
        sessions = [session_message(row) for row in rows[:size]]
        del sessions[self._count_that_fits(_sizes(sessions)) :]
        token = ""
        if len(sessions) < len(rows):
            last = rows[len(sessions) - 1]
            token = make_token(listing, last.active_us, last.key)
        return v1.ListSessionsResponse(sessions=sessions, next_page_token=token)

    async def _fold(self, log: SessionLog, rows: list[TurnRow], last_seq: int) -> list[v1.Turn]:
        """Folds consecutive turns in one pass over the log, up to `last_seq`."""
        last_seq = min(rows[-1].last_seq or last_seq, last_seq)
        read_seq = rows[0].first_seq - 1
        events: Sequence[v1.StreamEvent] = ()
        turns = []
        for row in rows:
            fold = TurnFold()
            seq, end = row.first_seq - 1, min(row.last_seq or last_seq, last_seq)
            while seq < end:
                if seq == read_seq:
                    await asyncio.sleep(0)
                    frame = await log.read(seq, last_seq)
                    events, read_seq = frame.events(), frame.last_seq
                start = len(events) - (read_seq - seq)
                fold.add(events[start : start + end - seq])
                seq = min(end, read_seq)
            turns.append(turn := v1.Turn())
            await _in_slices(fold.fill(turn, self._room - _ITEM_MARGIN))
        return turns

    def _count_that_fits(self, sizes: list[int]) -> int:
        return max(1, sum(total <= self._room for total in accumulate(sizes)))


async def _in_slices(steps: Iterator[None]) -> None:
    began = time.perf_counter()
    for _ in steps:
        if time.perf_counter() - began > _SLICE_SECONDS:
            await asyncio.sleep(0)
            began = time.perf_counter()


def _sizes(items: Sequence[Message]) -> list[int]:
    return [item.ByteSize() + _ITEM_MARGIN for item in items]


def session_message(row: SessionRow) -> v1.Session:
    session = v1.Session(session_id=row.id, labels=row.labels, agent=row.agent)
    session.create_time.FromMicroseconds(row.created_us)
    session.active_time.FromMicroseconds(row.active_us)
    return session
