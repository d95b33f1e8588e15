"""Item records."""

from collections.abc import Iterator, Sequence

import orjson
from sqlalchemy import Connection

from foldin.data.changes import DeleteItems, PutItems
from foldin.errors import InvalidInput, NotFound
from foldin.schemas import records
from foldin.schemas.records import Record
from foldin.store import log
from foldin.store.database import one, run, stream
from foldin.store.documents import RECORDS_PER_READ, canonical, parsed


def put_items(conn: Connection, items: Sequence[Record]) -> int:
    """Replace validated records by id. Returns how many changed; the others cause no write at all."""
    batch = canonical(items)
    # In id order, so that two batches cannot deadlock. The row locks last to the commit, so two
    # writes of one item reach the table and the log in the same order.
    rows = run(
        conn,
        """WITH sent AS MATERIALIZED (
               SELECT record ->> 'id' AS id, record FROM json_array_elements(%(batch)s::json) record)
           INSERT INTO foldin.items (id, record, listed, vector_length)
           SELECT id, record, true, nullif(json_array_length(record -> 'vector'), 0) FROM sent
           WHERE record::text IS DISTINCT FROM (SELECT record::text FROM foldin.items WHERE id = sent.id)
           ORDER BY id COLLATE "C"
           ON CONFLICT (id) DO UPDATE
           SET record = excluded.record, listed = true, vector_length = excluded.vector_length
           RETURNING id""",
        batch=batch,
    )
    changed = {item_id for (item_id,) in rows}
    if changed:
        written = [record for record in orjson.loads(batch) if record["id"] in changed]
        log.append(conn, PutItems(written))
        if any(record.get("vector") for record in written):
            _check_vector_lengths(conn)  # under the log's lock, so no other writer can slip past
    return len(changed)


def _check_vector_lengths(conn: Connection) -> None:
    ((shortest, longest),) = run(conn, "SELECT min(vector_length), max(vector_length) FROM foldin.items")
    if shortest != longest:
        raise InvalidInput(
            f"vector: all items' vectors must have one length, not both {shortest} and {longest}; "
            "to change it, first send the items without vectors",
            "vector",
        )


def get_item(conn: Connection, item_id: str, *, for_update: bool = False) -> Record:
    text = one(
        conn,
        f"SELECT record::text FROM foldin.items WHERE id = %(id)s {'FOR UPDATE' if for_update else ''}",
        id=item_id,
    )
    if text is None:
        raise NotFound(f'item "{item_id}" is unknown; create it first with POST /items', "id")
    record: Record = orjson.loads(text)
    return record


def patch_item(conn: Connection, item_id: str, patch: object) -> Record:
    """Apply a JSON merge patch, and return the new record."""
    item = records.patched(records.ITEM, get_item(conn, item_id, for_update=True), patch)
    put_items(conn, [item])
    return item


def delete_items(conn: Connection, ids: Sequence[str]) -> int:
    """Returns how many were not deleted already. An id with no record is marked too: clicks may name it."""
    rows = run(
        conn,
        """INSERT INTO foldin.items (id, listed)
           SELECT id, false FROM json_array_elements_text(%(ids)s::json) id ORDER BY id COLLATE "C"
           ON CONFLICT (id) DO UPDATE SET record = NULL, vector_length = NULL WHERE items.record IS NOT NULL
           RETURNING id""",
        ids=orjson.dumps(list(set(ids))).decode(),
    )
    if deleted := [item_id for (item_id,) in rows]:
        log.append(conn, DeleteItems(deleted))
    return len(deleted)


def read_items(conn: Connection) -> Iterator[list[Record]]:
    query = "SELECT record::text FROM foldin.items WHERE record IS NOT NULL"
    return map(parsed, stream(conn, query, RECORDS_PER_READ))


def read_item_ids(conn: Connection, *, deleted: bool = False) -> Iterator[list[str]]:
    query = f"SELECT id FROM foldin.items WHERE (record IS NULL) = {deleted}"
    return ([item_id for (item_id,) in rows] for rows in stream(conn, query, RECORDS_PER_READ))


def sample_items(conn: Connection, count: int) -> list[Record]:
    """Spread evenly over the catalogue, and the same each time."""
    query = """SELECT record::text FROM foldin.items WHERE record IS NOT NULL
               ORDER BY hashtextextended(id, 0) LIMIT %(count)s"""
    return parsed(run(conn, query, count=count))


def count_items(conn: Connection) -> int:
    return int(one(conn, "SELECT count(record) FROM foldin.items"))


def ever_listed(conn: Connection) -> bool:
    return bool(one(conn, "SELECT EXISTS (SELECT FROM foldin.items WHERE listed)"))
