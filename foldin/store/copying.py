"""Postgres's binary COPY format, built a column at a time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.store.database import driver

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"
NULL = b"\xff\xff\xff\xff"


class Table(NamedTuple):
    columns: list[str]
    pieces: Array  # bytes objects; those of one row, joined, are that row


def texts(values: Sequence[str], codes: Array | slice = slice(None)) -> Array | None:
    """The column `values[codes]`, in which an empty text is NULL."""
    if not any(values):
        return None
    fields = [len(data).to_bytes(4) + data if data else NULL for data in map(str.encode, values)]
    return np.array(fields, object)[codes]


def numbers(values: Array, missing: Array) -> Array | None:
    if not missing.any():
        return values
    if missing.all():
        return None
    fields = _packed([values])
    fields[missing] = np.array(NULL, object)
    return fields


def _packed(columns: Sequence[Array], field_count: int | None = None) -> Array:
    """One piece a row. Joining costs by the piece, so all numbers with no NULL among them share one."""
    parts: list[Array] = [] if field_count is None else [np.array(field_count, np.int16)]
    for values in columns:
        parts += [np.array(values.itemsize, np.int32), values]
    packed = np.empty(len(columns[0]), ",".join(f">{part.dtype.str[1:]}" for part in parts))
    for at, part in enumerate(parts):
        packed[f"f{at}"] = part
    return packed.view(f"V{packed.itemsize}").astype(object)


def table(columns: Mapping[str, Array | None]) -> Table:
    """A column is an array of numbers, or comes from `texts` or `numbers`. One that is None is all NULL."""
    present = {name: values for name, values in columns.items() if values is not None}
    plain = {name: values for name, values in present.items() if values.dtype != object}
    fields = {name: values for name, values in present.items() if name not in plain}
    pieces = np.stack([_packed(list(plain.values()), len(present)), *fields.values()], axis=1)
    return Table([*plain, *fields], pieces)


def copy(conn: Connection, name: str, source: Table, rows: Array | list[int]) -> None:
    """Append these rows of `source` to the database's table `name`."""
    data = b"".join([HEADER, *source.pieces[rows].ravel().tolist(), TRAILER])
    statement = f"COPY {name} ({', '.join(source.columns)}) FROM STDIN (FORMAT binary)"
    with driver(conn).cursor().copy(statement) as stream:
        stream.write(data)
