"""User records, merges and erasure. These writes take turns, by the PEOPLE lock."""

from collections.abc import Iterator, Sequence

import numpy as np
import orjson
from sqlalchemy import Connection

from foldin.arrays.keys import USERS
from foldin.data.changes import DeleteUser, Expired, MergeUsers, PutUsers
from foldin.errors import Conflict, NotFound
from foldin.schemas import records
from foldin.schemas.records import Record
from foldin.store import generations, log
from foldin.store.database import Lock, lock, one, run, stream
from foldin.store.documents import RECORDS_PER_READ, canonical, parsed


def _write(conn: Connection, users: Sequence[Record]) -> list[PutUsers]:
    batch = canonical(users)
    distinct = orjson.loads(batch)
    keys = USERS.keys(record["id"] for record in distinct)
    rows = run(
        conn,
        """INSERT INTO foldin.users (key, record)
           SELECT * FROM ROWS FROM (unnest(%(keys)s::bigint[]), json_array_elements(%(batch)s::json))
               AS sent (key, record)
           WHERE record::text IS DISTINCT FROM (SELECT record::text FROM foldin.users WHERE key = sent.key)
           ON CONFLICT (key) DO UPDATE SET record = excluded.record
           RETURNING key""",
        keys=keys.tolist(),
        batch=batch,
    )
    changed = np.flatnonzero(np.isin(keys, np.array([key for (key,) in rows], np.int64)))
    return [PutUsers(keys[changed], [distinct[at] for at in changed])] if len(changed) else []


def put_users(conn: Connection, users: Sequence[Record]) -> int:
    """Replace validated records by id. Returns how many changed; the others cause no write at all."""
    lock(conn, Lock.PEOPLE)
    if written := _write(conn, users):
        log.append(conn, *written)
    return sum(len(change.records) for change in written)


def owner(conn: Connection, user_id: str) -> str:
    """The id that this one was merged into, or else itself."""
    return (
        one(conn, "SELECT into_id FROM foldin.aliases WHERE key = %(key)s", key=USERS.key(user_id)) or user_id
    )


def keys_of(conn: Connection, user_id: str) -> list[int]:
    """Every key of the person whom this id names: their own first, then their aliases'."""
    key = USERS.key(owner(conn, user_id))
    return [
        key,
        *(
            alias
            for (alias,) in run(conn, "SELECT key FROM foldin.aliases WHERE into_key = %(key)s", key=key)
        ),
    ]


def _record(conn: Connection, user_id: str) -> Record | None:
    found = parsed(
        run(conn, "SELECT record::text FROM foldin.users WHERE key = %(key)s", key=USERS.key(user_id))
    )
    return found[0] if found else None


def get_user(conn: Connection, user_id: str) -> Record:
    """A user known by interactions alone has a record with just the id. An alias gives its owner's."""
    user_id = owner(conn, user_id)
    if record := _record(conn, user_id):
        return record
    query = "SELECT EXISTS (SELECT FROM foldin.interactions WHERE user_key = ANY(%(keys)s::bigint[]))"
    if one(conn, query, keys=keys_of(conn, user_id)):
        return {"id": user_id}
    raise NotFound(f'user "{user_id}" is unknown; create it first with POST /users', "id")


def patch_user(conn: Connection, user_id: str, patch: object) -> Record:
    """Apply a JSON merge patch, and return the new record."""
    lock(conn, Lock.PEOPLE)
    user = records.patched(records.USER, get_user(conn, user_id), patch)
    put_users(conn, [user])
    return user


def merge_users(conn: Connection, visitor_id: str, into_id: str) -> str:
    """Make the visitor an alias, and return of whom. Its record is kept if the user has none.

    Interactions are not rewritten, so one that arrives late, or during the merge, follows by itself.
    """
    lock(conn, Lock.PEOPLE)
    into_id, current = owner(conn, into_id), owner(conn, visitor_id)
    if current == into_id:
        return into_id
    if current != visitor_id:
        raise Conflict(
            f'"{visitor_id}" is already merged into another user; give a visitor a new id on logging out',
            "from",
        )
    keys, into_key = keys_of(conn, visitor_id), USERS.key(into_id)
    run(
        conn,
        """WITH moved AS (
               UPDATE foldin.aliases SET into_key = %(into_key)s, into_id = %(into_id)s
               WHERE into_key = %(key)s)
           INSERT INTO foldin.aliases VALUES (%(key)s, %(id)s, %(into_key)s, %(into_id)s)""",
        key=keys[0],
        id=visitor_id,
        into_key=into_key,
        into_id=into_id,
    )
    inherited = None if _record(conn, into_id) else _record(conn, visitor_id)
    written = _write(conn, [inherited | {"id": into_id}]) if inherited else []
    log.append(conn, *written, MergeUsers(np.array(keys, np.int64), into_key))
    return into_id


def delete_user(conn: Connection, user_id: str) -> None:
    """Erase the person whom this id names from the tables, the log and the stored embeddings."""
    lock(conn, Lock.PEOPLE, idle_seconds=60)
    keys = keys_of(conn, user_id)
    user_keys = np.array(keys, np.int64)

    def erase(table: str, column: str = "key") -> int:
        return run(
            conn, f"DELETE FROM foldin.{table} WHERE {column} = ANY(%(keys)s::bigint[])", keys=keys
        ).rowcount

    seen = log.head(conn)[0].seq
    held = erase("users") + erase("aliases")
    removed = erase("interactions", "user_key")
    # These may be all that is left of someone whose interactions have expired.
    held += log.erase(conn, user_keys, after=0) + generations.erase_rows(conn, keys)
    # The long part is done with writers running. Now stop them, and erase what they added meanwhile.
    log.hold(conn)
    removed += erase("interactions", "user_key")
    log.erase(conn, user_keys, after=seen)
    if held or removed:
        log.append(conn, Expired(removed), DeleteUser(user_keys))


def read_users(conn: Connection) -> Iterator[list[Record]]:
    return map(parsed, stream(conn, "SELECT record::text FROM foldin.users", RECORDS_PER_READ))


def sample_users(conn: Connection, count: int) -> list[Record]:
    """Keys are hashes, so the first ones are an even sample."""
    return parsed(
        run(conn, "SELECT record::text FROM foldin.users ORDER BY key LIMIT %(count)s", count=count)
    )


def read_merges(conn: Connection) -> Iterator[MergeUsers]:
    for rows in stream(
        conn, "SELECT array_agg(key), into_key FROM foldin.aliases GROUP BY 2", RECORDS_PER_READ
    ):
        yield from (MergeUsers(np.array(keys, np.int64), into) for keys, into in rows)


def read_user_ids(conn: Connection) -> Iterator[list[str]]:
    """Everyone with a record or an interaction, in order of id. Aliases count as their owners."""
    query = """SELECT DISTINCT coalesce(into_id, known.id) FROM (
                   SELECT user_id FROM foldin.interactions UNION SELECT record ->> 'id' FROM foldin.users
               ) known (id) LEFT JOIN foldin.aliases USING (id) ORDER BY 1"""
    return ([user_id for (user_id,) in rows] for rows in stream(conn, query, RECORDS_PER_READ))
