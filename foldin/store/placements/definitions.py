"""Placements' definitions. Each save adds a version, and none is ever changed."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import orjson
from sqlalchemy import Connection

from foldin import limits
from foldin.errors import Conflict, NotFound, TooLarge
from foldin.store.database import one, run
from foldin.store.placements.turns import take_turn

if TYPE_CHECKING:  # every import of users comes through here, and should not wait for pydantic
    from foldin.schemas.placements import StoredPlacement

COLUMNS = "name, version, period, saved_at, definition"
CURRENT = f"""SELECT {COLUMNS}, has_variants FROM foldin.placements
              JOIN (SELECT name, max(version) AS version FROM foldin.placements GROUP BY 1) latest
              USING (name, version) WHERE definition IS NOT NULL"""


def iso_time(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


class Saved(NamedTuple):
    """One version of a placement."""

    name: str
    version: int
    period: int  # the version in which the variants last changed
    saved_at: datetime
    definition: Any  # None for a deletion

    def document(self) -> "StoredPlacement":
        experiment = self.period if self.definition["variants"] else None
        about = {"name": self.name, "version": self.version, "saved_at": iso_time(self.saved_at)}
        return cast("StoredPlacement", about | {"experiment": experiment} | self.definition)


def _select(conn: Connection, condition: str, **values: Any) -> list[Saved]:
    rows = run(conn, f"SELECT {COLUMNS} FROM foldin.placements WHERE {condition}", **values)
    return [Saved(*row) for row in rows]


def _latest(conn: Connection, name: str) -> Saved | None:
    return next(iter(_select(conn, "name = %(name)s ORDER BY version DESC LIMIT 1", name=name)), None)


def unknown(name: str) -> NotFound:
    return NotFound(f'placement "{name}" is unknown; create it first with PUT /placements/{name}', "name")


def last_saved_at(conn: Connection) -> datetime | None:
    """Changes with every save and deletion. It is None if there has never been a placement."""
    saved_at: datetime | None = one(conn, "SELECT max(saved_at) FROM foldin.placements")
    return saved_at


def read_placements(conn: Connection) -> list[Saved]:
    return [Saved(*row) for row in run(conn, f"SELECT {COLUMNS} FROM ({CURRENT}) current ORDER BY name")]


def get_placement(conn: Connection, name: str) -> Saved:
    if (saved := _latest(conn, name)) is None or saved.definition is None:
        raise unknown(name)
    return saved


def read_versions(conn: Connection, name: str, count: int, offset: int) -> list[Saved]:
    """Latest first. A deleted placement's versions are kept too."""
    if _latest(conn, name) is None:
        raise unknown(name)
    page = "name = %(name)s AND definition IS NOT NULL ORDER BY version DESC LIMIT %(n)s OFFSET %(offset)s"
    return _select(conn, page, name=name, n=count, offset=offset)


def read_periods(conn: Connection, name: str) -> list[Saved]:
    """The versions that changed the variants or deleted the placement, oldest first."""
    return _select(conn, "name = %(name)s AND version = period ORDER BY version", name=name)


def _append(conn: Connection, name: str, before: Saved | None, definition: Any) -> Saved:
    version = period = before.version + 1 if before else 1
    if (
        before
        and before.definition
        and definition
        and before.definition["variants"] == definition["variants"]
    ):
        period = before.period
    else:
        run(conn, "DELETE FROM foldin.kept_variants WHERE placement = %(name)s", name=name)
    # Replicas poll the latest time, so it has to rise even if the clock is set back.
    saved_at = one(
        conn,
        """INSERT INTO foldin.placements (name, version, period, has_variants, definition, saved_at)
           SELECT %(name)s, %(version)s, %(period)s, %(has_variants)s, %(definition)s::json,
               greatest(clock_timestamp(), max(saved_at) + interval '1 microsecond')
           FROM foldin.placements RETURNING saved_at""",
        name=name,
        version=version,
        period=period,
        has_variants=bool(definition and definition["variants"]),
        definition=definition and orjson.dumps(definition).decode(),
    )
    return Saved(name, version, period, saved_at, definition)


def save_placement(
    conn: Connection, name: str, definition: dict[str, Any], if_version: int | None = None
) -> Saved:
    """Store a checked definition, with its defaults filled in. One that is unchanged adds no version."""
    take_turn(conn)
    before = _latest(conn, name)
    version = before.version if before and before.definition else 0
    if if_version not in (None, version):
        state = f"is at version {version}" if version else "does not exist"
        raise Conflict(f'placement "{name}" {state}; read it again before you change it', "if_version")
    if before and before.definition == definition:
        return before
    if not version and one(conn, f"SELECT count(*) FROM ({CURRENT}) current") >= limits.PLACEMENTS:
        raise TooLarge(f"there are {limits.PLACEMENTS:,} placements, which is the limit; delete one first")
    return _append(conn, name, before, definition)


def delete_placement(conn: Connection, name: str) -> None:
    take_turn(conn)
    if (before := _latest(conn, name)) and before.definition:
        _append(conn, name, before, None)
