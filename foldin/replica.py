"""A host's copy of the published snapshot: one file, which every process there maps."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

from sqlalchemy import Connection, Engine

from foldin.arrays import packing
from foldin.data.changes import Entry, Position
from foldin.errors import FoldinError, Unavailable
from foldin.snapshot import Snapshot
from foldin.store import consistent_view, log, snapshots
from foldin.system.locks import exclusively

FETCHED_PER_SECOND = 100e6  # bytes, at the least


def _path(folder: Path, snapshot: str) -> Path:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder / f"{snapshot}.snapshot"


def _opened(path: Path) -> BinaryIO:
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")


def keep(folder: Path, snapshot: str, extents: Iterable[packing.Extent]) -> None:
    """Leave a snapshot that was built here where it would be fetched to. It is checked like any other."""
    with suppress(OSError), _opened(_path(folder, snapshot)) as file:
        packing.write_extents(file, extents)


def _fetch(conn: Connection, manifest: snapshots.Manifest, path: Path) -> None:
    """Make the file whole, fetching only the parts that are missing or damaged."""
    with _opened(path) as file:
        fresh = os.fstat(file.fileno()).st_size == 0
        file.truncate(manifest.size)
        for start, length, checksum in manifest.parts:
            if fresh or crc32(packing.map_span(file, start, length)) != checksum:
                data = snapshots.read_part(conn, manifest.id, start)
                if crc32(data) != checksum:
                    raise FoldinError(
                        "the stored snapshot is damaged; `foldin train --once --from-scratch` replaces it"
                    )
                file.seek(start)
                file.write(data)


def open_published(conn: Connection, folder: Path, *, prefault: bool = False) -> Snapshot:
    """The published snapshot as it was built, or an empty one. `conn` must be a consistent view."""
    manifest = snapshots.published_manifest(conn)
    if manifest is None:
        if log.position_of(conn, 0) != Position():  # an upgrade has discarded the model and the log
            raise Unavailable(
                "the model is being trained again after an upgrade; if no trainer runs, start `foldin train`"
            )
        return Snapshot.empty()
    try:
        path = _path(folder, manifest.id)
        # Two that fetch at once write the same bytes.
        with exclusively(folder / "lock", 2 + manifest.size / FETCHED_PER_SECOND):
            for older in set(folder.glob("*.snapshot")) - {path}:
                older.unlink(missing_ok=True)  # a process that maps it keeps its pages
            _fetch(conn, manifest, path)
            snapshot = packing.open_file(Snapshot, path, prefault=prefault)
    except OSError as error:
        raise Unavailable(f"cannot keep the snapshot in {folder}: {error.strerror}") from error
    snapshot.id = manifest.id
    return snapshot


def entries_after(conn: Connection, position: Position) -> Iterator[Entry]:
    while entries := log.read(conn, position):
        yield from entries
        position = entries[-1].position


def load_snapshot(engine: Engine, folder: Path) -> Snapshot:
    """The published snapshot, with every change that was committed before this call."""
    with consistent_view(engine) as conn:
        snapshot = open_published(conn, folder)
        for entry in entries_after(conn, snapshot.position):
            snapshot.apply(entry)
    return snapshot
