"""Queries that run in threads. Each stops when its time is up, its client is gone or a write waits."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from foldin import limits
from foldin.deadline import Deadline, Interrupted
from foldin.errors import Unavailable
from foldin.service.overload.connections import current_connection
from foldin.service.state.rwlock import RWLock

T = TypeVar("T")

# How long a query may keep a change waiting, on each of its tries. Then it stops and lets the change in.
HOLD_SECONDS = (0.2, 0.2, 0.8)
BACKLOG_SECONDS = 1
ASK_LESS = "ask for fewer items, or without explain or exact"


class Slots:
    """A semaphore that serves the oldest waiter first, but the newest in a backlog (adaptive LIFO).

    Otherwise each query would wait out most of its deadline behind a flood, and then miss it. In a backlog,
    clients that have read an earlier answer also go before those that may never read one.
    """

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: dict[asyncio.Event, tuple[bool, float]] = {}  # whether preferred, and since when

    @asynccontextmanager
    async def take(self, preferred: bool) -> AsyncIterator[None]:
        granted = asyncio.Event()
        self._waiting[granted] = preferred, time.monotonic()
        try:
            self._grant()
            await granted.wait()
            yield
        finally:
            self._waiting.pop(granted, None)
            self._free += granted.is_set()
            self._grant()

    def _grant(self) -> None:
        while self._free and self._waiting:
            chosen = next(iter(self._waiting))
            if time.monotonic() - self._waiting[chosen][1] > BACKLOG_SECONDS:
                chosen = max(self._waiting, key=self._waiting.__getitem__)
            del self._waiting[chosen]
            self._free -= 1
            chosen.set()


class SlowQueries:
    def __init__(self, lock: RWLock, threads: int) -> None:
        self._lock, self._free_threads = lock, Slots(threads)
        self._threads = ThreadPoolExecutor(threads, "query")
        self.unfinished = 0

    async def run(self, query: Callable[[], T]) -> T:
        """`query` may be started more than once, so it must have no side effects."""
        if self.unfinished >= limits.REQUESTS_IN_FLIGHT:
            raise Unavailable(f"{limits.REQUESTS_IN_FLIGHT:,} slow queries are waiting; send fewer")
        connection = current_connection.get()
        gone = connection.gone if connection else asyncio.get_running_loop().create_future()
        self.unfinished += 1
        tries = asyncio.create_task(self._try_in_turn(query, bool(connection and connection.answered)))
        try:
            await asyncio.wait(
                [tries, gone], timeout=limits.QUERY_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if tries.done():
                return tries.result()
        finally:
            self.unfinished -= 1
            tries.cancel()
            del tries  # Its error's traceback holds this frame, and that cycle would keep the snapshot alive.
        if gone.done():
            raise Unavailable("the client closed its connection, so its query was stopped")
        raise Unavailable(f"the query did not finish within {limits.QUERY_SECONDS} seconds; {ASK_LESS}")

    async def _try_in_turn(self, query: Callable[[], T], preferred: bool) -> T:
        async with self._free_threads.take(preferred):
            for seconds in HOLD_SECONDS:
                with suppress(Interrupted):
                    return await self._try(query, seconds)
        raise Unavailable(f"the query is too slow to run between the writes that keep coming; {ASK_LESS}")

    async def _try(self, query: Callable[[], T], hold_seconds: float) -> T:
        loop, deadline = asyncio.get_running_loop(), Deadline()

        def make_way() -> None:
            loop.call_later(hold_seconds, deadline.end)

        def ended(running: asyncio.Future[T]) -> None:
            self._lock.end_reading(make_way)
            running.exception()  # Otherwise asyncio logs the interruption of a query that nobody awaits.

        await self._lock.begin_reading(make_way)
        running = loop.run_in_executor(self._threads, deadline.run, query)
        # The thread reads the snapshot until it really ends, even if nobody waits for it any more.
        running.add_done_callback(ended)
        try:
            return await asyncio.shield(running)
        finally:
            deadline.end()
            del running  # It would make the same cycle as `tries`.

    def close(self) -> None:
        self._threads.shutdown(wait=False)
