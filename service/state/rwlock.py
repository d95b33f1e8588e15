"""A readers-writer lock for the event loop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class RWLock:
    """Readers and the writer enter in order of arrival, so neither can starve the other."""

    def __init__(self, most_readers: int) -> None:
        self._slots, self._entry = asyncio.Semaphore(most_readers), asyncio.Lock()
        self._readers, self._reader_left = 0, asyncio.Event()

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[None]:
        async with self._slots:
            async with self._entry:
                self._readers += 1
            try:
                yield
            finally:
                self._readers -= 1
                self._reader_left.set()

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        async with self._entry:
            while self._readers:
                self._reader_left.clear()
                await self._reader_left.wait()
            yield
