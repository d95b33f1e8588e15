"""Running background work on the event loop in the gaps between queries."""

import asyncio
import time

SLICE_SECONDS = 0.001
# Queries that never let up must not stop the work, so it waits no longer than this between slices.
LONGEST_WAIT_SECONDS = 0.005


class IdleTime:
    def __init__(self) -> None:
        self.queries = 0  # how many have begun
        self._slice_ends = 0.0

    async def wait(self) -> None:
        """Call this between small steps of work. Once a slice is used up, the queries that wait go first."""
        began = time.perf_counter()
        if began < self._slice_ends:
            return
        seen = -1
        while seen != self.queries and time.perf_counter() < began + LONGEST_WAIT_SECONDS:
            seen = self.queries
            # A request is read in one turn of the loop, and runs in the next.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        self._slice_ends = time.perf_counter() + SLICE_SECONDS
