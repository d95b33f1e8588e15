"""Postgres's binary COPY format, built a column at a time.

A column is an object array with each row's field: its length, then its bytes.
"""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.store.database import driver

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"
NULL = b"\xff\xff\xff\xff"


def texts(values: Sequence[str]) -> Array:
    """An empty text is NULL."""
    fields = [len(data).to_bytes(4) + data if data else NULL for data in map(str.encode, values)]
    return np.array(fields, object)


def numbers(values: Array, missing: Array | None = None) -> Array:
    packed = np.empty(len(values), [("size", ">i4"), ("value", values.dtype.newbyteorder(">"))])
    packed["size"], packed["value"] = values.itemsize, values
    fields = packed.view(f"V{packed.itemsize}").astype(object)
    if missing is not None:
        fields[missing] = np.array(NULL, object)
    return fields


def table(columns: Sequence[Array]) -> Array:
    """The columns side by side, each row behind its count of fields."""
    fields = np.empty((len(columns[0]), len(columns) + 1), object)
    fields[:, 0] = np.array(len(columns).to_bytes(2), object)
    for at, column in enumerate(columns, 1):
        fields[:, at] = column
    return fields


def copy(conn: Connection, target: str, fields: Array) -> None:
    """Append the rows of a `table` to `target`, which reads `name (column, ...)`."""
    data = b"".join([HEADER, *fields.ravel().tolist(), TRAILER])
    with driver(conn).cursor().copy(f"COPY {target} FROM STDIN (FORMAT binary)") as stream:
        stream.write(data)
