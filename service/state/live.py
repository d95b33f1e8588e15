"""The snapshot that this process serves, kept up with the change log.

Entries are applied on the event loop, so a query that runs there sees one version without any lock.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import structlog
from sqlalchemy import Connection

from foldin import limits, replica
from foldin.data.changes import Entry, Position, Published
from foldin.errors import FoldinError, Unavailable
from foldin.service.state.database import Database
from foldin.service.state.idle import IdleTime
from foldin.service.state.rwlock import RWLock
from foldin.service.state.slow_queries import SlowQueries
from foldin.snapshot import Snapshot
from foldin.store import consistent_view, log

T = TypeVar("T")

POLL_SECONDS = 0.05
# Writes wait during a swap, so a new snapshot catches up beforehand until a pass takes less than this.
SWAP_SECONDS = 0.05
RETRY_SECONDS = 0.5
CATCH_UP_SECONDS = 30
LOAD_SECONDS = 3_600

logger = structlog.get_logger()


@dataclass
class Follower:
    """A snapshot that follows the change log."""

    snapshot: Snapshot
    lock: RWLock
    idle: IdleTime
    outdated: bool = False  # A newer snapshot is published.
    stuck: bool = False  # Its place in the log is lost, or it is damaged.
    damaged: bool = False  # An entry failed, and may have left the arrays half changed.

    async def catch_up(self, database: Database) -> None:
        """Apply every entry that was committed before this call."""

        def fetch(conn: Connection) -> tuple[Position, Iterable[Entry]]:
            head, position = log.head(conn)[0], self.snapshot.position
            return head, () if head == position else log.fetch(conn, position)

        try:
            goal, entries = await database.run(fetch, queued=False)
            while self.snapshot.position.seq < goal.seq:
                async with self.lock.writing():
                    await self._apply(entries)
                if self.snapshot.position.seq < goal.seq:
                    head, entries = await database.run(fetch, queued=False)
                    goal = min(goal, head)  # A restore may have cut the log short.
        except log.LostPosition:
            self.stuck = True
            raise

    async def _apply(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            await self.idle.wait()
            self.stuck = self.damaged = True
            self.snapshot.apply(entry)
            self.stuck = self.damaged = False
            if isinstance(entry.change, Published):
                self.outdated = entry.change.snapshot != self.snapshot.id


class Live:
    def __init__(
        self, database: Database, folder: Path, threads: int, on_damage: Callable[[bool], None]
    ) -> None:
        """`on_damage` is told when the served snapshot becomes unusable, and when it has been replaced."""
        self._database, self._folder, self._on_damage = database, folder, on_damage
        self._lock, self.idle = RWLock(), IdleTime()
        self._serving = Follower(Snapshot.empty(), self._lock, self.idle, stuck=True)
        self._loading: asyncio.Task[Follower] | None = None
        self._load_after = 0.0
        self._wanted, self._next_round = asyncio.Event(), asyncio.Event()
        self.slow_queries = SlowQueries(self._lock, threads)
        self.loaded = asyncio.Event()
        self.error: str | None = None  # why this process is behind

    @property
    def snapshot(self) -> Snapshot:
        """For quick work on the event loop. It may have changed after any `await`."""
        serving = self._serving
        if serving.damaged:
            raise Unavailable(f"foldin is loading its model again, because a change failed: {self.error}")
        return serving.snapshot

    @property
    def damaged(self) -> bool:
        return self._serving.damaged

    @property
    def unchecked_snapshot(self) -> Snapshot:
        """For status reports, which must work while the snapshot is damaged."""
        return self._serving.snapshot

    async def read(self, query: Callable[[Snapshot], T], *, slow: bool = True) -> T:
        """A slow query runs in a thread while the snapshot stands still. It may be run more than once."""
        self.idle.queries += 1
        if not slow:
            return query(self.snapshot)
        return await self.slow_queries.run(lambda: query(self.snapshot))

    async def catch_up(self) -> None:
        """Wait until what is committed by now is served, or until that has failed."""
        self._wanted.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(CATCH_UP_SECONDS):
                await self._next_round.wait()

    async def follow(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while True:
                this_round, self._next_round = self._next_round, asyncio.Event()
                self._wanted.clear()
                await self._advance()
                this_round.set()
                poll = loop.call_later(POLL_SECONDS, self._wanted.set)
                await self._wanted.wait()
                poll.cancel()
        finally:
            self.slow_queries.close()
            if self._loading:
                self._loading.cancel()

    async def _advance(self) -> None:
        if not self._serving.stuck:
            try:
                await self._serving.catch_up(self._database)
                if not self._serving.outdated:
                    self._report(None)
            except Exception as error:
                self._report(error)
                self._on_damage(self.damaged)
        wanted = self._serving.stuck or self._serving.outdated
        if wanted and not self._loading and time.monotonic() >= self._load_after:
            self._loading = asyncio.create_task(self._load())
        if self._loading and (self._loading.done() or self._serving.stuck):
            try:
                await self._swap(await self._loading)
                self._report(None)
            except Exception as error:
                self._report(error)
            self._loading = None

    async def _load(self) -> Follower:
        def open_published() -> Snapshot:
            with consistent_view(self._database.engine) as conn:
                return replica.open_published(conn, self._folder, prefault=True)

        started = time.monotonic()
        try:
            snapshot = await self._database.watched(open_published, lambda: None, LOAD_SECONDS)
            successor = Follower(snapshot, RWLock(), self.idle)
            # The log is replayed on the event loop, because a thread would take the GIL from every ranking.
            before = math.inf
            while True:
                began = time.monotonic()
                await successor.catch_up(self._database)
                took = time.monotonic() - began
                if not SWAP_SECONDS < took < before:  # Passes that get no shorter would go on for ever.
                    return successor
                before = took
        except Exception:
            failed = time.monotonic()
            self._load_after = failed + max(RETRY_SECONDS, min(failed - started, 30))
            raise

    async def _swap(self, successor: Follower) -> None:
        # The old snapshot stands still meanwhile, so the new one ends no earlier in the log.
        await successor.catch_up(self._database)
        retired, self._serving, successor.lock = [self._serving], successor, self._lock
        self._on_damage(False)
        self.loaded.set()
        logger.info("serving a snapshot", snapshot=successor.snapshot.id, version=successor.snapshot.version)
        self._free(retired, time.monotonic() + limits.QUERY_SECONDS)

    def _free(self, retired: list[Follower], latest: float) -> None:
        """Unmapping gigabytes takes a while, so a thread must be the last to let go of a snapshot.

        A slow query from before the swap may hold it until `latest`, and would let go on the event loop.
        """
        loop = asyncio.get_running_loop()
        if self.slow_queries.unfinished and time.monotonic() < latest:
            loop.call_later(POLL_SECONDS, self._free, retired, latest)
        else:
            loop.run_in_executor(None, retired.clear)

    def _report(self, error: Exception | None) -> None:
        """Logs only a change of state, because the same failure comes back with every poll."""
        message = None if error is None else str(error) or type(error).__name__
        if message == self.error:
            return
        if message is None:
            logger.info("following the change log")
        else:
            unforeseen = None if isinstance(error, FoldinError) else error
            logger.warning("cannot follow the change log", cause=message, exc_info=unforeseen)
        self.error = message
