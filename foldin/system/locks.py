"""File locks. The kernel releases them when their holders die, so `kill -9` leaves none behind."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def exclusively(path: Path, seconds: float | None = None) -> Iterator[None]:
    """Hold the lock. Work that is safe to do twice may go ahead without it after waiting for `seconds`."""
    with path.open("ab") as lock:
        if seconds is None:
            fcntl.flock(lock, fcntl.LOCK_EX)
        else:
            deadline = time.monotonic() + seconds
            while not try_lock(lock) and time.monotonic() < deadline:
                time.sleep(0.01)
        try:
            yield
        finally:
            # Closing the file would not release the lock if another thread has forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)


def try_lock(lock: IO[bytes]) -> bool:
    """Take the lock if it is free. A child that inherits the file keeps it after we close ours."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
