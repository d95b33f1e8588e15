"""Removing what nobody needs any more."""

import math
import time

from foldin.progress import Progress
from foldin.settings import Settings
from foldin.store import generations, log, snapshots, training, transaction
from foldin.store.facts import history
from foldin.store.placements import served
from foldin.store.schedule import DAY, HOUR
from foldin.system.memory import release_memory
from foldin.trainer.daemon.lease import Lease

LOG_GRACE_SECONDS = 30.0  # for services that are still fetching the newest snapshot
EXPIRY_SECONDS = 600
CLOCK_JUMP_SECONDS = 60


class Housekeeper:
    def __init__(self, lease: Lease, settings: Settings) -> None:
        self._lease, self._settings = lease, settings
        self._expire_at = -math.inf
        self._clock_offset = time.time() - time.monotonic()

    def run(self, database_time: float, progress: Progress) -> None:
        """This must not run beside a build, whose generation and snapshot nothing points to yet."""
        self._prune()
        # A clock that is wrongly ahead would expire everything. So the earlier of the database's clock
        # and this host's counts, and when this host's jumps, it gets an hour to be put right.
        now, offset = time.time(), time.time() - time.monotonic()
        if offset - self._clock_offset > CLOCK_JUMP_SECONDS:
            self._expire_at = time.monotonic() + HOUR
        self._clock_offset = offset
        if time.monotonic() >= self._expire_at:
            self._expire(min(now, database_time), progress)
        release_memory()

    def _prune(self) -> None:
        with self._lease.write() as conn:
            generations.prune_generations(conn)
            snapshots.prune_snapshots(conn)
        with self._lease.write() as conn:
            status = training.read_training(conn)
            if status.built:
                log.prune(conn, min(status.built.seq, status.learned), LOG_GRACE_SECONDS)

    def _expire(self, now: float, progress: Progress) -> None:
        days, served_days = self._settings.retention_days, self._settings.served_retention_days
        if days:
            self._expire_interactions(now - days * DAY, progress)
        with self._lease.write() as conn:
            served.expire(conn, now - served_days * DAY)
        shortest = min(days or math.inf, served_days) * DAY
        self._expire_at = time.monotonic() + min(EXPIRY_SECONDS, shortest / 10)

    def _expire_interactions(self, before: float, progress: Progress) -> None:
        """A slice at a time, so that each transaction is short."""
        with transaction(self._lease.engine) as conn:
            slices = history.page_ranges(conn)
        for done, pages in enumerate(slices, 1):
            with self._lease.write() as conn:
                history.expire_before(conn, before, pages)
            progress("expiring interactions", done, len(slices))
