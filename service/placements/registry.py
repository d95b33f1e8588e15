"""The placements that are in force, kept up with the database."""

import asyncio
from datetime import datetime

import structlog
from sqlalchemy import Connection

from foldin.errors import FoldinError
from foldin.placements.placement import Placement
from foldin.placements.rotation import Rotation
from foldin.service.state.database import Database
from foldin.store.placements import definitions
from foldin.store.placements.definitions import Saved

logger = structlog.get_logger()


class Registry:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._saved_at: datetime | None = None
        self._refreshing = asyncio.Lock()
        self.rotation = Rotation()
        self.by_name: dict[str, Placement] = {}

    async def refresh(self) -> None:
        """Take in every save that was committed before this call."""

        def read_if_changed(conn: Connection) -> tuple[datetime | None, list[Saved] | None]:
            saved_at = definitions.last_saved_at(conn)
            return saved_at, None if saved_at == self._saved_at else definitions.read_placements(conn)

        async with self._refreshing:
            self._saved_at, current = await self._database.run(read_if_changed, queued=False)
            if current is not None:
                self._adopt(current)

    def _adopt(self, current: list[Saved]) -> None:
        before, self.by_name = self.by_name, {}
        for saved in current:
            known = before.get(saved.name)
            try:
                unchanged = known and known.saved == saved
                self.by_name[saved.name] = (
                    known if known and unchanged else Placement(saved, self.rotation, known)
                )
            except FoldinError as error:  # a release with other rules saved it
                logger.error("cannot serve a placement", placement=saved.name, cause=str(error))
        for name in before:
            if name not in self.by_name or not self.by_name[name].remembers:
                self.rotation.forget(name)
