"""Postgres from the event loop: work runs in threads, and nobody waits long for a server that hangs."""

import asyncio
import os
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import psycopg
from anyio import CapacityLimiter, to_thread
from sqlalchemy import Connection

from foldin.errors import Unavailable
from foldin.store import connect, transaction
from foldin.store.database import driver

T = TypeVar("T")

CONNECTIONS = 8
USUAL_SECONDS = 10
LONG_SECONDS = 300  # for work that grows with its input or with a user's history
TICK_SECONDS = 0.25
# The log is polled many times a second, so this many ticks without any answer mean a hang.
SILENT_TICKS = 4
PROBE_TICKS = 6
NO_ANSWER = "the database is not answering; a write may or may not be stored, so send it again"


class _Transaction:
    """Work in a thread that the event loop can end, by cutting its connection."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._stopped = False

    def run(self, conn: Connection, work: Callable[[Connection], T]) -> T:
        with socket.socket(fileno=os.dup(driver(conn).fileno())) as self._socket:
            if self._stopped:
                raise Unavailable(NO_ANSWER)
            result = work(conn)
            conn.commit()
            return result

    def stop(self) -> None:
        self._stopped = True
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


class Database:
    def __init__(self, url: str) -> None:
        self.engine = connect(url, CONNECTIONS)
        self._requests = CapacityLimiter(CONNECTIONS - 2)
        self._upkeep = CapacityLimiter(CONNECTIONS)
        self._deadlines: set[asyncio.Timeout] = set()
        self._silence = 0

    async def run(self, work: Callable[[Connection], T], *, long: bool = False, queued: bool = True) -> T:
        """Runs `work` in a transaction. Unless it is `queued`, it does not wait behind other requests."""
        running = _Transaction()

        def transact() -> T:
            with transaction(self.engine) as conn:
                return running.run(conn, work)

        seconds = LONG_SECONDS if long else USUAL_SECONDS
        return await self.watched(transact, running.stop, seconds, queued=queued)

    async def watched(
        self, work: Callable[[], T], stop: Callable[[], None], seconds: float, *, queued: bool = False
    ) -> T:
        """Run `work`, which needs the database, in a thread. If that takes too long, `stop` must undo it."""
        if self._hung:
            raise Unavailable(NO_ANSWER)
        deadline = asyncio.timeout(seconds)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                return await self._in_thread(work, self._requests if queued else self._upkeep)
        except TimeoutError:
            stop()
            raise Unavailable(NO_ANSWER) from None
        finally:
            self._deadlines.discard(deadline)

    async def _in_thread(self, work: Callable[[], T], limiter: CapacityLimiter) -> T:
        try:
            result = await to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)
        except Exception as error:
            # AnyIO's frame holds the error, and that cycle would keep a caller's snapshot alive.
            traceback.clear_frames(error.__traceback__)
            raise
        self._silence = 0
        return result

    @property
    def _hung(self) -> bool:
        return self._silence >= SILENT_TICKS + PROBE_TICKS

    def _probe(self) -> None:
        """Returns once the server has answered, if only with a refusal."""
        try:
            with transaction(self.engine):
                pass
        except Unavailable as error:
            if isinstance(getattr(error.__cause__, "orig", None), psycopg.errors.ConnectionTimeout):
                raise

    async def watch(self) -> None:
        """Tells slow work from a server that has stopped answering.

        It counts ticks, not wall time, so that a paused process is not mistaken for a hung database.
        """
        probe: asyncio.Task[None] | None = None
        async with asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(TICK_SECONDS)
                self._silence = self._silence + 1 if self._deadlines or self._hung else 0
                if self._silence == SILENT_TICKS + PROBE_TICKS:
                    self._give_up()
                    if probe:
                        probe.cancel()
                elif self._silence >= SILENT_TICKS and (probe is None or probe.done()):
                    probe = tasks.create_task(self._try_probe())

    async def _try_probe(self) -> None:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(USUAL_SECONDS):
                await self._in_thread(self._probe, CapacityLimiter(1))

    def _give_up(self) -> None:
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)
        self.engine.dispose()  # The idle connections may lead to a host that is gone.
