"""User records, merges and erasure. The PEOPLE lock lets only one of these writes run at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import Connection

from foldin.arrays.keys import USERS
from foldin.data.changes import Change, DeleteUser, Expired, MergeUsers
from foldin.errors import Conflict, NotFound
from foldin.schemas import records
from foldin.schemas.records import Record
from foldin.store import generations, log
from foldin.store.database import Lock, array_text, lock, one, run, stream
from foldin.store.facts.documents import (
    RECORDS_PER_READ,
    Sent,
    Written,
    canonical_text,
    changed_texts,
    json_array,
    log_entries,
    parse_records,
)
from foldin.store.placements import people

# A visitor's own record has no meaning once the visitor is merged.
NOT_MERGED = "NOT EXISTS (SELECT FROM foldin.aliases WHERE aliases.key = users.key)"


def _look_up(conn: Connection, table: str, value: str, ids: list[str]) -> dict[str, str]:
    """The SQL expression `value`, for each of these ids that has a row in `table`."""
    # LIMIT forces one index probe for each id, whatever the planner believes of the table.
    rows = run(
        conn,
        f"""SELECT place, value FROM unnest(%(keys)s::bigint[]) WITH ORDINALITY sent (wanted, place),
                LATERAL (SELECT {value} AS value FROM foldin.{table} WHERE key = wanted LIMIT 1) stored""",
        keys=array_text(USERS.keys(ids)),
    )
    return {ids[place - 1]: found for place, found in rows.fetchall()}


def _write(conn: Connection, texts: dict[str, str]) -> list[log.Packed]:
    keys, batch = USERS.keys(texts), json_array(texts.values())
    run(
        conn,
        """INSERT INTO foldin.users (key, record)
           SELECT * FROM ROWS FROM (unnest(%(keys)s::bigint[]), json_array_elements(%(batch)s::json))
           ON CONFLICT (key) DO UPDATE SET record = excluded.record""",
        keys=array_text(keys),
        batch=batch,
    )
    return log_entries(list(texts.values()), keys)


def write_users(conn: Connection, users: Sequence[Record] | Sent, *, dry_run: bool = False) -> Written:
    """Store validated records by id.

    An id that was merged into a user stands for that user. A record that ends up as it was causes no write.
    """
    sent = users if isinstance(users, Sent) else Sent.of(users)
    lock(conn, Lock.PEOPLE, idle_seconds=60)
    if owners := _look_up(conn, "aliases", "into_id", sent.ids):
        sent = sent.renamed(owners)
    ids = set(sent.ids)
    stored = _look_up(conn, "users", "record::text", list(ids))
    texts, _ = changed_texts(sent, ids, stored)
    if texts and not dry_run:
        log.append(conn, *_write(conn, texts), described=len(texts))
    return Written.counted(len(ids), texts, stored)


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
    found = parse_records(
        run(conn, "SELECT record::text FROM foldin.users WHERE key = %(key)s", key=USERS.key(user_id))
    )
    return found[0] if found else None


def get_user(conn: Connection, user_id: str) -> Record:
    """The record of the user whom this id names. One who only has interactions gets just an id."""
    user_id = owner(conn, user_id)
    if record := _record(conn, user_id):
        return record
    query = "SELECT EXISTS (SELECT FROM foldin.interactions WHERE user_key = ANY(%(keys)s::bigint[]))"
    if one(conn, query, keys=keys_of(conn, user_id)):
        return {"id": user_id}
    raise NotFound(f'user "{user_id}" is unknown; create it first with POST /users', "id")


def patch_users(conn: Connection, patches: Sequence[Record], *, create: bool = False) -> Written:
    """Apply JSON merge patches in order. Each has a validated `id`, which must be known unless `create`."""

    def merge(stored: Record | None, patch: Record) -> Record:
        stored = stored or ({"id": patch["id"]} if create else get_user(conn, patch["id"]))
        return records.apply_patch(records.USER, stored, patch)

    return write_users(conn, Sent.of(patches, merge))


def patch_user(conn: Connection, user_id: str, patch: object) -> Record:
    """Apply a JSON merge patch, and return the new record."""
    lock(conn, Lock.PEOPLE)
    stored = get_user(conn, user_id)
    if isinstance(patch, dict) and patch.get("id") == user_id:
        patch = patch | {"id": stored["id"]}
    user = records.apply_patch(records.USER, stored, patch)
    write_users(conn, [user])
    return user


def _merge(
    conn: Connection, visitor_id: str, into_id: str, import_number: int | None
) -> list[Change | log.Packed]:
    """Make the visitor an alias, and return what is to be logged. The caller holds the PEOPLE lock."""
    named_id, into_id, current = into_id, owner(conn, into_id), owner(conn, visitor_id)
    # If the named user is parted from their owner later, the visitor goes with them.
    first_key = None if named_id == into_id else USERS.key(named_id)
    if current == into_id:
        if import_number is None:  # The merge no longer rests on an import alone.
            query = """UPDATE foldin.aliases SET import_number = NULL, first_into_key = %(first_key)s
                       WHERE key = %(key)s AND import_number IS NOT NULL"""
            run(conn, query, key=USERS.key(visitor_id), first_key=first_key)
        return []
    if current != visitor_id:
        raise Conflict(
            f'"{visitor_id}" is already merged into another user; give a visitor a new id on logging out',
            "from",
        )
    keys, into_key = keys_of(conn, visitor_id), USERS.key(into_id)
    inherited = None if _record(conn, into_id) else _record(conn, visitor_id)
    run(
        conn,
        """WITH moved AS (
               UPDATE foldin.aliases SET into_key = %(into_key)s, into_id = %(into_id)s,
                   first_into_key = coalesce(first_into_key, into_key)
               WHERE into_key = %(key)s)
           INSERT INTO foldin.aliases
           VALUES (%(key)s, %(id)s, %(into_key)s, %(into_id)s, %(number)s, %(first_key)s, %(heir)s)""",
        key=keys[0],
        id=visitor_id,
        into_key=into_key,
        into_id=into_id,
        number=import_number,
        first_key=first_key,
        heir=into_id if inherited else None,
    )
    written = _write(conn, {into_id: canonical_text(inherited | {"id": into_id})}) if inherited else []
    return [*written, MergeUsers(np.array(keys, np.int64), into_key)]


def merge_users(conn: Connection, visitor_id: str, into_id: str) -> str:
    """Make the visitor an alias, and return its owner, who inherits its record if they have none.

    Interactions are not rewritten, so one that arrives late, or during the merge, follows by itself.
    """
    put_merges(conn, [(visitor_id, into_id)])
    return owner(conn, into_id)


def put_merges(conn: Connection, pairs: Sequence[tuple[str, str]], import_number: int | None = None) -> int:
    """Merge each pair's first id into its second, and return how many were not merged already."""
    lock(conn, Lock.PEOPLE)
    changes = [change for pair in pairs for change in _merge(conn, *pair, import_number)]
    if merges := [change for change in changes if isinstance(change, MergeUsers)]:
        people.note_merges(conn, merges)
        log.append(conn, *changes)
    return len(merges)


def take_back_records(conn: Connection, heirs: dict[str, str]) -> None:
    """Delete the copies of each visitor's record that another person now has, unless they were edited.

    `heirs` says who inherited each record. An heir may have been merged in turn, and have passed it on.
    """
    parted = [id for id, heir in heirs.items() if owner(conn, id) != owner(conn, heir)]
    copies = []
    for id in parted:
        given, heir = _record(conn, id) or {}, heirs.get(id)
        while heir and _record(conn, heir) == given | {"id": heir}:
            copies.append(heir)
            heir = heirs.get(heir)
    by_key = "WHERE key = ANY(%(keys)s::bigint[])"
    run(conn, f"DELETE FROM foldin.users {by_key}", keys=array_text(USERS.keys(copies)))
    run(conn, f"UPDATE foldin.aliases SET heir_id = NULL {by_key}", keys=array_text(USERS.keys(parted)))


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
    # The log and the embeddings may be all that is left of someone whose interactions have expired.
    held += log.erase(conn, user_keys, after=0) + generations.erase_rows(conn, keys)
    people.erase_served(conn, keys)
    # Other writers ran during the slow part above. Now they wait, while what they added is erased too.
    log.hold(conn)
    removed += erase("interactions", "user_key")
    log.erase(conn, user_keys, after=seen)
    if held or removed:
        log.append(conn, Expired(removed), DeleteUser(user_keys))


def read_users(conn: Connection) -> Iterator[list[Record]]:
    query = f"SELECT record::text FROM foldin.users WHERE {NOT_MERGED}"
    return map(parse_records, stream(conn, query, RECORDS_PER_READ))


def sample_users(conn: Connection, count: int) -> list[Record]:
    """An even sample of the records. Keys are hashes, so the lowest ones are as good as random."""
    query = f"SELECT record::text FROM foldin.users WHERE {NOT_MERGED} ORDER BY key LIMIT %(count)s"
    return parse_records(run(conn, query, count=count))


def read_merges(conn: Connection) -> Iterator[MergeUsers]:
    for rows in stream(
        conn, "SELECT array_agg(key), into_key FROM foldin.aliases GROUP BY 2", RECORDS_PER_READ
    ):
        yield from (MergeUsers(np.array(keys, np.int64), into) for keys, into in rows)


def read_merged_ids(conn: Connection) -> Iterator[list[tuple[str, str]]]:
    """Each merged id, with the user that it now stands for. `put_merges` takes these pairs in any order."""
    return stream(conn, "SELECT id, into_id FROM foldin.aliases ORDER BY into_id, id", RECORDS_PER_READ)


def read_user_ids(conn: Connection) -> Iterator[list[str]]:
    """Everyone with a record or an interaction, in order of id. Aliases count as their owners."""
    query = """SELECT DISTINCT coalesce(into_id, known.id) FROM (
                   SELECT user_id FROM foldin.interactions WHERE user_id IS NOT NULL
                   UNION SELECT record ->> 'id' FROM foldin.users
               ) known (id) LEFT JOIN foldin.aliases USING (id) ORDER BY 1"""
    return ([user_id for (user_id,) in rows] for rows in stream(conn, query, RECORDS_PER_READ))
