"""Item records."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import orjson
from psycopg.errors import UniqueViolation
from sqlalchemy import Connection

from foldin.data.changes import DeleteItems
from foldin.errors import InvalidInput, NotFound
from foldin.schemas import records
from foldin.schemas.records import Record
from foldin.store import copying, log, training
from foldin.store.database import one, run, stream
from foldin.store.facts.documents import (
    RECORDS_PER_READ,
    Sent,
    Written,
    changed_texts,
    json_array,
    log_entries,
    parse_records,
)

FEWEST_COPIED = 1_000  # new items in a batch; for fewer, COPY is not worth its extra round trips


def scan_range(conn: Connection, ids: list[str], columns: str) -> list[Any] | None:
    """Return `columns` of all rows from the lowest of these ids to the highest, unless there are many more.

    An import goes through its ids in order, so this one scan can stand for a probe for each.
    """
    most = len(ids) + len(ids) // 4 + 1
    # With only a lower bound inside, the planner walks the index whatever it believes of the table.
    rows = run(
        conn,
        f"""SELECT {columns} FROM (
                SELECT id, record, xmin FROM foldin.items WHERE id >= %(first)s ORDER BY id LIMIT %(most)s
            ) following WHERE id <= %(last)s""",
        first=min(ids),
        last=max(ids),
        most=most,
    ).fetchall()
    return rows if len(rows) < most else None


def _has_vectors(texts: Iterable[str]) -> bool:
    """A feature or an attribute of that name counts too, which only costs some time."""
    return '"vector":' in "".join(texts)


def _read_versions(conn: Connection, ids: list[str]) -> tuple[dict[str, str | None], dict[str, str]]:
    """The stored text of each id that has a row, which is None for a deleted item; and the row's version.

    Some other ids may be included.
    """
    rows = scan_range(conn, ids, "id, record::text, xmin::text") if len(ids) >= FEWEST_COPIED else None
    if rows is None:
        # LIMIT forces one index probe for each id, whatever the planner believes of the table.
        rows = run(
            conn,
            """SELECT sent, text, version FROM json_array_elements_text(%(ids)s::json) sent, LATERAL (
                   SELECT record::text AS text, xmin::text AS version
                   FROM foldin.items WHERE id = sent LIMIT 1
               ) stored""",
            ids=orjson.dumps(ids).decode(),
        ).fetchall()
    return {id: text for id, text, _ in rows}, {id: version for id, _, version in rows}


def _copy_new(conn: Connection, texts: dict[str, str]) -> bool:
    """Add records with no vector by COPY, which is cheaper. Adds none if one of the ids has a row by now."""
    ids, order = sorted(texts), np.arange(len(texts))
    columns = {
        "listed": np.ones(len(ids), np.uint8),
        "id": copying.texts(ids, order),
        "record": copying.texts([texts[id] for id in ids], order),
    }
    run(conn, "SAVEPOINT new_items")
    try:
        copying.copy_rows(conn, "foldin.items", columns)
    except UniqueViolation:
        run(conn, "ROLLBACK TO new_items")
        return False
    return True


def _write_versions(conn: Connection, texts: dict[str, str], versions: dict[str, str]) -> set[str]:
    """Write the records whose rows are still at `versions`, and return their ids. All the rows get locked."""
    all_new = len(texts) >= FEWEST_COPIED and versions.keys().isdisjoint(texts)
    has_vectors = _has_vectors(texts.values())
    if all_new and not has_vectors and _copy_new(conn, texts):
        return set(texts)
    # Rows are locked in id order, so that two batches cannot deadlock. The locks last until the commit,
    # so two writes of one item reach the table and the log in the same order.
    rows = run(
        conn,
        """INSERT INTO foldin.items (id, record, listed, vector_length)
           SELECT id, record, true,
                  CASE WHEN %(has_vectors)s THEN nullif(json_array_length(record -> 'vector'), 0) END
           FROM ROWS FROM (json_array_elements_text(%(ids)s::json), json_array_elements(%(batch)s::json))
               AS sent (id, record)
           ORDER BY id COLLATE "C"
           ON CONFLICT (id) DO UPDATE
           SET record = excluded.record, listed = true, vector_length = excluded.vector_length
           WHERE items.xmin::text = %(versions)s::jsonb ->> items.id
           RETURNING id""",
        ids=orjson.dumps(list(texts)).decode(),
        batch=json_array(texts.values()),
        has_vectors=has_vectors,
        versions=orjson.dumps({id: versions[id] for id in texts.keys() & versions}).decode(),
    )
    return {id for (id,) in rows.fetchall()}


def write_items(conn: Connection, items: Sequence[Record] | Sent, *, dry_run: bool = False) -> Written:
    """Store validated records by id. One that ends up as it was causes no write and takes no lock."""
    sent = items if isinstance(items, Sent) else Sent.of(items)
    written: dict[str, str] = {}
    before: dict[str, str | None] = {}
    described = 0
    ids = list(dict.fromkeys(sent.ids))
    pending = ids
    # If another writer changes a row after it was read, that row is read and merged again. By then
    # this transaction holds its lock, so a second round is the last.
    while pending:
        stored, versions = _read_versions(conn, pending)
        before |= stored
        texts, redescribed = changed_texts(sent, set(pending), stored)
        done = set(texts) if dry_run or not texts else _write_versions(conn, texts, versions)
        pending = list(texts.keys() - done)
        written |= {id: texts[id] for id in texts if id in done} if pending else texts
        described += len(done & redescribed)
    counts = Written.counted(len(ids), written, before)
    if written and not dry_run:
        described += counts.new + counts.restored
        log.append(conn, *log_entries(list(written.values())), described=described)
        if _has_vectors(written.values()):
            _check_vector_lengths(conn)  # under the log's lock, so no other writer can slip past
        if counts.restored:  # the served snapshot may have left out the item's interactions
            training.request_snapshot(conn)
    return counts


def _check_vector_lengths(conn: Connection) -> None:
    ((shortest, longest),) = run(conn, "SELECT min(vector_length), max(vector_length) FROM foldin.items")
    if shortest != longest:
        raise InvalidInput(
            f"vector: all items' vectors must have one length, not both {shortest} and {longest}; "
            "to change it, first send the items without vectors",
            "vector",
        )


def _unknown(item_id: str) -> NotFound:
    advice = "create it first with POST /items. To hide an id that only interactions name, DELETE it"
    return NotFound(f'item "{item_id}" is unknown; {advice}', "id")


def get_item(conn: Connection, item_id: str) -> Record:
    text = one(conn, "SELECT record::text FROM foldin.items WHERE id = %(id)s", id=item_id)
    if text is None:
        raise _unknown(item_id)
    record: Record = orjson.loads(text)
    return record


def patch_items(conn: Connection, patches: Sequence[Record]) -> Written:
    """Apply JSON merge patches in order. Each has a validated `id`, which must name a stored item."""

    def merge(stored: Record | None, patch: Record) -> Record:
        if stored is None:
            raise _unknown(patch["id"])
        return records.apply_patch(records.ITEM, stored, patch)

    return write_items(conn, Sent.of(patches, merge))


def patch_item(conn: Connection, item_id: str, patch: object) -> Record:
    """Apply a JSON merge patch, and return the new record."""
    run(conn, "SELECT FROM foldin.items WHERE id = %(id)s FOR UPDATE", id=item_id)
    item = records.apply_patch(records.ITEM, get_item(conn, item_id), patch)
    write_items(conn, [item])
    return item


def delete_items(conn: Connection, ids: Sequence[str]) -> int:
    """Delete items, and return how many were not deleted already.

    An id with no record is marked as deleted too, because interactions may name it.
    """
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
    return map(parse_records, stream(conn, query, RECORDS_PER_READ))


def read_item_ids(conn: Connection, *, deleted: bool = False) -> Iterator[list[str]]:
    query = f"SELECT id FROM foldin.items WHERE (record IS NULL) = {deleted}"
    return ([item_id for (item_id,) in rows] for rows in stream(conn, query, RECORDS_PER_READ))


def sample_items(conn: Connection, count: int) -> list[Record]:
    """A sample that is spread evenly over the catalogue, and is the same each time."""
    query = """SELECT record::text FROM foldin.items WHERE record IS NOT NULL
               ORDER BY hashtextextended(id, 0) LIMIT %(count)s"""
    return parse_records(run(conn, query, count=count))


def count_items(conn: Connection) -> int:
    return int(one(conn, "SELECT count(record) FROM foldin.items"))


def ever_listed(conn: Connection) -> bool:
    return bool(one(conn, "SELECT EXISTS (SELECT FROM foldin.items WHERE listed)"))
