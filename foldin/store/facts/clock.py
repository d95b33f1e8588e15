"""The time at which interactions arrive. It is the database's, since the clocks of two hosts differ."""

import threading
import time

import numpy as np
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.store.database import one

NO_TIME = -(2**62)
POSTGRES_EPOCH = 946_684_800  # binary timestamps count microseconds from the year 2000
SLACK = 60 * 10**6  # microseconds; clocks that differ by more than this have not merely drifted


def microseconds(column: str) -> str:
    """SQL for a timestamp as microseconds since 1970, or NO_TIME for NULL."""
    return f"coalesce((extract(epoch FROM {column}) * 1000000)::bigint, {NO_TIME})"


def database_time(conn: Connection) -> int:
    return int(one(conn, f"SELECT {microseconds('clock_timestamp()')}"))


class ArrivalClock:
    """Hands out times in microseconds. No two are equal, so the order within a batch is kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next = 0
        self._offset: int | None = None  # of the last trusted reading from this host's monotonic clock

    def _trusted(self, reading: int) -> int:
        """The database's time, unless it has leapt ahead of both its own last reading and this host's."""
        elapsed = time.monotonic_ns() // 1000
        if self._offset is not None:
            expected = max(elapsed + self._offset, time.time_ns() // 1000)
            if reading > expected + SLACK:
                return expected
        self._offset = reading - elapsed
        return reading

    def happened_at(self, conn: Connection, sent_at: Array) -> Array:
        """The times as sent, with the time of arrival for those that are missing or in the future."""
        reading = database_time(conn)
        with self._lock:
            now = self._trusted(reading)
            unusable = np.flatnonzero((sent_at == NO_TIME) | (sent_at > now))
            # A clock that was put back by much had been wrong, so its times are not continued.
            start = self._next if now < self._next < now + SLACK else now
            self._next = start + len(unusable)
        times = sent_at.copy()
        times[unusable] = np.arange(start, start + len(unusable))
        # A large batch's times run ahead of the clock, but a rerun import looks no later than the time sent.
        return np.where(sent_at == NO_TIME, times, np.minimum(times, sent_at))


CLOCK = ArrivalClock()
