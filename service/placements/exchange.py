"""Sharing with the other processes: storing what this one served, and reading what they served."""

import asyncio
from datetime import timedelta

from sqlalchemy import Connection

from foldin.placements.rotation import REMEMBERED_SECONDS, SLOTS
from foldin.service.placements.recorder import Recorder, Turn
from foldin.service.placements.registry import Registry
from foldin.service.state.database import Database
from foldin.service.state.live import Live
from foldin.store.placements import people, served
from foldin.store.placements.people import KeptVariant
from foldin.store.placements.served import NEVER, Shown

ANSWERS_PER_READ = 500_000  # over all placements; it bounds what a worker reads when it starts
ANSWERS_PER_STEP = 1_000  # a few milliseconds of the event loop


class Exchange:
    def __init__(self, database: Database, live: Live, registry: Registry, recorder: Recorder) -> None:
        self._database, self._live, self._registry, self._recorder = database, live, registry, recorder
        self._running = asyncio.Lock()
        self._rounds_begun = self._last_finished = 0
        self._unfollowed: Turn | None = None  # a write that has not been followed by its read yet
        self._read_until = NEVER
        self._followed: set[str] = set()

    async def round(self) -> None:
        """Store what was served before this call, and take in what the others had stored by then."""
        begun = self._rounds_begun
        async with self._running:
            if self._last_finished > begun:  # a round that began after this call has done its work
                return
            self._rounds_begun += 1
            if self._unfollowed:
                await self._follow(self._unfollowed)
            if self._registry.by_name or len(self._recorder):
                await self._follow(await self._recorder.flush())
            self._last_finished = self._rounds_begun

    async def _follow(self, turn: Turn) -> None:
        """Read what the others stored between this process's last two writes."""
        self._unfollowed, placements = turn, self._registry.by_name
        # A placement that has neither rotated nor explored so far reads its past first.
        wanted = {name for name, placement in placements.items() if placement.remembers}
        past = turn.stored_at - timedelta(seconds=REMEMBERED_SECONDS)
        cursors = {name: self._read_until if name in self._followed else past for name in wanted}

        def read(conn: Connection) -> tuple[list[KeptVariant], dict[str, Shown]]:
            kept = people.read_kept_variants(conn, self._read_until) if must_read_kept else []
            if not cursors:
                return kept, {}
            return kept, served.read_shown(
                conn, cursors, turn.stored_at, ANSWERS_PER_READ // len(cursors), SLOTS
            )

        must_read_kept = bool(turn.changes) or self._read_until == NEVER
        kept: list[KeptVariant] = []
        shown: dict[str, Shown] = {}
        if cursors or must_read_kept:
            kept, shown = await self._database.run(read, long=True, queued=False)
        if kept:
            await self._registry.refresh()  # they may be of an experiment that has only just begun
        self._unfollowed, self._read_until, self._followed = None, turn.stored_at, wanted
        self._apply_to_users(turn, kept)
        for name, answers in shown.items():
            for piece in answers.pieces(ANSWERS_PER_STEP):
                if placement := self._registry.by_name.get(name):
                    placement.replay(self._live.snapshot, piece)
                await asyncio.sleep(0)

    def _apply_to_users(self, turn: Turn, kept: list[KeptVariant]) -> None:
        placements = self._registry.by_name
        splits = [placement.split for placement in placements.values() if placement.split]
        for change in turn.changes:
            self._registry.rotation.move(change.user_key, change.into_key)
            for split in splits if change.into_key is None else ():
                split.forget(change.user_key)
        for one in kept:
            if placement := placements.get(one.placement):
                placement.keep(one)
