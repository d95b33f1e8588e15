"""Exporting what is stored, as of one moment, and what the model computes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

import orjson
import polars as pl
import polars.selectors as cs
from sqlalchemy import Connection, Engine

from foldin.files.export.writing import Format, atomic_file, format_of, write_frames
from foldin.files.load.interactions.rows import SCHEMA, frame_of
from foldin.files.options import Kind
from foldin.files.threads import ahead
from foldin.progress import Progress, quiet
from foldin.schemas.records import Record
from foldin.store import consistent_view, log
from foldin.store.facts import items, transfer, users

# Features and attributes differ in name and type from record to record, so in a table they are JSON.
AS_JSON = ("features", "attributes")
SHARED_COLUMNS = dict.fromkeys(["id", "features", "text"], pl.String())
# A merged visitor and a deleted item are rows too, so that an import brings them back as they are.
USER_COLUMNS = pl.Schema(SHARED_COLUMNS | {"merged_into": pl.String()})
ITEM_COLUMNS = pl.Schema(
    SHARED_COLUMNS
    | {"vector": pl.List(pl.Float64), "attributes": pl.String(), "available": pl.Boolean()}
    | {"group": pl.String(), "deleted": pl.Boolean()}
)


def _records_frame(records: list[Record], schema: pl.Schema) -> pl.DataFrame:
    columns = {name: [record.get(name) for record in records] for name in schema}
    for name in columns.keys() & AS_JSON:
        columns[name] = [None if value is None else orjson.dumps(value).decode() for value in columns[name]]
    return pl.DataFrame(columns, schema)


def _interactions(rows: list[Any]) -> pl.DataFrame:
    frame = frame_of(rows, SCHEMA)
    return frame.with_columns(pl.col("timestamp").cast(pl.Datetime("us", "UTC")))


def _stored(conn: Connection, kind: Kind) -> tuple[Iterator[list[Any]], int]:
    if kind == "items":
        deleted = (
            [{"id": id, "deleted": True} for id in ids] for ids in items.read_item_ids(conn, deleted=True)
        )
        return chain(items.read_items(conn), deleted), items.count_items(conn)
    if kind == "users":
        merged = (
            [{"id": id, "merged_into": user} for id, user in pairs] for pairs in users.read_merged_ids(conn)
        )
        return chain(users.read_users(conn), merged), transfer.count_users(conn)
    return transfer.read_interaction_rows(conn), log.head(conn)[1].stored


def export_records(
    engine: Engine, kind: Kind, path: Path, format: Format | None = None, progress: Progress = quiet
) -> int:
    """Return how many rows were written."""
    format, rows = format or format_of(path), 0
    with atomic_file(path) as (file, scratch), consistent_view(engine) as conn, ExitStack() as stack:
        stored, total = _stored(conn, kind)
        stored = stack.enter_context(closing(ahead(stored)))  # Postgres reads on while Python writes.

        def batches() -> Iterator[list[Any]]:
            nonlocal rows
            for batch in chain([[]], stored):
                progress(f"exporting {kind}", rows := rows + len(batch), total)
                yield batch

        if kind == "interactions":
            write_frames(map(_interactions, batches()), file, format, scratch)
        elif format == "jsonl":
            for batch in batches():
                file.write(b"".join(orjson.dumps({"id": record["id"]} | record) + b"\n" for record in batch))
        else:
            schema = ITEM_COLUMNS if kind == "items" else USER_COLUMNS
            write_frames((_records_frame(batch, schema) for batch in batches()), file, format, scratch)
    return rows


def _frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    texts = {name: pl.String for name, values in columns.items() if isinstance(values, list)}
    frame = pl.DataFrame(dict(columns), schema_overrides=texts)
    return frame.with_columns(cs.datetime().dt.replace_time_zone("UTC"))


def export_columns(batches: Iterable[Mapping[str, Any]], path: Path, format: Format | None = None) -> int:
    """Write batches of columns, each a list of strings or an array. Return how many rows they held."""
    with atomic_file(path) as (file, scratch):
        return write_frames(map(_frame, batches), file, format or format_of(path), scratch)
