"""The right to train, which one process holds at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Engine

from foldin.data.changes import Position
from foldin.errors import Unavailable
from foldin.store import log, training, transaction

HEARTBEAT_SECONDS = 1.0


class Lease:
    def __init__(self, engine: Engine, epoch: int) -> None:
        self.engine, self.epoch = engine, epoch
        self.activity: dict[str, Any] | None = None  # goes out with each heartbeat
        self._writes, self._counting = 0, threading.Lock()

    def status(self) -> training.Training:
        """Raises Deposed once this process no longer leads."""
        writes = self._writes
        with transaction(self.engine) as conn:
            status = training.read_training(conn)
        if status.epoch != self.epoch or status.writes < writes:
            raise training.Deposed
        return status

    @contextmanager
    def write(self, read_to: Position | None = None, **training_columns: Any) -> Iterator[Connection]:
        """A transaction that commits only if this process still leads when it ends.

        It also fails if a restore has undone an earlier one, or the log that it was `read_to`.
        """
        with transaction(self.engine) as conn:
            training.begin_leading(conn)
            if read_to is not None:
                log.check_position(conn, read_to)
            yield conn
            writes = training.update_training(
                conn, self.epoch, self._writes, activity=self.activity, **training_columns
            )
        with self._counting:
            self._writes = max(self._writes, writes)

    def record(self, read_to: Position | None = None, **training_columns: Any) -> None:
        with self.write(read_to, **training_columns):
            pass

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew the lease from a thread of its own, and hand it back at the end."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(HEARTBEAT_SECONDS):
                with suppress(Unavailable, training.Deposed):  # the trainer's loop finds out for itself
                    self.record()

        heart = threading.Thread(target=beat, name="heartbeat", daemon=True)
        heart.start()
        try:
            yield
        finally:
            ended.set()
            heart.join()
            with suppress(Unavailable), transaction(self.engine) as conn:
                training.release_lease(conn, self.epoch)
