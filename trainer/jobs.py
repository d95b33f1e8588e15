"""Long work in a thread of its own, beside online learning."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Generic, TypeVar

from foldin.progress import Progress

T = TypeVar("T")


def _use_spare_time() -> None:
    """For this thread and those that it starts. Linux then takes their core for a free one.

    Niceness is not enough: Postgres and the API would be woken on one core, while training had another.
    """
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


class Job(Generic[T]):
    """`work` gets a progress callback, which is also how it learns that it was cancelled."""

    def __init__(
        self, work: Callable[[Progress], T], progress: Progress, *, in_spare_time: bool = False
    ) -> None:
        self._cancelled = threading.Event()
        self.outcome: Future[T] = Future()

        def report(stage: str, done: int, total: int) -> None:
            if self._cancelled.is_set():
                raise CancelledError
            progress(stage, done, total)

        def run() -> None:
            if in_spare_time:
                _use_spare_time()
            try:
                self.outcome.set_result(work(report))
            except Exception as error:
                self.outcome.set_exception(error)

        # Not an executor's thread, which would hold up the process's exit.
        self._thread = threading.Thread(target=run, name="job", daemon=True)
        self._thread.start()

    def cancel(self, wait_seconds: float = 0) -> None:
        self._cancelled.set()
        self._thread.join(wait_seconds)
