"""The right to train, which one process holds at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Engine

from foldin.errors import Unavailable
from foldin.store import training, transaction

HEARTBEAT_SECONDS = 1.0


class Lease:
    def __init__(self, engine: Engine, epoch: int) -> None:
        self.engine, self.epoch = engine, epoch
        self.activity: dict[str, Any] | None = None  # goes out with each heartbeat

    @contextmanager
    def write(self, **training_columns: Any) -> Iterator[Connection]:
        """A transaction that commits only if this process still leads when it ends."""
        with transaction(self.engine) as conn:
            training.begin_leading(conn)
            yield conn
            training.update_training(conn, self.epoch, activity=self.activity, **training_columns)

    def record(self, **training_columns: Any) -> None:
        with self.write(**training_columns):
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
