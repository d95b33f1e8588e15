"""The right to train, which one trainer holds at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Engine

from foldin.data.changes import Position
from foldin.errors import Unavailable
from foldin.store import log, training, transaction

HEARTBEAT_SECONDS = 1.0


def read_status(engine: Engine) -> training.Training:
    with transaction(engine) as conn:
        return training.read_training(conn)


class Lease:
    def __init__(self, engine: Engine, fencing_token: int, writes: int = 0) -> None:
        self.engine, self.fencing_token = engine, fencing_token
        self.activity: dict[str, Any] | None = None  # goes out with each heartbeat
        self._writes, self._counting = writes, threading.Lock()

    def status(self) -> training.Training:
        """Raises Deposed once this process no longer leads."""
        writes, status = self._writes, read_status(self.engine)
        if status.fencing_token != self.fencing_token or status.writes < writes:
            raise training.Deposed
        return status

    @contextmanager
    def write(self, read_to: Position | None = None, **training_columns: Any) -> Iterator[Connection]:
        """A transaction that commits only if this process still leads when it ends.

        It also fails if a restore has undone an earlier write, or the log entry `read_to`.
        """
        with transaction(self.engine) as conn:
            training.mark_as_leader(conn)
            if read_to is not None:
                log.check_position(conn, read_to)
            yield conn
            writes = training.update_training(conn, self.fencing_token, self._writes, **training_columns)
        with self._counting:
            self._writes = max(self._writes, writes)

    @contextmanager
    def write_draft(self) -> Iterator[Connection]:
        """A transaction that only adds rows, which nothing reads until a `write` publishes them.

        It takes no lock that writers wait for, so a build that gets no time on a core holds up nobody.
        """
        with transaction(self.engine) as conn:
            training.mark_as_leader(conn)
            yield conn
            training.check_lease(conn, self.fencing_token, self._writes)

    def update(self, read_to: Position | None = None, **training_columns: Any) -> None:
        with self.write(read_to, **training_columns):
            pass

    @contextmanager
    def keep_alive(self) -> Iterator[None]:
        """Renew the lease from a thread of its own, and hand it back at the end."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(HEARTBEAT_SECONDS):
                with suppress(Unavailable, training.Deposed):  # the trainer's loop finds out for itself
                    self.update(activity=self.activity)

        heartbeat = threading.Thread(target=beat, name="heartbeat", daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            ended.set()
            heartbeat.join()
            with suppress(Unavailable), transaction(self.engine) as conn:
                training.release_lease(conn, self.fencing_token)
