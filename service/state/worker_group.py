"""The workers of one `serve`. They share a port, and a folder for their metrics and their readiness."""

import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from foldin.service.metrics import FOLDER_VARIABLE


@contextmanager
def shared_folder() -> Iterator[None]:
    """For the workers that are started inside the block."""
    with tempfile.TemporaryDirectory(prefix="foldin-workers-") as os.environ[FOLDER_VARIABLE]:
        try:
            yield
        finally:
            del os.environ[FOLDER_VARIABLE]


def stop_this_worker() -> None:
    os.kill(os.getpid(), signal.SIGTERM)


def stop_with_parent() -> None:
    """A worker that outlived a killed parent would keep the port from the next start."""
    parent = multiprocessing.parent_process()

    def wait() -> None:
        if parent:
            parent.join()
            stop_this_worker()

    threading.Thread(target=wait, daemon=True).start()


class WorkerGroup:
    """A probe reaches one worker but reports on the whole port, so it needs to know about the others."""

    def __init__(self, workers: int) -> None:
        self._workers, self._all_ready = workers, False
        self._folder = Path(os.environ[FOLDER_VARIABLE]) if workers > 1 else None

    def report_ready(self) -> None:
        if self._folder:
            (self._folder / f"{os.getpid()}.ready").touch()

    def has_started(self) -> bool:
        """Whether as many workers as were asked for have been ready. Once true, it stays so."""
        if self._folder and not self._all_ready:
            self._all_ready = len(list(self._folder.glob("*.ready"))) >= self._workers
        return self._all_ready

    def report_damage(self, damaged: bool) -> None:
        if self._folder and damaged:
            (self._folder / f"{os.getpid()}.damaged").touch()
        elif self._folder:
            (self._folder / f"{os.getpid()}.damaged").unlink(missing_ok=True)

    def others_are_ready(self) -> bool:
        if self._folder is None:
            return True
        damaged = (psutil.pid_exists(int(path.stem)) for path in self._folder.glob("*.damaged"))
        return self.has_started() and not any(damaged)
