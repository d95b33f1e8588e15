"""Who goes next on the event loop: requests come first, and the work behind them still gets its share."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

IDLE_TURN_SECONDS = 0.00005
SLICE_SECONDS = 0.0005
GIVE_WAY_SECONDS = 0.008
FLOOD_WAYS = 10  # given in a row, with never an idle moment


async def give_way(seconds: float) -> bool:
    """Let waiting requests finish, for this long at most. Returns whether they did."""
    last = time.perf_counter()
    until, idle_turns = last + seconds, 0
    while idle_turns < 2 and last < until:  # a request needs a few turns of the loop
        await asyncio.sleep(0)
        now = time.perf_counter()
        idle_turns, last = idle_turns + 1 if now - last < IDLE_TURN_SECONDS else 0, now
    return idle_turns == 2


class Slices:
    """Cuts long work into slices for idle moments. Under a flood it takes a quarter of the time."""

    def __init__(self) -> None:
        self._until, self._ways = time.perf_counter() + SLICE_SECONDS, 0

    async def next_step(self) -> None:
        if time.perf_counter() > self._until:
            self._ways = 0 if await give_way(GIVE_WAY_SECONDS) else self._ways + 1
            seconds = SLICE_SECONDS if self._ways < FLOOD_WAYS else GIVE_WAY_SECONDS / 3
            self._until = time.perf_counter() + seconds


class Turns:
    """Slow queries share a snapshot, and applying has it alone. Neither can starve the other."""

    def __init__(self, slots: int) -> None:
        self._slots, self._door = asyncio.Semaphore(slots), asyncio.Lock()
        self._readers, self._left = 0, asyncio.Event()

    @asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        async with self._slots:
            async with self._door:
                self._readers += 1
            try:
                yield
            finally:
                self._readers -= 1
                self._left.set()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        async with self._door:
            while self._readers:
                self._left.clear()
                await self._left.wait()
            yield
