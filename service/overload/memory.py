"""The memory of large request bodies, counted as their bytes arrive."""

import asyncio
import itertools
from collections.abc import Callable

from foldin.errors import FoldinError, Refused, Unavailable

# While others wait for memory, a sender must deliver this much in each tick to keep its own.
TICK_SECONDS = 0.5
BYTES_PER_TICK = 8 * 2**10
MOST_WAITING = 128  # Each holds what one read of its socket gave, up to 320 KiB.
WAIT_SECONDS = 30
BUSY = "too many large requests are in flight; send fewer at once"


class Upload:
    """One large body. Its reader waits inside `timeout`, which the limiter ends early to refuse it."""

    _arrivals = itertools.count()

    def __init__(self, timeout: asyncio.Timeout, pause_reading: Callable[[], None]) -> None:
        self.timeout, self.pause_reading, self.arrival = timeout, pause_reading, next(self._arrivals)
        self.size = 0
        self.size_at_tick: int | None = None
        self.refusal: FoldinError | None = None


class BodyMemoryLimiter:
    """Once the memory is taken, senders wait unread, and those that have stalled are refused.

    Half-received bodies could take all the memory and wait for each other, so one may exceed the capacity.
    It is the newest, because the older ones may be a queue of senders that will stall in turn.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self.used = capacity, 0
        self._arriving: set[Upload] = set()
        self._waiting: dict[Upload, asyncio.Event] = {}
        self._exceeding: Upload | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def grow(self, upload: Upload, size: int, more: bool) -> None:
        """Counts a body that has reached `size`. If it has `more` to come, waits until that may be read."""
        self.used += size - upload.size
        upload.size = size
        self._arriving.add(upload)
        if more and self.used > self._capacity and upload is not self._exceeding:
            await self._wait(upload)

    def stop_reading(self, upload: Upload) -> None:
        self._arriving.discard(upload)

    def release(self, upload: Upload) -> None:
        self.used -= upload.size
        if upload is self._exceeding:
            self._exceeding = None
        self._wake()

    async def _wait(self, upload: Upload) -> None:
        upload.pause_reading()  # The server would read ahead, into memory that is not counted.
        may_read = self._waiting[upload] = asyncio.Event()
        if len(self._waiting) > MOST_WAITING:
            self._refuse(min(self._waiting, key=lambda waiting: waiting.arrival), Unavailable(BUSY))
        self._timer = self._timer or asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)
        self._wake()
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await may_read.wait()
        except TimeoutError:
            raise Unavailable(BUSY) from None
        finally:
            self._waiting.pop(upload, None)
            upload.size_at_tick = None

    def _wake(self) -> None:
        if self.used <= self._capacity:
            while self._waiting:
                self._waiting.popitem()[1].set()
        elif self._waiting and self._exceeding is None:
            self._exceeding = max(self._waiting, key=lambda waiting: waiting.arrival)
            self._waiting.pop(self._exceeding).set()

    def _tick(self) -> None:
        for upload in self._arriving - self._waiting.keys():
            if upload.size_at_tick is not None and upload.size - upload.size_at_tick < BYTES_PER_TICK:
                self._refuse(upload, Refused(408, "the body stalled while other requests needed its memory"))
            upload.size_at_tick = upload.size
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(TICK_SECONDS, self._tick) if self._waiting else None

    def _refuse(self, upload: Upload, refusal: FoldinError) -> None:
        upload.refusal = refusal
        self._arriving.discard(upload)
        self._waiting.pop(upload, None)
        if not upload.timeout.expired():
            upload.timeout.reschedule(0)
