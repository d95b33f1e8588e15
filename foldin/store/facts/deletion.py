"""Deleting interactions on request, from the table, the served histories and the model."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Engine

from foldin.data.changes import DeleteInteractions, Expired
from foldin.errors import InvalidInput, NotFound
from foldin.progress import Progress, quiet
from foldin.schemas.weights import type_name
from foldin.store import log, training
from foldin.store.database import Lock, lock, one, run, transaction
from foldin.store.facts import history, imports, users

IMPORTS_NAMED = 5


@dataclass(frozen=True)
class Selection:
    """The interactions that meet all the conditions that are given. Times are epoch seconds."""

    import_number: int | None = None
    types: list[str] | None = None
    item_ids: list[str] | None = None
    before: float | None = None
    after: float | None = None  # inclusive, so that `before` and `after` one time leave nothing out

    @property
    def whole_import(self) -> int | None:
        """The import's number, if that is the only condition."""
        return self.import_number if self == Selection(self.import_number) else None


def _check_import(conn: Connection, number: int) -> None:
    known = [found for found in imports.read_imports(conn) if found.kind == "interactions"]
    if all(found.number != number for found in known):
        latest = "".join(
            f"\n  {found.number}  {found.started_at:%Y-%m-%d %H:%M}  {found.source}"
            for found in known[-IMPORTS_NAMED:]
        )
        raise NotFound(
            f"no import of interactions has the number {number}" + (latest and f"; the latest:{latest}")
        )


def _condition(conn: Connection, selection: Selection) -> tuple[str, dict[str, Any]]:
    """The selection as SQL, with the values for its places."""
    values = {name: value for name, value in vars(selection).items() if value is not None}
    if not values:
        raise InvalidInput(
            "say which interactions to delete: --import, --type, --item-id, --before or --after"
        )
    if selection.import_number is not None:
        _check_import(conn, selection.import_number)
    if selection.types is not None:  # types are stored as they were spelt
        wanted = set(map(type_name, selection.types))
        stored = run(conn, "SELECT DISTINCT type FROM foldin.interactions WHERE type IS NOT NULL")
        values["types"] = [type for (type,) in stored if type_name(type) in wanted]
    tests = {
        "import_number": "import_number = %(import_number)s",
        "types": "type = ANY(%(types)s::text[])",
        "item_ids": "item_id = ANY(%(item_ids)s::text[])",
        "before": "happened_at < to_timestamp(%(before)s)",
        "after": "happened_at >= to_timestamp(%(after)s)",
    }
    return " AND ".join(tests[name] for name in values), values


def count_selected(conn: Connection, selection: Selection) -> int:
    condition, values = _condition(conn, selection)
    return int(one(conn, f"SELECT count(*) FROM foldin.interactions WHERE {condition}", **values))


def delete_interactions(engine: Engine, selection: Selection, progress: Progress = quiet) -> int:
    """Returns how many there were. Each slice of the table is a transaction, so a rerun finishes the job."""
    with transaction(engine) as conn:
        (condition, values), slices = _condition(conn, selection), history.page_ranges(conn)
    statement = f"DELETE FROM foldin.interactions WHERE {history.IN_PAGES} AND {condition} RETURNING *"
    count = 0
    for done, pages in enumerate(slices, 1):
        with transaction(engine) as conn:
            # An erasure locks rows while it holds the log's lock, so the two could otherwise deadlock.
            lock(conn, Lock.PEOPLE, idle_seconds=60)
            for deleted in history.select_interactions(conn, statement, **values, **pages):
                log.append(conn, DeleteInteractions(deleted))
                training.request_retrain(conn)
                count += len(deleted)
        progress("deleting interactions", done, len(slices))
    return count


def count_merges(conn: Connection, import_number: int) -> int:
    return int(one(conn, "SELECT count(*) FROM foldin.aliases WHERE import_number = %(n)s", n=import_number))


def undo_merges(conn: Connection, import_number: int) -> int:
    """Part the visitors that an import merged from their users, and return how many there were.

    Each takes along the ids that had been merged into them, and the record that their user inherited.
    """
    lock(conn, Lock.PEOPLE, idle_seconds=60)
    query = """SELECT id, heir_id FROM foldin.aliases WHERE heir_id IS NOT NULL
               AND into_key IN (SELECT into_key FROM foldin.aliases WHERE import_number = %(n)s)"""
    heirs = dict(run(conn, query, n=import_number).fetchall())
    run(
        conn,
        """WITH RECURSIVE parted (key, owner_key, owner_id) AS (
               SELECT key, key, id FROM foldin.aliases WHERE import_number = %(n)s
               UNION ALL
               SELECT aliases.key, owner_key, owner_id
               FROM foldin.aliases JOIN parted ON first_into_key = parted.key
               WHERE import_number IS DISTINCT FROM %(n)s
           ), answers AS (
               -- Otherwise an erasure of the visitor would miss what was served under their id.
               UPDATE foldin.served SET user_key = owner_key FROM parted JOIN foldin.aliases USING (key)
               WHERE user_key = into_key AND user_id = aliases.id)
           UPDATE foldin.aliases SET into_key = owner_key, into_id = owner_id
           FROM parted WHERE aliases.key = parted.key AND parted.key <> owner_key""",
        n=import_number,
    )
    if count := run(conn, "DELETE FROM foldin.aliases WHERE import_number = %(n)s", n=import_number).rowcount:
        users.take_back_records(conn, heirs)
        # Merged histories cannot be parted in memory, so the tables are read again. That needs a new entry.
        log.append(conn, Expired(0))
        training.request_snapshot(conn)
        training.request_retrain(conn)
    return count
