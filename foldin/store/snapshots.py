"""Snapshot files, stored in parts with checksums."""

from collections.abc import Iterable
from typing import NamedTuple
from uuid import uuid4
from zlib import crc32

from sqlalchemy import Connection

from foldin.arrays.packing import Extent, parts
from foldin.store.database import one, run
from foldin.store.formats import FORMAT, check_format


class Part(NamedTuple):
    start: int
    length: int
    checksum: int


class Manifest(NamedTuple):
    id: str
    size: int
    parts: list[Part]


def create_snapshot(conn: Connection, extents: Iterable[Extent], size: int) -> str:
    """The id is random, so a file on some host never passes for a later snapshot after a restore."""
    snapshot = uuid4().hex
    run(
        conn,
        "INSERT INTO foldin.snapshots VALUES (%(id)s, %(format)s, %(size)s)",
        id=snapshot,
        format=FORMAT,
        size=size,
    )
    for start, data in parts(extents):
        run(
            conn,
            "INSERT INTO foldin.snapshot_parts VALUES (%(id)s, %(start)s, %(checksum)s, %(data)s)",
            id=snapshot,
            start=start,
            checksum=crc32(data),
            data=data,
        )
    return snapshot


def published_manifest(conn: Connection) -> Manifest | None:
    row = run(
        conn, "SELECT id, format, size FROM foldin.snapshots JOIN foldin.training ON id = snapshot"
    ).fetchone()
    if row is None:
        return None
    snapshot, stored, size = row
    check_format("the stored model", stored)
    query = (
        "SELECT start, length(data), checksum FROM foldin.snapshot_parts WHERE snapshot = %(id)s ORDER BY 1"
    )
    return Manifest(snapshot, size, [Part(*part) for part in run(conn, query, id=snapshot)])


def read_part(conn: Connection, snapshot: str, start: int) -> bytes:
    query = "SELECT data FROM foldin.snapshot_parts WHERE snapshot = %(id)s AND start = %(start)s"
    return bytes(one(conn, query, id=snapshot, start=start))


def prune_snapshots(conn: Connection) -> None:
    """Keep the published one. A host that is fetching another reads on from its consistent view."""
    run(conn, "DELETE FROM foldin.snapshots USING foldin.training WHERE id IS DISTINCT FROM snapshot")
