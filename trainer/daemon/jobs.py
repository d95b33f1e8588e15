"""Long work in a thread of its own, beside online learning."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Generic, TypeVar

from foldin.progress import Progress

T = TypeVar("T")


class Job(Generic[T]):
    """`work` gets a progress callback, which is also how it learns that it was cancelled."""

    def __init__(self, work: Callable[[Progress], T], progress: Progress) -> None:
        self._cancelled = threading.Event()
        self.outcome: Future[T] = Future()

        def report(stage: str, done: int, total: int) -> None:
            if self._cancelled.is_set():
                raise CancelledError
            progress(stage, done, total)

        def run() -> None:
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
