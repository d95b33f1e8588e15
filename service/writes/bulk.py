"""Child processes that parse, validate and store large batches.

In a thread that work would hold the GIL for tens of milliseconds at a time, and every ranking would wait.
"""

import asyncio
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from sqlalchemy import Engine

from foldin.errors import Unavailable
from foldin.service.state.database import LONG_SECONDS, Database
from foldin.service.writes.batches import Batch
from foldin.store import connect, transaction
from foldin.system.worker import ChildDied, ChildWorker

# With two, one validates while the other waits for Postgres.
MOST_CHILDREN = 2


@cache
def _engine(url: str) -> Engine:
    return connect(url, 1)


def _parse_and_store(url: str, parse: Callable[[bytes], Batch], body: bytes) -> Any:
    batch = parse(body)
    with transaction(_engine(url)) as conn:
        return batch.store(conn)


class BulkWriter:
    def __init__(self, database: Database, url: str, threads: int) -> None:
        self._database, self._url = database, url
        self._children = [ChildWorker(__name__) for _ in range(min(threads, MOST_CHILDREN))]
        self._idle: asyncio.LifoQueue[ChildWorker] = asyncio.LifoQueue()
        for child in self._children:
            self._idle.put_nowait(child)

    async def store(self, parse: Callable[[bytes], Batch], body: bytes) -> Any:
        """`parse` must be picklable."""
        child = await self._idle.get()
        try:
            work = partial(child.call, _parse_and_store, self._url, parse, body)
            return await self._database.watched(work, child.kill, LONG_SECONDS)
        except ChildDied:
            message = "storing was interrupted; the batch may or may not be stored, so send it again"
            raise Unavailable(message) from None
        finally:
            self._idle.put_nowait(child)

    def close(self) -> None:
        for child in self._children:
            child.kill()
