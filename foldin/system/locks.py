"""File locks. The kernel releases them when their holders die, so `kill -9` leaves none behind."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def exclusively(path: Path) -> Iterator[None]:
    with path.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough if another thread has forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)


@contextmanager
def preferably_alone(path: Path, seconds: float) -> Iterator[None]:
    """For work that is safe to do twice. After `seconds` it goes ahead, since the holder may be frozen."""
    deadline = time.monotonic() + seconds
    with path.open("ab") as lock:
        while not try_lock(lock) and time.monotonic() < deadline:
            time.sleep(0.01)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)


def try_lock(lock: IO[bytes]) -> bool:
    """Take the lock if it is free. A child that inherits the file keeps it after we close ours."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
