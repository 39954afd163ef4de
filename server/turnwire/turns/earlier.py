"""Reads what a session said before a turn, and keeps long conversations for their next turn."""

import asyncio
from typing import NamedTuple

from turnwire.agents.conversation import Conversation
from turnwire.store.backend import Backend
from turnwire.store.rows import SessionRow

# In bytes of record. A shorter one is read again in a fraction of a millisecond.
_WORTH_KEEPING = 16 * 1024
_MOST_KEPT = 16 * 1024 * 1024
_KEPT_SECONDS = 600


class _Kept(NamedTuple):
    conversation: Conversation
    from_seq: int
    last_seq: int
    size: int
    expiry: asyncio.TimerHandle


class EarlierConversations:
    """A record only grows, so what is kept stays true whichever replica runs the turns between."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # By session key, least recently used first.
        self._kept: dict[int, _Kept] = {}
        self._size = 0

    async def read(self, session: SessionRow, last_seq: int, ends_a_turn: bool) -> Conversation:
        """The conversation up to an event. The caller must not change it, or keep it."""
        key, from_seq = session.key, session.record_from
        conversation, unread, size = Conversation(None), from_seq, 0
        kept = self.forget(key)
        if kept and kept.from_seq == from_seq and kept.last_seq <= last_seq:
            conversation, unread, size = kept.conversation, kept.last_seq + 1, kept.size
        record = await self._backend.record(key, unread, last_seq)
        conversation.read(record)
        size += len(record)
        # In mid-turn, more record can yet be stored under the same event.
        if ends_a_turn and _WORTH_KEEPING <= size <= _MOST_KEPT and key not in self._kept:
            expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self.forget, key)
            self._kept[key] = _Kept(conversation, from_seq, last_seq, size, expiry)
            self._size += size
            while self._size > _MOST_KEPT:
                self.forget(next(iter(self._kept)))
        return conversation

    def forget(self, session: int) -> _Kept | None:
        if kept := self._kept.pop(session, None):
            kept.expiry.cancel()
            self._size -= kept.size
        return kept
