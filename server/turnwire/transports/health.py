"""Whether the server should be sent new turns."""

import asyncio
from collections.abc import AsyncIterator


class Health:
    def __init__(self) -> None:
        self._store_works = True
        self._draining = False
        self._changed = asyncio.Event()

    @property
    def serving(self) -> bool:
        return self._store_works and not self._draining

    def set_store_works(self, works: bool) -> None:
        self._store_works = works
        self._changed.set()

    def set_draining(self) -> None:
        self._draining = True
        self._changed.set()

    async def changes(self) -> AsyncIterator[bool]:
        """`serving`, now and after each change. It is for one reader."""
        while True:
            self._changed.clear()
            yield self.serving
            await self._changed.wait()
