"""A readers-writer lock for the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

Reader = Callable[[], None]  # It is called when a writer starts to wait for it.


class RWLock:
    """Readers and the writer enter in order of arrival, so neither can starve the other."""

    def __init__(self) -> None:
        self._entry, self._reader_left = asyncio.Lock(), asyncio.Event()
        self._readers: set[Reader] = set()

    async def begin_reading(self, reader: Reader) -> None:
        async with self._entry:
            self._readers.add(reader)

    def end_reading(self, reader: Reader) -> None:
        self._readers.remove(reader)
        self._reader_left.set()

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        async with self._entry:
            for reader in self._readers:
                reader()
            while self._readers:
                self._reader_left.clear()
                await self._reader_left.wait()
            yield
