"""Long work beside online learning, in a thread or in the trainer's child process."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from threadpoolctl import threadpool_limits

from foldin.progress import Progress
from foldin.system.memory import collect_rarely, release_memory
from foldin.system.priority import call_to_the_end
from foldin.system.worker import ChildWorker

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Cancellable(Protocol[T_co]):
    """A function that learns that it was cancelled when its `progress` raises."""

    def __call__(self, *, progress: Progress) -> T_co: ...


class BackgroundJob(Generic[T]):
    """Runs `work` in a thread. If there is a `child`, the work runs there and the thread waits for it."""

    def __init__(self, work: Cancellable[T], progress: Progress, child: ChildWorker | None = None) -> None:
        self._cancelled, self._child = threading.Event(), child
        self.outcome: Future[T] = Future()
        call: Callable[..., T] = partial(call_to_the_end, child, _run_in_child, work) if child else work

        def report(stage: str, done: int, total: int) -> None:
            if self._cancelled.is_set():
                raise CancelledError
            progress(stage, done, total)

        def run() -> None:
            try:
                self.outcome.set_result(call(progress=report))
            except Exception as error:
                self.outcome.set_exception(error)

        # An executor's thread would hold up the process's exit.
        self._thread = threading.Thread(target=run, name="job", daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        """The work ends at its next report of progress, and the child stays warm for the next job."""
        self._cancelled.set()

    def kill(self) -> None:
        self.cancel()
        if self._child and not self.outcome.done():
            self._child.kill()
        self._thread.join(3)


def tune_process() -> None:
    """Set up a process that is given over to training."""
    collect_rarely()
    threadpool_limits(1)  # BLAS's threads spin after each product, on cores that requests need


def _run_in_child(work: Cancellable[T], progress: Progress) -> T:
    tune_process()
    # When memory runs out, Linux should kill the build rather than the trainer, the API or Postgres.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        return work(progress=progress)
    finally:
        release_memory()
